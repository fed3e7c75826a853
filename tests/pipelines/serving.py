"""What the tests of `map` and of batched functions share."""

import gc

import anyio
import numpy as np
import pytest

from baracuda_actor import ops
from tests.latch import ENTERED, OPEN, TIME_LIMIT, Hold, Latches
from tests.waiting import until

on_every_loop = pytest.mark.parametrize(
    "loop",
    [("asyncio", {}), ("asyncio", {"use_uvloop": True}), ("trio", {})],
    ids=["asyncio", "uvloop", "trio"],
)
TABLE = np.arange(20, dtype=np.float32).reshape(10, 2)


def run_on(loop, main):
    anyio.run(main, backend=loop[0], backend_options=loop[1])


def row(value, length=3):
    return np.full(length, value, np.float32)


async def lookup(gpu):
    """A function that fails on an index of 10 or more."""
    table = await gpu.upload(TABLE)
    return lambda ids: ops.embedding(ids, table)


def task_count():
    return len(anyio.get_running_tasks())


def assert_nothing_logged(caplog):
    gc.collect()
    assert caplog.messages == []


class Gate:
    """A latch inside a pipeline. It starts open, so that the pipeline can be warmed."""

    @classmethod
    async def of(cls, gpu):
        self = cls()
        self._gpu, self._flags = gpu, (await Latches.of(gpu)).memory[-1]
        self.open()
        return self

    def __call__(self, x):
        held = self._gpu.submit(Hold(self._flags.ctypes.data, int(TIME_LIMIT * 1e9)))
        return ops.where(held == held, x, x)

    def open(self):
        self._flags[OPEN] = 1

    def __enter__(self):
        self._flags[:] = 0

    def __exit__(self, *_):
        self.open()

    async def entered(self):
        await until(lambda: self._flags[ENTERED])
