"""The cost of one small request: `a + b` on 1,024 float32 values."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import torch

import baracuda_actor as ba
from benchmarks.row import Row
from benchmarks.timing import check, side_by_side, twin_of

CLIENTS = 256
BURST = 500
"""Short enough that PyTorch's launches never wait for room on the stream."""

Request = Callable[[], Awaitable[object]]


async def latency(request: Request) -> float:
    times = []
    for _ in range(1000):
        start = time.perf_counter()
        await request()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


async def rate(request: Request) -> float:
    async def client() -> int:
        count = 0
        while time.perf_counter() < start + 0.3:
            await request()
            count += 1
        return count

    start = time.perf_counter()
    counts = await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return sum(counts) / (time.perf_counter() - start)


async def rows() -> AsyncIterator[Row]:
    a, b = torch.randn(2, 1024, device="cuda")
    stream = torch.cuda.current_stream()

    def add_and_wait() -> torch.Tensor:
        total = a + b
        stream.synchronize()
        return total

    async def blocking() -> torch.Tensor:
        return add_and_wait()

    async with ba.Service("cuda") as gpu:
        x, y = await twin_of(gpu, a), await twin_of(gpu, b)
        await check(x + y, a + b)
        requests: list[Request] = [lambda: x + y, lambda: asyncio.to_thread(add_and_wait)]

        figures = await side_by_side(*(partial(latency, r) for r in requests), rounds=5)
        yield Row("one awaited `add`, against `to_thread`", "us", *figures, target=3)
        figures = await side_by_side(*(partial(latency, r) for r in (requests[0], blocking)), 5)
        yield Row("the same, against blocking the loop with `synchronize`", "us", *figures)
        figures = await side_by_side(*(partial(rate, r) for r in requests), rounds=3)
        yield Row(f"from {CLIENTS} clients, against `to_thread`", "requests/s", *figures, 15, True)

        async def our_cost() -> float:
            """Includes what the loop's thread spends later, in settling the requests."""
            start = time.thread_time()
            for _ in range(BURST):
                x + y
            await gpu.synchronize()
            return (time.thread_time() - start) / BURST * 1e6

        async def peer_cost() -> float:
            start = time.thread_time()
            for _ in range(BURST):
                a + b
            spent = time.thread_time() - start
            stream.synchronize()
            return spent / BURST * 1e6

        figures = await side_by_side(our_cost, peer_cost, rounds=41)
        yield Row("the caller's time for an `add` that is not awaited", "us", *figures, target=1)
