"""Works on the items of a source side by side, and gives their outcomes in order.

One task reads the source and starts each item. Each item then has a task of its own.
"""

import contextlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from baracuda_actor.loops import Loop, Work
from baracuda_actor.moving import Underway
from baracuda_actor.pipelines.background import (
    ERRORS,
    FINAL_ERRORS,
    Context,
    Flag,
    why_cancelled,
    without_locals,
)
from baracuda_actor.pipelines.items import is_count
from baracuda_actor.pipelines.sources import END, Reader, Release, reader_of
from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import DeadlineError, InvalidRequestError


class Stream:
    """The tasks do not refer to this, so dropping it, as `break` does, can stop them."""

    def __init__(self, flow: "Flow") -> None:
        self._flow = flow

    def __aiter__(self) -> "Stream":
        return self

    async def __anext__(self) -> Any:
        try:
            return await self._flow.take()
        except BaseException:
            self._flow.stop()
            raise

    async def aclose(self) -> None:
        """Reads no more, and waits for the calls that have been posted."""
        self._flow.stop()
        await self._flow.wait_for_tasks()

    def __del__(self) -> None:
        self._flow.loop.call_soon(self._flow.stop)


class Flight:
    """An item between the source and the caller."""

    def __init__(self, loop: Loop) -> None:
        self.arguments: tuple[Any, ...] = ()
        self.uploads: list[Underway] = []
        self.released: Release | None = None
        """None if the uploads never held the item."""
        self.used: Release | None = None
        """What the source must wait for instead, if the call itself reads the item's memory."""
        self.posted = Flag(loop)
        """Set once it no longer keeps the next item from being posted."""
        self.cancel: Callable[[], None] | None = None
        self.is_done = False
        self.outcome: Any = None
        self.is_last = False
        """Whether its outcome is raised."""

    def release(self) -> None:
        self.arguments = ()
        while self.uploads:
            self.uploads.pop().give_up()
        for release in filter(None, (self.released, self.used)):
            release.set()


