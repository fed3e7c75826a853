"""Runs a pipeline over a source of host arrays.

One task reads the source and starts each item's uploads. Each item then has a task of its own,
which calls the pipeline in its turn and downloads the results.
"""

import contextlib
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from baracuda_actor._lane import Ticket
from baracuda_actor.loops import Loop, Work
from baracuda_actor.pipelines.background import (
    ERRORS,
    FINAL_ERRORS,
    Flag,
    call_and_fetch,
    why_cancelled,
    without_locals,
)
from baracuda_actor.pipelines.items import is_count, results_apart, take_apart
from baracuda_actor.pipelines.recycling import Recycler
from baracuda_actor.pipelines.sources import END, Reader, Release, reader_of
from baracuda_actor.pipelines.trees import unflatten
from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import DeadlineError, InvalidRequestError

if TYPE_CHECKING:
    from baracuda_actor.dispatcher import Dispatcher


def stream(
    owner: "Dispatcher",
    pipeline: Callable[..., Any],
    lane: int,
    source: Iterable[Any] | AsyncIterable[Any],
    max_in_flight: int,
    return_exceptions: bool,
) -> AsyncIterator[Any]:
    is_source = isinstance(source, Iterable | AsyncIterable) or hasattr(source, "__getitem__")
    if not is_source or isinstance(source, Tensor | str):
        raise InvalidRequestError(
            f"map takes an iterable, or an async one, of host arrays, not {type(source).__name__}"
        )
    if not is_count(max_in_flight):
        raise InvalidRequestError(f"max_in_flight must be 1 or more, not {max_in_flight!r}")
    if not isinstance(return_exceptions, bool | np.bool):
        raise InvalidRequestError(f"return_exceptions must be a bool, not {return_exceptions!r}")
    owner.lanes.check_open()
    return Stream(_Flow(owner, pipeline, lane, source, max_in_flight, return_exceptions))


class Stream:
    """The tasks do not refer to this, so dropping it, as `break` does, can stop them."""

    def __init__(self, flow: "_Flow") -> None:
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


class _Flight:
    """An item between the source and the caller."""

    def __init__(self, loop: Loop) -> None:
        self.arguments: tuple[Any, ...] = ()
        self.uploads: list[Ticket] = []
        self.released: Release | None = None
        """None if the uploads never held the item."""
        self.posted = Flag(loop)
        """Set once it no longer keeps the next item from being posted."""
        self.cancel: Callable[[], None] | None = None
        self.is_done = False
        self.outcome: Any = None
        self.is_last = False
        """Whether its outcome is raised."""


