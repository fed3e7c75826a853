"""The round trip of `a + a` on 1,024 float32 values, to a pool's worker and to a Ray actor."""

import asyncio
import sys
from collections.abc import AsyncIterator
from functools import partial

import numpy as np

import baracuda_actor as ba
from benchmarks import confinement
from benchmarks.requests import latency
from benchmarks.row import Row
from benchmarks.timing import side_by_side


class Adder:
    """Like a session, it keeps the sum where it is, and only says when that is ready."""

    def __init__(self, a: np.ndarray) -> None:
        self._a = self._sum = a.copy()

    def add(self) -> None:
        self._sum = self._a + self._a

    def latest(self) -> np.ndarray:
        return self._sum


async def compare(adders: type) -> tuple[float, float]:
    host = np.random.default_rng(0).random(1024, np.float32)
    adder = adders.remote(host)
    async with ba.Pool("cpu") as pool, pool.session() as gpu:
        a = await gpu.upload(host)
        await adder.add.remote()
        np.testing.assert_array_equal(await adder.latest.remote(), 2 * host)
        np.testing.assert_array_equal(await (a + a).numpy(), 2 * host)
        ours, peer = partial(latency, lambda: a + a), partial(latency, adder.add.remote)
        return await side_by_side(ours, peer, rounds=9)


def measure() -> tuple[float, float]:
    confinement.check()
    import ray

    ray.init("local", num_cpus=1, num_gpus=0, object_store_memory=2**27, include_dashboard=False)
    try:
        return asyncio.run(compare(ray.remote(Adder)))
    finally:
        ray.shutdown()


async def rows() -> AsyncIterator[Row]:
    if obstacle := confinement.obstacle():
        print(f"Skipping ray_calls. {obstacle}", file=sys.stderr)
        return
    figures = confinement.run(measure, seconds=300)
    yield Row("one awaited `add` in a CPU worker, against a Ray actor", "us", *figures, target=3)
