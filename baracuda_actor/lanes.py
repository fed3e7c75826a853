"""A service's lanes: their threads, their mailboxes, and their end."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

import anyio

from baracuda_actor import _lane
from baracuda_actor._lane import Handle, Program, Ticket
from baracuda_actor.backend import Backend
from baracuda_actor.failure import Failure
from baracuda_actor.settings import Settings
from baracuda_actor.supervisor import Supervisor
from baracuda_actor.topology import Topology
from baracuda_actor.waits import Waits
from baracuda_protocol.errors import (
    BaracudaError,
    InvalidRequestError,
    MailboxFullError,
    ServiceClosedError,
)

_EXIT_WAIT = 2.0
_EXIT_WAIT_ON_HOST = 60.0
"""Longer, because exiting under a running BLAS call crashes or hangs in its destructor."""

_unreleased: "set[Lanes]" = set()
"""Lanes that a thread or a driver callback may still touch, and that must therefore live on."""

CLOSED = "the service is closed, and its tensors are gone; use and download them before it closes"


class Lanes:
    """`start` blocks. `attach` then ties the lanes to the calling event loop."""

    def __init__(self, backend: Backend, topology: Topology, settings: Settings) -> None:
        self.backend = backend
        self.topology = topology
        self.capacity = settings.mailbox_size
        self.thread: int | None = None
        """The one thread that may post, or None if the service takes no requests."""
        self.senders = 0
        """How many callers are waiting for room."""
        self.is_stopped = False
        self.has_abandoned = False
        # On the CPU, polling would only take a core from the work that it waits for.
        self._polls = bool(backend.driver and settings.poll_time)
        self._has_watchers = bool(backend.driver) and settings.completion == "event"
        self._refusal: Failure | None = None
        self._turns = [anyio.Lock(fast_acquire=True) for _ in topology.lanes]
        self._threads: list[threading.Thread] = []
        self.group = _lane.Group(
            backend.driver,
            backend.lanes,
            self.capacity,
            round(settings.poll_time * 1e9) if self._polls else 0,
            settings.memory_limit or backend.memory_size,
            backend.nvtx,
        )
        self.supervisor = Supervisor(self.group, backend, topology, settings, self.refuse)

    def start(self) -> None:
        _unreleased.add(self)
        for lane, name in enumerate(self.topology.names):
            self._spawn(f"baracuda-{name}", self.group.run, lane)
            if self._has_watchers:
                self._spawn(f"baracuda-{name}-watcher", self.group.watch, lane)

    def _spawn(self, name: str, loop: Callable[[int], None], lane: int) -> None:
        def main() -> None:
            self.backend.enter_thread()
            loop(lane)

        thread = threading.Thread(target=main, name=name, daemon=True)
        thread.start()
        self._threads.append(thread)

    def attach(self) -> None:
        self.waits = Waits(self.group, self.supervisor, self._polls, self.raise_refusal)
        self.thread = threading.get_ident()

    def refuse(self, error: BaracudaError) -> None:
        """From now on every request raises this, or whatever came before it."""
        self.thread = None
        self._refusal = self._refusal or Failure(error, raised=True)

    def check_open(self) -> None:
        if threading.get_ident() != self.thread or not self.waits.loop.is_current():
            self.raise_refusal()

    def raise_refusal(self) -> NoReturn:
        if self._refusal is not None:
            raise self._refusal.error()
        raise InvalidRequestError(
            "a service, and its tensors, belong to the event loop and thread that started it; "
            "`ba.blocking()` gives one that any thread can call"
        )

    def post(
        self,
        lane: int,
        program: Program,
        inputs: list[Handle],
        values: list[Any],
        sizes: tuple[int, ...],
        follows: tuple[Handle, ...] = (),
    ) -> list[Handle]:
        """`Group.post`, under the calling task's deadline."""
        self.check_room(lane)
        deadline = self.waits.deadlines.current()
        latest = 0 if deadline is None else deadline.at
        outputs = self.group.post(lane, program, inputs, values, sizes, latest, follows)
        assert outputs is not None
        if deadline is not None:
            deadline.watch(self.newest(lane))
        return outputs

    async def run(
        self,
        lane: int,
        program: Program,
        inputs: list[Handle],
        values: list[Any],
        sizes: tuple[int, ...] = (),
        *,
        follows: tuple[Handle, ...] = (),
        see_out: bool = False,
    ) -> list[Handle]:
        """Posts a command that no one else knows of, and waits for it.

        With `see_out`, a caller that gives up still waits for one that has started.
        """
        outputs = self.post(lane, program, inputs, values, sizes, follows)
        ticket = self.newest(lane)
        try:
            with self.waits.deadlines.enforce():
                if ticket.failure is None:
                    await self.waits.wait(ticket)
        except BaseException:
            self.waits.give_up(ticket)
            if see_out and ticket.failure is None:
                with anyio.CancelScope(shield=True):
                    await self.waits.settled(ticket)
            raise
        if ticket.failure is not None:
            raise ticket.failure.error()
        return outputs

    def newest(self, lane: int) -> Ticket:
        ticket = self.group.ticket(lane, -1)
        assert ticket is not None
        return ticket

    def has_room(self, lane: int, count: int = 1) -> bool:
        """Also counts room that the loop has not yet heard of."""
        if self.group.depth(lane) + count > self.capacity:
            self.waits.reap()
        return self.group.depth(lane) + count <= self.capacity

    def check_room(self, lane: int, count: int = 1) -> None:
        self.check_open()
        if not self.has_room(lane, count):
            raise MailboxFullError(
                f"the {self.topology.names[lane]} mailbox holds its limit of {self.capacity} "
                "unfinished requests; `await gpu.wait_for_room(n)` first, or use `gpu.send`"
            )

    async def wait_for_room(self, lane: int, count: int = 1) -> None:
        """Callers get their room in the order they asked, if they use it without awaiting."""
        self.check_open()
        turn = self._turns[lane]
        if not turn.locked() and self.has_room(lane, count):
            return
        self.senders += 1
        try:
            with self.waits.deadlines.enforce():
                async with turn:
                    while (excess := self.group.depth(lane) + count - self.capacity) > 0:
                        self.check_open()
                        await self.waits.settled(self.group.ticket(lane, excess - 1))
        finally:
            self.senders -= 1

    async def drain(self) -> None:
        """Waits for everything that has been posted."""
        for ticket in [self.group.ticket(lane, -1) for lane in self.topology.lanes]:
            await self.waits.settled(ticket)

    def stop(self) -> bool:
        """Fails whatever is left, and says whether that was nothing."""
        self.waits.reap()
        idle = not any(map(self.group.depth, self.topology.lanes))
        self.halt(ServiceClosedError(CLOSED))
        late = ServiceClosedError("the service closed before this request was done")
        self.waits.close(Failure(late, raised=idle))
        self.has_abandoned = not idle
        return idle

    def halt(self, error: BaracudaError) -> None:
        """The lanes start nothing more, so they neither take the GIL nor call the driver."""
        self.refuse(error)
        self.is_stopped = True
        self.group.stop()

    def release(self, then: Callable[[], None]) -> None:
        """Once halted, waits for the lanes and the device, frees the tensors, and calls `then`.

        After a fault nothing is freed, since a callback may arrive at any time.
        """
        lanes = list(self._threads)
        self._threads.append(threading.current_thread())
        for thread in lanes:
            thread.join()
        if not self.group.fault:
            self.backend.enter_thread()
            self.backend.wait_idle()
            self.group.release()
            then()
            _unreleased.discard(self)

    def wait_at_exit(self, since: float) -> None:
        deadline = since + (_EXIT_WAIT if self.backend.driver else _EXIT_WAIT_ON_HOST)
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))


@atexit.register
def _halt_before_finalising() -> None:
    running, now = list(_unreleased), time.monotonic()
    for lanes in running:
        lanes.halt(ServiceClosedError("the interpreter is exiting"))
    for lanes in running:
        lanes.wait_at_exit(now)


def _halt_after_fork() -> None:
    for lanes in _unreleased:
        lanes.halt(ServiceClosedError("a service does not survive a fork; start a new one"))


os.register_at_fork(after_in_child=_halt_after_fork)
