import contextlib

import anyio
import numpy as np

from baracuda_actor.pipelines.tracer import Tracer
from baracuda_actor.pipelines.trees import flatten
from baracuda_protocol.dtypes import named
from baracuda_protocol.layout import Layout
from tests.latch import ENTERED, OPEN, TIME_LIMIT, Hold


def spec(*shape, dtype="float32"):
    return Layout.dense(shape, named(dtype))


def traced(function, *examples):
    """The graph of a function of these layouts and number types. It needs no service."""
    structure = flatten((tuple(range(len(examples))), {}), [])
    return Tracer().trace(function, structure, examples).graph


def commands(gpu, actor="pipelines"):
    counts = gpu.statistics().actors[actor]
    return counts.completed + counts.depth


async def listed(*tensors):
    lists = [(await tensor.numpy()).tolist() for tensor in tensors]
    return lists[0] if len(lists) == 1 else lists


async def floats(gpu, values):
    return await gpu.upload(np.array(values, np.float32))


class Gate:
    """A latch inside a pipeline. It stands open, so that a first call can warm the pipeline."""

    def __init__(self, gpu, latches, index=0):
        self._gpu = gpu
        self._flags = latches.memory[index]
        self._flags[OPEN] = 1

    def zero(self):
        """An integer 0, which is there once the gate has been passed."""
        return self._gpu.submit(Hold(self._flags.ctypes.data, int(TIME_LIMIT * 1e9))) * 0

    @contextlib.contextmanager
    def shut(self):
        self._flags[:] = 0
        try:
            yield
        finally:
            self._flags[OPEN] = 1

    async def entered(self):
        with anyio.fail_after(TIME_LIMIT / 2):
            while not self._flags[ENTERED]:
                await anyio.sleep(0.001)
