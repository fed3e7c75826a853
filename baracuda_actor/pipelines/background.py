"""What the tasks behind `map` and batched functions share. They work for callers elsewhere."""

import traceback
from typing import Any, Protocol

from baracuda_actor.deadline import Deadlines
from baracuda_actor.loops import Loop
from baracuda_protocol.errors import (
    BaracudaError,
    DeviceFaultError,
    ServiceClosedError,
    WorkerLostError,
)

ERRORS = (Exception, KeyboardInterrupt, SystemExit)
"""What such a task passes on to its caller."""
FINAL_ERRORS = (ServiceClosedError, DeviceFaultError, WorkerLostError, *ERRORS[1:])
"""Those that are not the fault of any one item."""


class Context(Protocol):
    """Whatever such a task works under."""

    loop: Loop
    deadlines: Deadlines

    def check_open(self) -> None: ...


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


def why_cancelled(context: Context) -> BaracudaError:
    """The error for the callers of a task that was cancelled, though not by them."""
    try:
        context.check_open()
    except BaracudaError as error:
        return error.with_traceback(None)
    return BaracudaError("the task that served this call was cancelled")
