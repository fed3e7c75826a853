"""Pipelines apart from any model: fusion, the cost of a call and of tracing, and `map`."""

import gc
import itertools
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_actor.pipelines.passes import optimise
from baracuda_actor.pipelines.schedule import schedule
from baracuda_actor.pipelines.tracer import Tracer
from baracuda_actor.pipelines.trees import flatten
from baracuda_protocol import Layout
from benchmarks.row import Row
from benchmarks.timing import check, queued, side_by_side, synchronised, twin_of

WIDE = (32768, 8192)
ITEM = (4096, 4096)
"""64 MiB of float32."""
ITEMS = 100


def ten_ops(x: Any, of: Any) -> Any:
    """`of` is `ops` or `torch`."""
    return abs(of.tanh(of.relu(x * 1.5 + 0.25) * x - 0.5) * 2 + x) - 1


async def chain(gpu: ba.Service, dtype: torch.dtype) -> Row:
    theirs = torch.randn(WIDE, dtype=dtype, device="cuda")
    mine, fused = await twin_of(gpu, theirs), gpu.pipeline(partial(ten_ops, of=ops))
    await check(fused(mine), ten_ops(theirs, torch))
    assert "10 ops traced, 1 steps run" in fused.explain()
    copy = partial(torch.empty_like(theirs).copy_, theirs)
    times = await side_by_side(
        partial(queued, gpu, partial(fused, mine)), partial(synchronised, copy), rounds=6
    )
    ours, peer = (2 * theirs.nbytes / us / 1e3 for us in times)
    name = f"ten elementwise ops as one kernel, {mine.dtype}, against a copy"
    return Row(name, "GB/s", ours, peer, 0.85, higher_is_better=True)


async def call_cost(gpu: ba.Service, nodes: int) -> Row:
    """Each node is a kernel with a weight of its own."""
    rng = np.random.default_rng(0)
    x, *weights = [await gpu.upload(rng.random(64, np.float32)) for _ in range(nodes + 1)]

    def norms(x: ba.Tensor) -> ba.Tensor:
        for weight in weights:
            x = ops.rms_norm(x, 64, weight)
        return x

    step, times = gpu.pipeline(norms), []
    np.testing.assert_allclose(await step(x).numpy(), await norms(x).numpy(), rtol=1e-6)
    for _ in range(10):
        start = time.perf_counter()
        for _ in range(50):
            step(x)
        times.append((time.perf_counter() - start) / 50 * 1e6)
        await gpu.synchronize()
    name = f"the caller's time for a replay of {nodes:,} kernels"
    return Row(name, "us", statistics.median(times), target=20)


def compile_time(nodes: int) -> float:
    def function(x: ba.Tensor) -> ba.Tensor:
        for _ in range(nodes // 5):
            x = ops.softmax(ops.relu(x @ x.T + x[0]) * 0.5, -1)
        return x

    start, layout = time.perf_counter(), Layout.dense((64, 64), np.dtype("float32"))
    graph = Tracer().trace(function, flatten(((layout.size,), {}), []), [layout]).graph
    schedule(optimise(graph))
    assert len(graph.nodes) == nodes
    return time.perf_counter() - start


async def rate(once: Callable[[], Awaitable[object]]) -> float:
    start = time.perf_counter()
    for _ in range(ITEMS // 4):
        await once()
    return ITEMS // 4 / (time.perf_counter() - start)


async def streaming(gpu: ba.Service, what: str, function: Callable[[Any], Any]) -> Row:
    hosts = [await gpu.pinned_empty(ITEM) for _ in range(4)]
    for seed, host in enumerate(hosts):
        np.random.default_rng(seed).random(ITEM, np.float32, out=host)
    step, x = gpu.pipeline(function), await gpu.upload(hosts[0])
    y = await step(x)
    np.testing.assert_array_equal(await anext(step.map(hosts[:1])), out := await y.numpy())

    async def mapped() -> float:
        start = time.perf_counter()
        async for _ in step.map(itertools.islice(itertools.cycle(hosts), ITEMS)):
            pass
        return ITEMS / (time.perf_counter() - start)

    async def slowest_stage() -> float:
        stages = (partial(gpu.upload, hosts[0]), partial(step, x), partial(y.numpy, out))
        return min([await rate(stage) for stage in stages])

    name = f"`map` of 64 MiB pinned items to {what}, against its slowest stage"
    figures = await side_by_side(mapped, slowest_stage, rounds=3)
    return Row(name, "items/s", *figures, 0.85, higher_is_better=True)


async def rows() -> AsyncIterator[Row]:
    async with ba.Service("cuda") as gpu:
        for dtype in (torch.float32, torch.bfloat16):
            yield await chain(gpu, dtype)
        for nodes in (10, 1000):
            yield await call_cost(gpu, nodes)
        yield await streaming(gpu, "their rows' sums", lambda x: ops.sum(x * x, 1))
        yield await streaming(gpu, "results as large", lambda x: ops.softmax(x, 1))
    gc.freeze()  # Or else each full collection would go through all of PyTorch's objects.
    growth = statistics.median(compile_time(10_000) / compile_time(1000) for _ in range(3))
    yield Row("tracing and passes, 10,000 nodes over 1,000", "times", growth, target=15)
