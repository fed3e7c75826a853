"""A latch holds an actor busy until the test opens it, so that ordering tests need not sleep.

On a GPU it is a kernel. Loading any module waits for it, so whatever runs beside it must be warm.
"""

import contextlib
import ctypes
import time
from pathlib import Path

import anyio

from baracuda_actor.cpu.twin import twin
from baracuda_protocol import dtypes
from baracuda_protocol.fields import Scalar
from baracuda_protocol.layout import Layout
from baracuda_protocol.request import Request, message
from kernels_cuda.plan import UNKNOWN_FLOPS, planner

HEADER = str(Path(__file__).with_name("latch.cuh"))
TIME_LIMIT = 20.0
OPEN, ENTERED = 0, 1
device_shift = 0
"""From the host's address of a latch to the device's. They may differ for registered memory."""
_MEMORY = []
"""A latch has only an address, and can outlive both its test and its service."""


class _Signal(Request):
    def infer(self):
        return [Layout.dense((), dtypes.named("int32"))]


@message
class Hold(_Signal):
    flags: Scalar
    nanoseconds: Scalar


class Fault(_Signal):
    """A device-side assert, which ends the process's use of CUDA."""


@planner.register
def _plan_hold(request: Hold, builder):
    words = [builder.scalar(name, dtypes.named("int64")).words[0] for name in vars(request)]
    words += [device_shift, builder.results[0].pointer]
    builder.launch([HEADER], "Hold", words, blocks=1, threads=1)
    builder.flops = UNKNOWN_FLOPS


@planner.register
def _plan_fault(request: Fault, builder):
    builder.launch([HEADER], "Fault", [0], blocks=1, threads=1)


@twin.register
def _hold(request: Hold):
    flags = (ctypes.c_int32 * 2).from_address(request.flags)
    flags[ENTERED] = 1
    end = time.monotonic_ns() + request.nanoseconds
    while not flags[OPEN] and time.monotonic_ns() < end:
        time.sleep(0.005)
    return 0


class Latch:
    def __init__(self, actor, flags, seconds):
        self._flags = flags
        self.result = actor.submit(Hold(flags.ctypes.data, int(seconds * 1e9)))

    @property
    def is_entered(self):
        return bool(self._flags[ENTERED])

    async def entered(self):
        """Waits until the actor has reached the latch."""
        while not self.is_entered:
            await anyio.sleep(0.001)

    def open(self):
        self._flags[OPEN] = 1


class Latches:
    """Makes latches for one service. Their memory is pinned first, since pinning can stall."""

    @classmethod
    async def of(cls, gpu):
        self = cls()
        self.memory = await gpu.pinned_empty((64, 2), "int32")
        self.memory[:] = 0
        _MEMORY.append(self.memory)
        self._free = list(self.memory)
        for actor in (gpu.blas, gpu.solver, gpu.fft, gpu.elementwise, gpu.attention):
            await self.hold(actor, seconds=0).result
        return self

    def hold(self, actor, seconds=TIME_LIMIT):
        return Latch(actor, self._free.pop(), seconds)

    @contextlib.contextmanager
    def holding(self, actor):
        """Fails if the latch ran out of time, since then something waited that should not have."""
        latch = self.hold(actor)
        try:
            yield latch
            assert not latch.result.done(), "something waited for the latch"
        finally:
            latch.open()

    def open_all(self):
        self.memory[:, OPEN] = 1
