"""A client of worker processes: what a request costs, and what becomes of it when they die."""

import asyncio
import itertools
import logging
import os
import signal
import statistics
import time
from collections.abc import AsyncIterator
from pathlib import Path

import numpy as np

import baracuda_actor as ba
from baracuda_actor import ops
from benchmarks.row import Row
from tests.latch import Fault

KILLS, WORKERS, CLIENTS = 20, 6, 32
BURST = 1000
HUNG = 30.0
"""A call that takes this many seconds counts as hung."""


async def setup(gpu: ba.Service) -> None:
    """Importing this module gives a worker the `Fault` message."""


async def round_trip(x: ba.Tensor) -> float:
    times = []
    for _ in range(3000):
        start = time.perf_counter()
        await (x + x)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


async def rate(gpu: ba.Session, x: ba.Tensor) -> float:
    start = time.perf_counter()
    for _ in range(20):
        await gpu.wait_for_room(BURST)
        for _ in range(BURST):
            x + x
    await gpu.synchronize()
    return 20 * BURST / (time.perf_counter() - start)


async def upload_rate(gpu: ba.Session, host: np.ndarray) -> float:
    start = time.perf_counter()
    await (await gpu.upload(host))
    return host.nbytes / (time.perf_counter() - start) / 1e9


async def speeds(gpu: ba.Session) -> list[Row]:
    host = np.random.default_rng(0).random(2**26, np.float32)
    np.testing.assert_array_equal(await (await gpu.upload(host)).numpy(), host)
    x = await gpu.upload(host[:1024])
    np.testing.assert_array_equal(await (x + x).numpy(), 2 * host[:1024])
    trips = statistics.median([await round_trip(x) for _ in range(3)])
    rates = statistics.median([await rate(gpu, x) for _ in range(3)])
    uploads = statistics.median([await upload_rate(gpu, host) for _ in range(5)])
    return [
        Row("one awaited `add`, through a session", "us", trips, target=150),
        Row(
            "the same, from one client that does not wait", "requests/s", rates, None, 30_000, True
        ),
        Row("256 MiB up, through a session", "GB/s", uploads, None, 4, True),
    ]


async def recovery(pool: ba.Pool, how: str) -> list[Row]:
    """The pool has one worker, so the next request is served by its replacement."""
    async with pool.session() as gpu:
        x, (worker,) = await gpu.ones(4), (await pool.status()).workers
        start = time.perf_counter()
        gpu.submit(Fault()) if how == "faulted" else os.kill(worker.pid, signal.SIGKILL)
        try:
            while True:
                await (x + x)
        except ba.WorkerLostError:
            told = time.perf_counter() - start
        assert await ops.sum(gpu.ones(4)).item() == 4
        served = time.perf_counter() - start
    return [
        Row(f"a {how} worker: until its caller knows", "s", told, target=1),
        Row("the same: until its replacement has answered", "s", served, target=5),
    ]


class Load:
    """Clients that check every result, through a deployment and through sessions of their own."""

    def __init__(self, pool: ba.Pool, table: np.ndarray) -> None:
        self._pool, self._table = pool, table
        self.calls = self.bad = self.lost = 0
        self.is_over = False

    async def client(self, number: int) -> None:
        async with self._pool.session() as gpu:
            for row in itertools.takewhile(lambda _: not self.is_over, itertools.count(number)):
                row %= len(self._table)
                try:
                    async with asyncio.timeout(HUNG):
                        doubled = await self._doubled(gpu, row, by_name=number % 2 == 1)
                    self.bad += not np.array_equal(doubled, 2 * self._table[row])
                except ba.WorkerLostError:
                    self.lost += number % 2  # A session's own tensors are never retried.
                except TimeoutError:
                    self.bad += 1
                self.calls += 1

    async def _doubled(self, gpu: ba.Session, row: int, *, by_name: bool) -> np.ndarray:
        if by_name:
            return await self._pool.deployed("doubled")(row)
        return await (await gpu.upload(self._table[row]) * 2).numpy()


def held() -> set[str]:
    """This process's children and descriptors, and the machine's named segments."""
    children = [path.read_text().split() for path in Path("/proc/self/task").glob("*/children")]
    segments = [*Path("/dev/shm").iterdir(), *Path("/proc/self/fd").iterdir()]
    return {*itertools.chain(*children), *map(str, segments)}


async def kills(device: str) -> list[Row]:
    table, before = np.random.default_rng(0).random((97, 2**16), np.float32), held()
    limits, pids = ba.PoolSettings(max_restarts=KILLS), set[int]()
    async with ba.Pool(device, WORKERS, pool_settings=limits) as pool:
        async with pool.session() as gpu:
            weight = await gpu.upload(table)
            doubled = gpu.batched(lambda rows: ops.embedding(rows, weight) * 2, max_batch_size=4)
            await pool.deploy("doubled", doubled, 0)
        load = Load(pool, table)
        clients = asyncio.gather(*map(load.client, range(CLIENTS)))
        while len(pids) < KILLS:
            await asyncio.sleep(0.3)
            ready = [x.pid for x in (await pool.status()).workers if x.pid and x.pid not in pids]
            if len(ready) > 1:
                pids.add(victim := min(ready))
                os.kill(victim, signal.SIGKILL)
        load.is_over = True
        await clients
    left = len(held() - before) + sum(Path(f"/proc/{pid}").exists() for pid in pids)
    name = f"{KILLS} kills under {load.calls:,} calls: wrong or hung"
    return [
        Row(name, "calls", load.bad, target=0),
        Row("the same: deployed calls that lost a worker at each retry", "calls", load.lost),
        Row("the same: processes, descriptors and segments left", "", left, target=0),
    ]


async def rows() -> AsyncIterator[Row]:
    logging.getLogger("baracuda_actor").setLevel(logging.ERROR)
    async with ba.Pool("cuda", setup="benchmarks.pool:setup") as pool:
        async with pool.session() as gpu:
            for row in await speeds(gpu):
                yield row
        for how in ("killed", "faulted"):
            for row in await recovery(pool, how):
                yield row
    for row in await kills("cuda"):
        yield row