class Flow(ABC):
    def __init__(
        self,
        context: Context,
        source: Iterable[Any] | AsyncIterable[Any],
        limit: int,
        return_exceptions: bool,
    ) -> None:
        _check(source, limit, return_exceptions)
        context.check_open()
        self.loop, self._context = context.loop, context
        self._source = source
        self._limit, self._return_exceptions = limit, return_exceptions
        self._flights = deque[Flight]()
        self._turn: Flag | None = None
        """The `posted` of the newest item that has a task."""
        self._released: Release | None = None
        """What the source waits for before it reuses that item."""
        self._cancel_feed: Callable[[], None] | None = None
        self._tasks = 0
        self._progressed, self._taken = Flag(self.loop), Flag(self.loop)
        self._is_halted = False
        """Whether it posts no more calls."""
        self._is_stopped = False

    @abstractmethod
    async def _start(self, flight: Flight, args: tuple[Any, ...], is_wanted_back: bool) -> None:
        """Sets the flight's arguments. If the source wants the item back, it must get a copy."""

    @abstractmethod
    async def _results(self, flight: Flight) -> Any:
        """Runs in the item's turn, which lasts until the flight is `posted`."""

    async def take(self) -> Any:
        if not self.loop.is_current():
            self._context.check_open()
        if self._cancel_feed is None and not self._is_stopped:
            self._context.check_open()
            self._cancel_feed = self._spawn(self._feed)
        while not (self._flights and self._flights[0].is_done):
            if self._is_stopped or not self._tasks:
                raise StopAsyncIteration
            with self._context.deadlines.enforce():
                await self._progressed.wait_anew()
        flight = self._flights.popleft()
        self._taken.set()
        try:
            if flight.is_last:
                raise flight.outcome
            return flight.outcome
        finally:
            flight.outcome = None  # An error's traceback refers to the flight.

    def stop(self) -> None:
        """Calls that have been posted run to their end, so that state is never half written."""
        if self._is_stopped:
            return
        self._is_stopped = self._is_halted = True
        if self._cancel_feed is not None:
            self._cancel_feed()
        while self._flights:
            flight = self._flights.pop()
            if flight.cancel is not None and not flight.posted.is_set:
                flight.cancel()

    async def wait_for_tasks(self) -> None:
        with contextlib.suppress(DeadlineError), self._context.deadlines.enforce():
            while self._tasks:
                await self._progressed.wait_anew()

    def _spawn(self, work: Work) -> Callable[[], None]:
        async def counted() -> None:
            try:
                await work()
            finally:
                self._tasks -= 1
                self._progressed.set()

        self._tasks += 1
        return self.loop.spawn(counted)

    async def _feed(self) -> None:
        try:
            source, self._source = self._source, ()
            async with contextlib.aclosing(reader_of(source, self.loop)) as reader:
                del source  # So that a generator's last reference goes on its own thread.
                while await self._feed_one(reader):
                    pass
        except ERRORS as error:
            self._append_error(error, is_last=True)
        except BaseException:
            self._append_error(why_cancelled(self._context), is_last=True)
            raise

    async def _feed_one(self, reader: Reader) -> bool:
        """Says whether to go on."""
        while len(self._flights) >= self._limit:
            await self._taken.wait_anew()
        if (
            self._is_halted
            or (item := await reader.read(self._released)) is END
            or self._is_stopped
        ):
            return False
        flight = Flight(self.loop)
        try:
            await self._start(flight, item if type(item) is tuple else (item,), reader.may_reuse)
        except BaseException as error:
            flight.release()
            if not isinstance(error, ERRORS):
                raise
            is_last = self._ends_stream(error)
            self._append_error(without_locals(error), is_last)
            return not is_last
        self._flights.append(flight)
        flight.cancel = self._spawn(partial(self._fly, flight, self._turn))
        self._turn, self._released = flight.posted, flight.used or flight.released
        return True

    async def _fly(self, flight: Flight, turn: Flag | None) -> None:
        try:
            flight.outcome = await self._in_turn(flight, turn)
        except ERRORS as error:
            flight.outcome, flight.is_last = without_locals(error), self._ends_stream(error)
        except BaseException:
            flight.outcome, flight.is_last = why_cancelled(self._context), True
            raise
        finally:
            self._is_halted |= flight.is_last
            flight.is_done = True
            flight.release()
            flight.posted.set()

    async def _in_turn(self, flight: Flight, turn: Flag | None) -> Any:
        # Posted any sooner, the call would hold up the other pipelines of its stream.
        failures = [await upload.end() for upload in flight.uploads]
        if flight.released is not None:
            flight.released.set()
        if turn is not None:
            await turn.wait()
        if self._is_halted:
            raise why_cancelled(self._context)
        for failure in filter(None, failures):
            raise failure.error()
        return await self._results(flight)

    def _append_error(self, error: BaseException, is_last: bool) -> None:
        if not self._is_stopped:
            flight = Flight(self.loop)
            flight.outcome, flight.is_last, flight.is_done = error, is_last, True
            self._flights.append(flight)
            self._progressed.set()

    def _ends_stream(self, error: BaseException) -> bool:
        deadline = self._context.deadlines.current()
        is_late = deadline is not None and deadline.remaining() <= 0
        return is_late or not self._return_exceptions or isinstance(error, FINAL_ERRORS)


def _check(source: object, max_in_flight: object, return_exceptions: object) -> None:
    is_source = isinstance(source, Iterable | AsyncIterable) or hasattr(source, "__getitem__")
    if not is_source or isinstance(source, Tensor | str):
        raise InvalidRequestError(
            f"map takes an iterable, or an async one, of host arrays, not {type(source).__name__}"
        )
    if not is_count(max_in_flight):
        raise InvalidRequestError(f"max_in_flight must be 1 or more, not {max_in_flight!r}")
    if not isinstance(return_exceptions, bool | np.bool):
        raise InvalidRequestError(f"return_exceptions must be a bool, not {return_exceptions!r}")
