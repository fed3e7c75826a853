"""Decides which waiting calls make a batch, and when it leaves."""

import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from baracuda_actor.deadline import Deadline
from baracuda_actor.failure import Failure
from baracuda_actor.loops import Loop
from baracuda_actor.pipelines.stacking import Kind

BATCHES_IN_FLIGHT = 3
"""One each to be stacked, computed and handed out. A further one would only stop growing."""


class Call:
    """One item, whose caller is parked on `waiters`.

    `serve` runs its batch, in a task that has no caller's deadline, and settles the calls. Were
    the gatherer to keep that, the cycle would keep a dropped model's memory.
    """

    __slots__ = (
        "deadline",
        "failure",
        "is_waiting",
        "leaves",
        "result",
        "serve",
        "since",
        "waiters",
    )

    def __init__(self, leaves: Sequence[Any], deadline: Deadline | None, serve: "Serve") -> None:
        self.serve = serve
        self.leaves = leaves
        self.deadline = deadline
        self.since = time.monotonic()
        self.waiters: list[Any] = []
        self.is_waiting = True
        self.result: Any = None
        self.failure: Failure | None = None

    def is_wanted(self) -> bool:
        """A late caller may not yet have had the turn in which it leaves."""
        return self.is_waiting and (self.deadline is None or self.deadline.remaining() > 0)


Serve = Callable[[Kind, list[Call]], Awaitable[None]]


class Gatherer:
    def __init__(self, loop: Loop, max_size: int, max_delay: float) -> None:
        self._loop = loop
        self._max_size, self._max_delay = max_size, max_delay
        self._groups: dict[Kind, OrderedDict[Call, None]] = {}
        self._in_flight = 0
        self._will_flush = False
        self._cancel_timer: Callable[[], None] | None = None

    def add(self, kind: Kind, call: Call) -> None:
        group = self._groups.get(kind)
        if group is None:
            group = self._groups[kind] = OrderedDict()
        group[call] = None
        if self._will_flush or self._in_flight == BATCHES_IN_FLIGHT:
            return
        if not self._in_flight:
            self._flush_soon()
        elif len(group) >= self._max_size:
            self._send(self._max_delay)
        elif self._cancel_timer is None:
            self._cancel_timer = self._loop.call_later(self._max_delay, self._on_timer)

    def discard(self, kind: Kind, call: Call) -> None:
        call.is_waiting = False
        if (group := self._groups.get(kind)) is not None:
            group.pop(call, None)
            if not group:
                del self._groups[kind]

    def _flush_soon(self) -> None:
        """Callers that are already due to run get to join first."""
        if not self._will_flush:
            self._will_flush = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._will_flush = False
        self._send(0)

    def _on_timer(self) -> None:
        self._cancel_timer = None
        self._send(self._max_delay)

    def _send(self, delay: float) -> None:
        """Sends the groups that are full or have waited that long, as far as there is room."""
        if self._cancel_timer is not None:
            self._cancel_timer()
            self._cancel_timer = None
        while self._groups and self._in_flight < BATCHES_IN_FLIGHT:
            kind = min(self._groups, key=self._since)
            if (left := self._since(kind) + delay - time.monotonic()) > 0:
                full = [one for one, group in self._groups.items() if len(group) >= self._max_size]
                if not full:
                    self._cancel_timer = self._loop.call_later(left, self._on_timer)
                    return
                kind = min(full, key=self._since)
            self._in_flight += 1
            self._loop.spawn(partial(self._fly, kind, self._take(kind)), isolated=True)

    def _since(self, kind: Kind) -> float:
        return next(iter(self._groups[kind])).since

    def _take(self, kind: Kind) -> list[Call]:
        group = self._groups[kind]
        if len(group) <= self._max_size:
            return list(self._groups.pop(kind))
        return [group.popitem(last=False)[0] for _ in range(self._max_size)]

    async def _fly(self, kind: Kind, calls: list[Call]) -> None:
        try:
            await calls[0].serve(kind, calls)
        finally:
            self._in_flight -= 1
            if self._groups:
                self._flush_soon()