class _Flow:
    def __init__(
        self,
        owner: "Dispatcher",
        pipeline: Callable[..., Any],
        lane: int,
        source: Iterable[Any] | AsyncIterable[Any],
        limit: int,
        return_exceptions: bool,
    ) -> None:
        self.loop = owner.lanes.waits.loop
        self._lanes, self._transfers = owner.lanes, owner.transfers
        self._pipeline, self._lane = pipeline, lane
        self._source = source
        self._limit, self._return_exceptions = limit, return_exceptions
        self._arrays = Recycler(limit)
        self._flights = deque[_Flight]()
        self._turn: Flag | None = None
        """The `posted` of the newest item that has a task."""
        self._released: Release | None = None
        """Its `released`."""
        self._cancel_feed: Callable[[], None] | None = None
        self._tasks = 0
        self._progressed, self._taken = Flag(self.loop), Flag(self.loop)
        self._is_halted = False
        """Whether it posts no more calls."""
        self._is_stopped = False

    async def take(self) -> Any:
        if not self.loop.is_current():
            self._lanes.raise_refusal()
        if self._cancel_feed is None and not self._is_stopped:
            self._lanes.check_open()
            self._cancel_feed = self._spawn(self._feed)
        while not (self._flights and self._flights[0].is_done):
            if self._is_stopped or not self._tasks:
                raise StopAsyncIteration
            with self._lanes.waits.deadlines.enforce():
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
        with contextlib.suppress(DeadlineError), self._lanes.waits.deadlines.enforce():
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
            self._append_error(why_cancelled(self._lanes), is_last=True)
            raise

    async def _feed_one(self, reader: Reader) -> bool:
        """Says whether to go on."""
        while len(self._flights) >= self._limit:
            await self._taken.wait_anew()
        if self._is_halted or (item := await reader.read(self._released)) is END or self._is_stopped:
            return False
        flight = _Flight(self.loop)
        try:
            await self._start_uploads(flight, item, reader.may_reuse)
        except ERRORS as error:
            is_last = self._ends_stream(error)
            self._append_error(without_locals(error), is_last)
            return not is_last
        self._flights.append(flight)
        flight.cancel = self._spawn(partial(self._fly, flight, self._turn))
        self._turn, self._released = flight.posted, flight.released
        return True

    async def _start_uploads(self, flight: _Flight, item: Any, is_wanted_back: bool) -> None:
        structure, leaves = take_apart(item if type(item) is tuple else (item,), {})
        try:
            for place, leaf in enumerate(leaves):
                if isinstance(leaf, np.ndarray):
                    released = Release(self.loop)
                    let_go = released.early.set if is_wanted_back else None
                    leaves[place], ticket = await self._transfers.start_upload(leaf, let_go)
                    if ticket is not None:
                        flight.uploads.append(ticket)
                        flight.released = released
        except BaseException:
            self._release(flight)
            raise
        flight.arguments, _ = unflatten(structure, iter(leaves))

    def _release(self, flight: _Flight) -> None:
        flight.arguments = ()
        while flight.uploads:
            self._lanes.waits.give_up(flight.uploads.pop())
        if flight.released is not None:
            flight.released.set()

    async def _fly(self, flight: _Flight, turn: Flag | None) -> None:
        try:
            flight.outcome = await self._results(flight, turn)
        except ERRORS as error:
            flight.outcome, flight.is_last = without_locals(error), self._ends_stream(error)
        except BaseException:
            flight.outcome, flight.is_last = why_cancelled(self._lanes), True
            raise
        finally:
            self._is_halted |= flight.is_last
            flight.is_done = True
            self._release(flight)
            flight.posted.set()

    async def _results(self, flight: _Flight, turn: Flag | None) -> Any:
        # Posted any sooner, the call would hold up the other pipelines of its stream.
        for ticket in flight.uploads:
            await self._lanes.waits.settled(ticket)
        if flight.released is not None:
            flight.released.set()
        if turn is not None:
            await turn.wait()
        if self._is_halted:
            raise why_cancelled(self._lanes)
        for failure in filter(None, [ticket.failure for ticket in flight.uploads]):
            raise failure.error()
        post = partial(self._post, flight)
        return await call_and_fetch(self._lanes, self._lane, post, self._download)

    async def _download(self, results: Any) -> Any:
        structure, leaves = results_apart(results)
        arrays = [await leaf.numpy(out=self._arrays.empty(leaf.layout)) for leaf in leaves]
        return unflatten(structure, iter(arrays))

    def _post(self, flight: _Flight) -> Any:
        results = self._pipeline(*flight.arguments)
        self._release(flight)
        # With no results an error goes to the state, where the next call would inherit it.
        if results_apart(results)[1]:
            flight.posted.set()
        return results

    def _append_error(self, error: BaseException, is_last: bool) -> None:
        if not self._is_stopped:
            flight = _Flight(self.loop)
            flight.outcome, flight.is_last, flight.is_done = error, is_last, True
            self._flights.append(flight)
            self._progressed.set()

    def _ends_stream(self, error: BaseException) -> bool:
        deadline = self._lanes.waits.deadlines.current()
        is_late = deadline is not None and deadline.remaining() <= 0
        return is_late or not self._return_exceptions or isinstance(error, FINAL_ERRORS)
