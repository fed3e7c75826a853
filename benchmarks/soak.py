"""Many clients make mixed requests while some are cancelled, expire, are bad, or find no memory."""

import asyncio
import gc
import os
import random
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_protocol import Add, Zeros
from benchmarks.row import Row

MIB = 2**20
SIDE = 8
SETTINGS = ba.Settings(memory_limit=64 * MIB, mailbox_size=1024)
ACTORS = ("blas", "solver", "fft", "elementwise", "attention")
MISHAPS = {
    "bad shape": ba.InvalidRequestError,
    "bad index": ba.IndexOutOfRangeError,
    "singular": ba.LinAlgError,
    "too large": ba.OutOfMemoryError,
}


class Levels(NamedTuple):
    """What must not grow. Memory is in MiB."""

    tensors: float
    device: float
    resident: float
    threads: int
    descriptors: int


class Soak:
    def __init__(self, gpu: ba.Service, seed: int) -> None:
        self.gpu = gpu
        self.random = random.Random(seed)
        self.outcomes = Counter[str]()
        self.base = np.random.default_rng(seed).integers(-9, 9, (SIDE, SIDE)).astype(np.float32)

    async def run(self, requests: int, clients: int) -> list[Levels]:
        """Gives the levels at rest after each tenth of the requests."""
        self.x = await self.gpu.upload(self.base)
        self.twice = self.gpu.eye(SIDE) * 2
        self.zeros = self.gpu.zeros(SIDE, SIDE)
        levels = []
        for tenth in range(1, 11):
            self.enough = False
            running = asyncio.gather(*(self.client() for _ in range(clients)))
            while self.requests() < requests * tenth // 10 and not running.done():
                await asyncio.sleep(0.01)
            self.enough = True
            await asyncio.wait_for(running, 60)  # A future that never settles ends the soak here.
            levels.append(await self.levels())
        return levels

    def requests(self) -> int:
        """Those that the five actors have settled. Transfers come on top."""
        actors = self.gpu.statistics().actors
        return sum(actors[name].completed for name in ACTORS)

    async def client(self) -> None:
        while not self.enough:
            mishap = self.random.choice([*MISHAPS]) if self.random.random() < 0.04 else None
            limit, way = self.random.expovariate(100), self.random.random()
            try:
                if way < 0.1:
                    outcome = await asyncio.wait_for(self.attempt(mishap), limit)
                else:
                    with self.gpu.deadline(limit if way < 0.2 else None):
                        outcome = await self.attempt(mishap)
            except ba.DeadlineError:
                outcome = "expired" if 0.1 <= way < 0.2 else "wrong"
            except TimeoutError:
                outcome = "cancelled"
            self.outcomes[outcome] += 1

    async def attempt(self, mishap: str | None) -> str:
        """A chain of ops on a value that is this call's own, checked against NumPy."""
        number = float(self.random.randrange(1000))
        actor = getattr(self.gpu, self.random.choice(ACTORS))
        try:
            x, expected = await actor.send(Add(self.x, number)), self.base + number
            x = await self.spoil(x, mishap)
            for _ in range(self.random.randint(1, 4)):
                await self.gpu.wait_for_room(2)
                x, expected = self.step(x, expected)
            result = await x.numpy()
        except tuple(MISHAPS.values()) as error:
            return mishap if mishap and isinstance(error, MISHAPS[mishap]) else "wrong"
        return "right" if not mishap and np.abs(result - expected).max() < 0.1 else "wrong"

    async def spoil(self, x: ba.Tensor, mishap: str | None) -> ba.Tensor:
        if mishap is None:
            return x
        if mishap == "too large":  # One of these would fit the limit, but not both.
            first = await self.gpu.send(Zeros((10 * MIB,)))
            second = await self.gpu.send(Zeros((10 * MIB,)))
            await self.gpu.wait_for_room(2)
            return x + (first[0] + second[0])
        rows = await self.gpu.upload([SIDE] * SIDE)
        await self.gpu.wait_for_room(1)
        if mishap == "bad index":
            return ops.embedding(rows, x)
        return ops.solve(self.zeros, x) if mishap == "singular" else x @ x[:3]

    def step(self, x: ba.Tensor, expected: np.ndarray) -> tuple[ba.Tensor, np.ndarray]:
        match self.random.randrange(6):
            case 0:
                return x @ self.twice, expected * 2
            case 1:
                return ops.solve(self.twice, x), expected / 2
            case 2:
                return ops.irfft(ops.rfft(x)), expected
            case 3:
                attended = ops.scaled_dot_product_attention(self.zeros, self.zeros, x)
                return attended, np.tile(expected.mean(0), (SIDE, 1))
            case 4:
                x[0] = -1.0
                return x, np.concatenate([np.full((1, SIDE), -1.0), expected[1:]])
        return x.T - self.x, expected.T - self.base

    async def levels(self) -> Levels:
        await self.gpu.synchronize()
        gc.collect()
        await asyncio.sleep(0.1)  # The lanes free what was dropped a moment later.
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return Levels(
            tensors=self.gpu.statistics().memory_used / MIB,
            device=await asyncio.to_thread(device_memory, self.gpu) / MIB,
            resident=pages * os.sysconf("SC_PAGE_SIZE") / MIB,
            threads=len(list(Path("/proc/self/task").iterdir())),
            descriptors=len(list(Path("/proc/self/fd").iterdir())),
        )


def device_memory(gpu: ba.Service) -> int:
    """What the driver says is in use by anything, once the pool has returned what is free."""
    if gpu.device == "cpu":
        return 0
    from cuda.bindings import driver

    backend = gpu._running().lanes.backend
    backend.enter_thread()
    backend.wait_idle()
    driver.cuMemPoolTrimTo(backend.pool, 0)
    _, free, total = driver.cuMemGetInfo()
    return total - free


async def rows() -> AsyncIterator[Row]:
    ba.failure.logger.disabled = True  # Clients that give up leave failures unawaited, by design.
    async with ba.Service("cuda", SETTINGS) as gpu:
        soak = Soak(gpu, seed=0)
        first, *_, last = await soak.run(requests=1_000_000, clients=256)
        print(dict(soak.outcomes), first, last, sep="\n")
        unsettled = sum(actor.depth for actor in gpu.statistics().actors.values())
        name = f"soak of {soak.requests():,} requests"
    yield Row(
        f"{name}: wrong or unsettled", "results", soak.outcomes["wrong"] + unsettled, target=0
    )
    growth = Levels(*(after - before for before, after in zip(first, last, strict=True)))
    yield Row("growth after its first tenth: tensors", "MiB", growth.tensors, target=0)
    yield Row("the same: device memory", "MiB", growth.device, target=0)
    yield Row(
        "the same: resident memory", "% of it", 100 * growth.resident / first.resident, target=1
    )
    yield Row(
        "the same: threads and descriptors", "", growth.threads + growth.descriptors, target=0
    )
