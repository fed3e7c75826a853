"""Time limits on what a task submits and awaits."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import anyio
import numpy as np

from baracuda_actor._lane import Ticket
from baracuda_actor.failure import Failure
from baracuda_actor.loops import Loop
from baracuda_protocol.errors import DeadlineError, InvalidRequestError

_Withdraw = Callable[[Ticket, Failure], None]

_FOREVER = 1e9
_TIDY_TIME = 1.0
"""How often a deadline that is still far off lets go of the commands that are done."""


class Deadline:
    """A lane never starts a late command. A timer tells the awaiters, as it may be held."""

    def __init__(
        self, seconds: float, outer: "Deadline | None", withdraw: _Withdraw, loop: Loop
    ) -> None:
        self.at = time.monotonic_ns() + round(seconds * 1e9)
        self.outer = outer
        self.is_active = True
        self._seconds = seconds
        self._withdraw = withdraw
        self._loop = loop
        self._tickets = deque[Ticket]()
        self._cancel_timer: Callable[[], None] | None = None

    def remaining(self) -> float:
        return (self.at - time.monotonic_ns()) / 1e9

    def watch(self, ticket: Ticket) -> None:
        self._tickets.append(ticket)
        if self._cancel_timer is None or self.remaining() <= 0:
            self._review()

    def enforce(self) -> contextlib.AbstractContextManager[None]:
        """Ends the waiting inside it when the time is up."""
        return _Enforcing(self)

    def leave(self) -> None:
        """Tasks that were started inside the block inherit it, but only while the block lasts."""
        self.is_active = False
        self._review()

    def _error(self) -> DeadlineError:
        return DeadlineError(f"the request was not done within {self._seconds} s")

    def _review(self) -> None:
        if self._cancel_timer is not None:
            self._cancel_timer()
            self._cancel_timer = None
        if self.remaining() <= 0:
            self._expire()
        while self._tickets and (self._tickets[0].settled or self._tickets[0].failure):
            self._tickets.popleft()
        if self._tickets:
            delay = min(self.remaining(), _TIDY_TIME)
            self._cancel_timer = self._loop.call_later(delay, self._review)

    def _expire(self) -> None:
        while self._tickets:
            self._withdraw(self._tickets.popleft(), Failure(self._error()))


class _Enforcing:
    """As a generator it would make a cycle on Python 3.12, which keeps the awaited tensor."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline

    def __enter__(self) -> None:
        self._scope = anyio.move_on_after(self._deadline.remaining()).__enter__()

    def __exit__(self, *raised: Any) -> None:
        self._scope.__exit__(*raised)
        if self._scope.cancelled_caught:
            self._deadline._expire()
            raise self._deadline._error() from None


class Deadlines:
    """The deadline, if any, that each task has set for one service."""

    def __init__(self, loop: Loop, withdraw: _Withdraw) -> None:
        self.innermost = ContextVar[Deadline | None]("deadline", default=None)
        self._withdraw = withdraw
        self._loop = loop

    def current(self) -> Deadline | None:
        """The earliest of those whose blocks have not ended."""
        earliest, deadline = None, self.innermost.get()
        while deadline is not None:
            if deadline.is_active and (earliest is None or deadline.at < earliest.at):
                earliest = deadline
            deadline = deadline.outer
        return earliest

    def enforce(self) -> contextlib.AbstractContextManager[None]:
        deadline = self.current()
        return contextlib.nullcontext() if deadline is None else deadline.enforce()

    @contextlib.contextmanager
    def within(self, seconds: float | None) -> Iterator[None]:
        seconds = _checked(seconds)
        if seconds >= _FOREVER:
            yield
            return
        deadline = Deadline(seconds, self.innermost.get(), self._withdraw, self._loop)
        token = self.innermost.set(deadline)
        try:
            yield
        finally:
            deadline.leave()
            self.innermost.reset(token)


def _checked(seconds: object) -> float:
    if seconds is None:
        return math.inf
    if not isinstance(seconds, int | float | np.integer | np.floating) or math.isnan(seconds):
        raise InvalidRequestError(f"a time limit must be a number of seconds, not {seconds!r}")
    return max(float(seconds), 0)
