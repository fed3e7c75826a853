"""MiniLM in float16, as a pipeline and as a batched service, against the same in PyTorch."""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import baracuda_actor as ba
from benchmarks.embeddings import MODEL, ROOT
from benchmarks.minilm_peer import BUCKETS, Batcher, Encoder, graphed
from benchmarks.row import Row
from benchmarks.timing import check, queued, side_by_side, synchronised

CLIENTS = 128
SECONDS = 1.5

Item = tuple[Any, Any]


def sentences(lengths: Sequence[int]) -> list[Item]:
    rng = np.random.default_rng(0)
    return [(rng.integers(1000, 30_000, n, np.int32), np.ones(n, bool)) for n in lengths]


async def one_at_a_time(call: Callable[[], Awaitable[object]]) -> float:
    start = time.perf_counter()
    for _ in range(200):
        await call()
    return (time.perf_counter() - start) / 200 * 1e6


async def compiled(gpu: ba.Service, model: Any, peer: Encoder, shape: tuple[int, int]) -> list[Row]:
    arrays = [np.stack(column) for column in zip(*sentences([shape[1]] * shape[0]), strict=True)]
    mine = [await gpu.upload(array) for array in arrays]
    theirs = [torch.from_numpy(array).cuda() for array in arrays]
    peer(*theirs)  # PyTorch starts its libraries before the clock does.
    step, start = gpu.pipeline(model), time.perf_counter()
    result = await step(*mine)
    middle = time.perf_counter()
    replay, expected = graphed(torch.compile(peer, dynamic=False), *theirs)
    seconds = middle - start, time.perf_counter() - middle
    await check(result, expected, 1e-2)

    async def replay_and_wait() -> None:
        replay()
        torch.cuda.synchronize()

    ours, name = partial(step, *mine), f"MiniLM, {shape[0]} x {shape[1]} tokens"
    back_to_back = partial(queued, gpu, ours), partial(synchronised, replay)
    awaited = partial(one_at_a_time, ours), partial(one_at_a_time, replay_and_wait)
    return [
        Row(f"{name}, against a compiled graph", "us", *await side_by_side(*back_to_back, 6), 1),
        Row("the same, each awaited, against blocking", "us", *await side_by_side(*awaited, 4)),
        Row("the same, its first call", "s", *seconds, 3),
    ]


async def load(serve: Callable[..., Awaitable[Any]], items: list[Item]) -> tuple[float, float]:
    """The requests a second of clients that each wait for their answer, and the p99 in ms."""
    delays: list[float] = []

    async def client(turn: int) -> None:
        while (sent := time.perf_counter()) < start + SECONDS:
            await serve(*items[(turn := turn + CLIENTS + 1) % len(items)])
            delays.append(time.perf_counter() - sent)

    start = time.perf_counter()
    await asyncio.gather(*map(client, range(CLIENTS)))
    return len(delays) / (time.perf_counter() - start), float(np.percentile(delays, 99)) * 1e3


async def served(gpu: ba.Service, model: Any, peer: Encoder) -> list[Row]:
    ours, batcher = gpu.batched(model, pad_to=BUCKETS), Batcher(peer, CLIENTS)
    equal = sentences([32] * 1024)
    mixed = sentences(np.random.default_rng(0).integers(5, 129, 1024).tolist())
    await ours.warmup(*equal[0])
    for item in mixed[:8]:
        np.testing.assert_allclose(await ours(*item), await batcher(*item), atol=5e-3)

    async def in_thread(*item: Any) -> Any:
        return await asyncio.to_thread(peer.embed, [item])

    async def best(serve: Callable[..., Awaitable[Any]], items: list[Item]) -> tuple[float, float]:
        return max([await load(serve, items) for _ in range(2)])

    mine, threads, batched = [await best(serve, equal) for serve in (ours, in_thread, batcher)]
    mine_mixed, batched_mixed = [await best(serve, mixed) for serve in (ours, batcher)]
    rate = partial(Row, unit="requests/s", higher_is_better=True)
    name = f"MiniLM, {CLIENTS} clients, 32 tokens each, against `to_thread`"
    return [
        rate(name, ours=mine[0], peer=threads[0], target=100),
        rate("the same, against an asyncio batcher", ours=mine[0], peer=batched[0], target=1),
        Row("the same, p99", "ms", mine[1], batched[1]),
        rate("the same, 5 to 128 tokens", ours=mine_mixed[0], peer=batched_mixed[0]),
        Row("the same, p99", "ms", mine_mixed[1], batched_mixed[1]),
    ]


async def rows() -> AsyncIterator[Row]:
    sys.path.insert(0, str(ROOT / "examples"))
    from embeddings import Embedder

    with tempfile.TemporaryDirectory() as cold:
        os.environ |= {"TORCHINDUCTOR_CACHE_DIR": cold, "TRITON_CACHE_DIR": cold}
        async with ba.Service("cuda", ba.Settings(cache_dir=Path(cold, "ours"))) as gpu:
            model = (await Embedder.load(gpu, MODEL, "float16")).model
            weights = {
                name: torch.from_dlpack(await x).clone() for name, x in model.weights.items()
            }
            peer = Encoder(weights, model.layers, model.heads, model.eps)
            for shape in [(1, 32), (64, 128)]:
                for row in await compiled(gpu, model, peer, shape):
                    yield row
            for row in await served(gpu, model, peer):
                yield row
