"""What the tasks behind `map` and batched functions share. They work for callers elsewhere."""

import traceback
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from baracuda_actor.lanes import Lanes
from baracuda_actor.loops import Loop
from baracuda_protocol.errors import (
    BaracudaError,
    DeviceFaultError,
    MailboxFullError,
    ServiceClosedError,
)

_T = TypeVar("_T")

ERRORS = (Exception, KeyboardInterrupt, SystemExit)
"""What such a task passes on to its caller."""
FINAL_ERRORS = (ServiceClosedError, DeviceFaultError, KeyboardInterrupt, SystemExit)
"""Those that are not the fault of any one item."""


class Flag:
    """An event that can be cleared."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._waiters: list[Any] = []
        self.is_set = False

    def set(self) -> None:
        self.is_set = True
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            self._loop.wake(waiters)

    async def wait(self) -> None:
        if not self.is_set:
            await self._loop.park(self._waiters)

    async def wait_anew(self) -> None:
        self.is_set = False
        await self.wait()


def without_locals(error: BaseException) -> BaseException:
    """A caller may keep an error, and that must not keep the tensors of the frames it left."""
    traceback.clear_frames(error.__traceback__)
    return error


def why_cancelled(lanes: Lanes) -> BaracudaError:
    """The error for the callers of a task that was cancelled, though not by them."""
    try:
        lanes.check_open()
    except BaracudaError as error:
        return error.with_traceback(None)
    return BaracudaError("the task that served this call was cancelled")


async def call_and_fetch(
    lanes: Lanes, lane: int, call: Callable[[], Any], fetch: Callable[[Any], Awaitable[_T]]
) -> _T:
    """Calls a pipeline once there is room, and gives what `fetch` makes of its results."""
    results = await _with_room(lanes, lane, call)
    ticket = lanes.newest(lane)
    try:
        fetched = await fetch(results)
        await lanes.waits.settled(ticket)  # It may have no results, and only write its state.
    except ERRORS:
        if ticket.failure is None:
            await lanes.waits.wait(ticket)
        raise
    finally:
        # No one else can await this call, so its failure must not be logged as never awaited.
        error = None if ticket.failure is None else ticket.failure.error()
    if error is not None:
        raise error
    return fetched


async def _with_room(lanes: Lanes, lane: int, call: Callable[[], Any]) -> Any:
    while True:
        await lanes.wait_for_room(lane)
        try:
            return call()
        except MailboxFullError:  # It holds users' functions, and so is several commands.
            fullest = max((lane, *lanes.topology.functions), key=lanes.group.depth)
            if not lanes.group.depth(fullest):
                raise
        await lanes.waits.settled(lanes.group.ticket(fullest, 0))
