"""Waiting, on the event loop, for commands to settle."""

import asyncio
import contextlib
import os
import select
from collections.abc import Awaitable, Callable, Generator
from typing import Any, NoReturn

from baracuda_actor._lane import Group, Handle, Ticket
from baracuda_actor.deadline import Deadlines
from baracuda_actor.failure import Failure
from baracuda_actor.loops import current_loop
from baracuda_actor.supervisor import Supervisor
from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import DeadlineError

_MOMENT = 1
"""In milliseconds."""


class Waits:
    """Belongs to the event loop that creates it."""

    def __init__(
        self, group: Group, supervisor: Supervisor, polls: bool, refuse: Callable[[], NoReturn]
    ) -> None:
        self._group = group
        self._supervisor = supervisor
        self._polls = polls
        self._refuse = refuse
        self._waiting = 0
        self._reaped: list[Any] = []
        self.loop = current_loop()
        self._stop_watching = self.loop.watch(group.descriptor, self._on_signal)
        self._signals = select.poll()
        self._signals.register(group.descriptor, select.POLLIN)
        self._asyncio_loop = asyncio._get_running_loop() or NotImplemented
        self.deadlines = Deadlines(self.loop, self._expire)
        self._deadline = self.deadlines.innermost

    def ready(self, tensor: Tensor) -> Generator[Any, None, Tensor]:
        """The body of `await tensor`. Among many asyncio tasks, all of it is native."""
        is_plain = self._deadline.get() is None
        if self._waiting and is_plain and asyncio._get_running_loop() is self._asyncio_loop:
            handle: Handle = tensor.handle
            if (waiter := handle.park(self._asyncio_loop, tensor)) is not None:
                self._waiting += 1
                return waiter
        return self._ready(tensor) if is_plain else self._ready_in_time(tensor).__await__()

    def _ready(self, tensor: Tensor) -> Generator[Any, None, Tensor]:
        handle = tensor.handle
        for ticket in handle.pending():
            # A graph that is withdrawn has failed its results, but its state is not yet ready.
            while not ticket.settled and (ticket.failure is None or handle.pending()):
                yield from self.wait(ticket).__await__()
        if (failure := handle.failure) is not None:
            raise failure.error()
        return tensor

    async def _ready_in_time(self, tensor: Tensor) -> Tensor:
        handle = tensor.handle
        try:
            with self.deadlines.enforce():
                for ticket in handle.pending():
                    while not ticket.settled and (ticket.failure is None or handle.pending()):
                        await self.wait(ticket)
        except DeadlineError:
            if handle.failure is None:
                raise
        if (failure := handle.failure) is not None:
            raise failure.error()
        return tensor

    async def settled(self, ticket: Ticket | None) -> None:
        while ticket is not None and not ticket.settled:
            await self.wait(ticket)

    def wait(self, ticket: Ticket) -> Awaitable[None]:
        """Finishes when the command settles or is withdrawn. It must be awaited at once."""
        if ticket.settled:
            return _nothing()
        if not self.loop.is_current():
            self._refuse()
        self._waiting += 1
        if self._waiting == 1 and self._polls:
            return self._poll(ticket)
        return self.loop.park(ticket.waiters)

    async def _poll(self, ticket: Ticket) -> None:
        """Spares a lone awaiter the trip through the descriptor, once other tasks have run."""
        failure = ticket.failure
        self._group.mute()
        try:
            await self.loop.checkpoint()
            while self._waiting == 1 and ticket.failure is failure and self._group.poll(ticket):
                await self.loop.checkpoint()
        finally:
            self._waiting -= 1
            self.reap()
        if not ticket.settled and ticket.failure is failure:
            self._waiting += 1
            await self.loop.park(ticket.waiters)

    def is_ready_at_once(self, handle: Handle) -> bool:
        """Whether it is ready and sound, after holding up the loop for a moment if no one waits."""
        if not self._waiting and (tickets := handle.pending()):
            if self._polls:
                self._group.mute()
                self._group.poll(tickets[0])
                self.reap()
            elif self._signals.poll(_MOMENT):  # On the CPU, a spin would take the lane's core.
                self._on_signal()
        return not handle.pending() and handle.failure is None

    def withdraw(self, ticket: Ticket, failure: Failure) -> bool:
        """Fails a command, unless it has started."""
        waiters = self._group.withdraw(ticket, failure)
        if waiters:
            self._wake(waiters)
        return waiters is not None

    def _expire(self, ticket: Ticket, failure: Failure) -> None:
        if self.withdraw(ticket, failure):
            self._supervisor.errors[DeadlineError.__name__] += 1

    def give_up(self, ticket: Ticket) -> None:
        """For a command whose only caller has stopped waiting, and has been told why."""
        error = DeadlineError("the request was withdrawn before it started")
        self.withdraw(ticket, Failure(error))
        if ticket.failure is not None:
            ticket.failure.error()  # Marks it as raised, whatever withdrew or failed it.

    def reap(self) -> None:
        # The list outlives the call, so that Ctrl-C in the midst of it loses no waiter.
        self._group.reap(self._supervisor.explain, self._reaped)
        if self._reaped:
            self._wake(self._reaped)
            self._reaped.clear()

    def _wake(self, waiters: list[Any]) -> None:
        self._waiting -= len(waiters)
        self.loop.wake(waiters)

    def _on_signal(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self._group.descriptor)
        self._supervisor.check_device()
        self.reap()

    def close(self, failure: Failure) -> None:
        """After the group has stopped, ends every wait with this."""
        self._stop_watching()
        self.loop.close()
        self._wake(self._group.abandon(failure))


async def _nothing() -> None:
    pass
