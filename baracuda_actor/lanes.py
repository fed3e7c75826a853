"""A service's lanes as its event loop sees them: their threads, and waiting on their commands."""

import asyncio
import atexit
import contextlib
import os
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from typing import Any, NoReturn

import anyio

from baracuda_actor import _lane
from baracuda_actor._lane import Handle, Program, Ticket
from baracuda_actor.backend import Backend
from baracuda_actor.failure import Failure
from baracuda_actor.loops import Loop, current_loop, wrong_loop
from baracuda_actor.settings import Settings
from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import (
    BaracudaError,
    DeadlineError,
    DeviceFaultError,
    MailboxFullError,
    OutOfMemoryError,
    ServiceClosedError,
)

ACTORS = ("blas", "solver", "fft", "elementwise", "attention")
NAMES = (*ACTORS, "small-copies", "upload", "download")
BLAS, SOLVER, FFT, ELEMENTWISE, ATTENTION, SMALL_COPIES, UPLOAD, DOWNLOAD = range(len(NAMES))

_EXIT_WAIT = 2.0

_unreleased: "set[Lanes]" = set()
"""Lanes that a thread or a driver callback may still touch, and that must therefore live on."""


class Lanes:
    """Creating this starts the threads, so it blocks. `attach` then ties it to an event loop."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        self.backend = backend
        self.capacity = settings.mailbox_size
        self.thread: int | None = None
        """The one thread that may post, or None if the service takes no requests."""
        self._memory_limit = settings.memory_limit or backend.memory_size
        # On the CPU, polling would only take a core from the work that it waits for.
        self._polls = bool(backend.driver and settings.poll_time)
        self._refusal: Failure | None = None
        self.senders = 0
        """How many callers are waiting for room."""
        self._waiting = 0
        self._turns = [anyio.Lock(fast_acquire=True) for _ in NAMES]
        self.group = _lane.Group(
            backend.driver,
            backend.lanes,
            self.capacity,
            round(settings.poll_time * 1e9) if self._polls else 0,
            self._memory_limit,
        )
        _unreleased.add(self)
        roles = {"lane": self.group.run}
        if backend.driver and settings.completion == "event":
            roles["watcher"] = self.group.watch
        self._threads = [
            self._spawn(f"baracuda-{name}-{role}", loop, lane)
            for role, loop in roles.items()
            for lane, name in enumerate(NAMES)
        ]

    def _spawn(self, name: str, loop: Callable[[int], None], lane: int) -> threading.Thread:
        def main() -> None:
            self.backend.enter_thread()
            loop(lane)

        thread = threading.Thread(target=main, name=name, daemon=True)
        thread.start()
        return thread

    def attach(self) -> None:
        self._loop: Loop = current_loop(self.group.descriptor, self._on_signal)
        self._asyncio_loop = asyncio._get_running_loop() or NotImplemented
        self.thread = threading.get_ident()

    def refuse(self, error: BaracudaError) -> None:
        """From now on, every request raises this."""
        self.thread = None
        self._refusal = Failure(error, raised=True)

    def check_open(self) -> None:
        if threading.get_ident() != self.thread:
            self.raise_refusal()

    def raise_refusal(self) -> NoReturn:
        raise wrong_loop() if self._refusal is None else self._refusal.error()

    def check_loop(self) -> None:
        if not self._loop.is_current():
            self.raise_refusal()

    def post(
        self,
        lane: int,
        program: Program,
        inputs: list[Handle],
        values: list[Any],
        sizes: tuple[int, ...],
    ) -> list[Handle]:
        """`Group.post`, which also counts room that the loop has not yet heard of."""
        self.check_open()
        if not self.has_room(lane):
            raise MailboxFullError(
                f"the {NAMES[lane]} mailbox holds its limit of {self.capacity} unfinished "
                "requests; `await gpu.wait_for_room(n)` first, or use `await gpu.send(request)`"
            )
        outputs = self.group.post(lane, program, inputs, values, sizes)
        assert outputs is not None
        return outputs

    def has_room(self, lane: int, count: int = 1) -> bool:
        if self.group.depth(lane) + count > self.capacity:
            self.reap()
        return self.group.depth(lane) + count <= self.capacity

    async def wait_for_room(self, lane: int, count: int = 1) -> None:
        """Callers get their room in the order they asked, if they use it without awaiting."""
        self.check_open()
        turn = self._turns[lane]
        if not turn.locked() and self.has_room(lane, count):
            return
        self.senders += 1
        try:
            async with turn:
                while (excess := self.group.depth(lane) + count - self.capacity) > 0:
                    self.check_open()
                    await self.wait(self.group.ticket(lane, excess - 1))
        finally:
            self.senders -= 1

    def wait(self, ticket: Ticket | None) -> Awaitable[None]:
        """Finishes when the command has settled, well or not. It must be awaited at once."""
        if ticket is None or ticket.settled:
            return _settled()
        if not self._loop.is_current():
            self.raise_refusal()
        self._waiting += 1
        if self._waiting == 1 and self._polls:
            return self._poll(ticket)
        return self._loop.park(ticket.waiters)

    def ready(self, tensor: Tensor) -> Generator[Any, None, Tensor]:
        """The body of `await tensor`. Among many asyncio tasks, all of it is native."""
        if self._waiting and asyncio._get_running_loop() is self._asyncio_loop:
            handle: Handle = tensor.handle
            if (waiter := handle.park(self._asyncio_loop, tensor)) is not None:
                self._waiting += 1
                return waiter
        return self._ready(tensor)

    def _ready(self, tensor: Tensor) -> Generator[Any, None, Tensor]:
        handle = tensor.handle
        for ticket in handle.pending():
            yield from self.wait(ticket).__await__()
        if (failure := handle.failure) is not None:
            raise failure.error()
        return tensor

    async def _poll(self, ticket: Ticket) -> None:
        """Spares a lone awaiter the trip through the descriptor, once other tasks have run."""
        self.group.mute()
        try:
            await self._loop.checkpoint()
            if self._waiting == 1:
                self.group.poll(ticket)
        finally:
            self._waiting -= 1
            self.reap()
        if not ticket.settled:
            self._waiting += 1
            await self._loop.park(ticket.waiters)

    async def drain(self) -> None:
        """Waits for everything that has been posted."""
        for ticket in [self.group.ticket(lane, -1) for lane in range(len(NAMES))]:
            await self.wait(ticket)

    def reap(self) -> None:
        if waiters := self.group.reap(self._explain):
            self._waiting -= len(waiters)
            self._loop.wake(waiters)

    def _on_signal(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self.group.descriptor)
        self.reap()

    def fault(self) -> DeviceFaultError:
        cause = self.backend.describe_fault(self.group.fault)
        return DeviceFaultError(f"the device faulted with {cause}; only a new process can use it")

    def _explain(
        self, program: Program, cause: int, first: int, second: int, raised: BaseException | None
    ) -> Failure:
        """The error of a command that did not fail because of its inputs."""
        name = program.request.op_name()
        error: BaracudaError
        if cause == _lane.BAD_DATA:
            error = program.request.data_error(first)
        elif self.group.fault:
            error = self.fault()
            if self._refusal is None:
                self.refuse(error)
        elif cause == _lane.NO_MEMORY:
            error = OutOfMemoryError(
                f"{name}: no room for {first:,} bytes on {self.backend.device}, where this "
                f"service uses {second:,} and may use {self._memory_limit:,}"
            )
        elif cause == _lane.CALL_FAILED:
            error = BaracudaError(f"{name}: {program.linked.names[first]} gave status {second}")
        elif isinstance(raised, BaracudaError):
            error = raised.with_traceback(None)
        else:
            kind = OutOfMemoryError if isinstance(raised, MemoryError) else BaracudaError
            error = kind(f"{name}: {type(raised).__name__}: {raised}")
            error.__cause__ = raised
        return Failure(error)

    def stop(self) -> bool:
        """Fails whatever is left. Says whether the device is done with everything, and sound."""
        self.reap()
        idle = not any(self.group.depth(lane) for lane in range(len(NAMES)))
        self.group.stop()
        self._loop.close()
        late = ServiceClosedError("the service closed before this request was done")
        self._loop.wake(self.group.abandon(Failure(late, raised=idle)))
        return idle and not self.group.fault

    def release(self) -> None:
        """After a clean `stop`, ends the threads and frees the tensors' memory. This blocks."""
        for thread in self._threads:
            thread.join()
        self.backend.enter_thread()
        self.backend.wait_idle()
        self.group.release()
        self.group.close()
        _unreleased.discard(self)


def withdraw(ticket: Ticket) -> None:
    """Takes back a command whose caller has stopped waiting, unless it has started."""
    error = DeadlineError("the request was withdrawn before it started")
    ticket.withdraw(Failure(error, raised=True))


async def _settled() -> None:
    pass


@atexit.register
def _stop_before_finalising() -> None:
    """A stopped lane starts no more commands, so it neither takes the GIL nor calls the driver."""
    deadline = time.monotonic() + _EXIT_WAIT
    for lanes in list(_unreleased):
        lanes.refuse(ServiceClosedError("the interpreter is exiting"))
        lanes.group.stop()
        for thread in lanes._threads:
            thread.join(max(deadline - time.monotonic(), 0))


def _refuse_after_fork() -> None:
    for lanes in _unreleased:
        lanes.refuse(ServiceClosedError("a service does not survive a fork; start a new one"))
        lanes.group.stop()


os.register_at_fork(after_in_child=_refuse_after_fork)
