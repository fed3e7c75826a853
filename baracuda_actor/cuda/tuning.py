"""Times several ways to do one thing, on a lane's stream. It blocks."""

import contextlib
import math
from collections.abc import Callable, Sequence

from cuda.bindings import driver

from baracuda_actor.cuda.driver import call
from baracuda_protocol.errors import OutOfMemoryError

REPEATS = 5
_ORDINARY_BYTE = 0x2D
"""Repeated, it is a finite number that is not 0 in every dtype."""


def quickest(stream: int, sizes: Sequence[int], trials: Sequence[Callable[..., bool]]) -> int:
    """The index of the best trial, or 0 if there is no room to find out.

    Each gets the addresses of buffers of these sizes, and says whether it could run.
    """
    with contextlib.ExitStack() as undo, contextlib.suppress(OutOfMemoryError):
        buffers = []
        for size in sizes:
            buffers.append(int(call(driver.cuMemAllocAsync, size, stream)))
            undo.callback(driver.cuMemFreeAsync, buffers[-1], stream)
            call(driver.cuMemsetD8Async, buffers[-1], _ORDINARY_BYTE, size, stream)
        start, end = (call(driver.cuEventCreate, 0) for _ in range(2))
        for event in (start, end):
            undo.callback(driver.cuEventDestroy, event)

        def time_of(trial: Callable[..., bool]) -> float:
            if not trial(*buffers):  # This also loads its kernel.
                return math.inf
            call(driver.cuEventRecord, start, stream)
            for _ in range(REPEATS):
                trial(*buffers)
            call(driver.cuEventRecord, end, stream)
            call(driver.cuEventSynchronize, end)
            return float(call(driver.cuEventElapsedTime, start, end))

        times = list(map(time_of, trials))
        return times.index(min(times))
    return 0
