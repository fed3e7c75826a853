"""Time limits on what a task submits and awaits."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import anyio
import numpy as np

from baracuda_actor._lane import Ticket
from baracuda_actor.failure import Failure
from baracuda_actor.loops import Loop
from baracuda_protocol.errors import DeadlineError, InvalidRequestError

_FOREVER = 1e9


class Deadline:
    """A lane never starts a late command. A timer tells the awaiters, as it may be held."""

    def __init__(
        self, seconds: float, outer: "Deadline | None", owner: "Deadlines", loop: Loop
    ) -> None:
        self.at = time.monotonic_ns() + round(seconds * 1e9)
        self.outer = outer
        self.is_active = True
        self._seconds = seconds
        self._withdraw = owner.withdraw
        self._loop = loop
        self._tickets = deque[tuple[Ticket, bool]]()
        self._cancel_timer: Callable[[], None] | None = None
        self._failure: Failure | None = None

    def remaining(self) -> float:
        return (self.at - time.monotonic_ns()) / 1e9

    def watch(self, ticket: Ticket, in_place: bool) -> None:
        self._forget_settled()
        self._tickets.append((ticket, in_place))
        if self.remaining() <= 0:
            self._expire()
        elif self._cancel_timer is None:
            self._cancel_timer = self._loop.call_later(self.remaining(), self._expire)

    @contextlib.contextmanager
    def enforce(self) -> Iterator[None]:
        """Ends the waiting inside it when the time is up."""
        with anyio.move_on_after(self.remaining()):
            yield
            return
        self._expire()
        raise (self._failure or self._new_failure()).error()

    def leave(self) -> None:
        """Tasks that were started inside the block inherit it, but only while the block lasts."""
        self.is_active = False
        self._forget_settled()
        if self._cancel_timer is not None and not self._tickets:
            self._cancel_timer()

    def _forget_settled(self) -> None:
        while self._tickets and self._tickets[0][0].settled:
            self._tickets.popleft()

    def _new_failure(self) -> Failure:
        return Failure(DeadlineError(f"the request was not done within {self._seconds} s"))

    def _expire(self) -> None:
        if self._cancel_timer is not None:
            self._cancel_timer()
            self._cancel_timer = None
        failure = self._failure or self._new_failure()
        while self._tickets:
            ticket, in_place = self._tickets.popleft()
            if self._withdraw(ticket, failure.for_write() if in_place else failure):
                self._failure = failure
        if self._failure is None:
            failure.raised = True  # No result holds it, so there is nothing to log.


class Deadlines:
    """The deadline, if any, that each task has set for one service."""

    def __init__(self, loop: Loop, withdraw: Callable[[Ticket, Failure], bool]) -> None:
        self.innermost = ContextVar[Deadline | None]("deadline", default=None)
        self.withdraw = withdraw
        self._loop = loop

    def current(self) -> Deadline | None:
        deadline = self.innermost.get()
        while deadline is not None and not deadline.is_active:
            deadline = deadline.outer
        return deadline

    def enforce(self) -> contextlib.AbstractContextManager[None]:
        deadline = self.current()
        return contextlib.nullcontext() if deadline is None else deadline.enforce()

    @contextlib.contextmanager
    def within(self, seconds: float | None) -> Iterator[None]:
        seconds = _checked(seconds)
        outer = self.current()
        if seconds >= (_FOREVER if outer is None else outer.remaining()):
            yield
            return
        deadline = Deadline(seconds, outer, self, self._loop)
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
