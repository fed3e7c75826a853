"""Copies of 256 MiB between the host and the device, timed until the data has arrived."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import numpy as np
import torch

import baracuda_actor as ba
from benchmarks.row import Row
from benchmarks.timing import side_by_side

SIZE = 256 * 2**20


async def our_rate(copy: Callable[[], Awaitable[object]]) -> float:
    start = time.perf_counter()
    _result = await copy()  # Kept, so that freeing it is not timed.
    return SIZE / (time.perf_counter() - start) / 1e9


async def peer_rate(copy: Callable[[], object]) -> float:
    start = time.perf_counter()
    _result = copy()
    torch.cuda.synchronize()
    return SIZE / (time.perf_counter() - start) / 1e9


async def rows() -> AsyncIterator[Row]:
    pageable = np.random.default_rng(0).random(SIZE // 4, np.float32)
    theirs = torch.from_numpy(pageable)
    async with ba.Service("cuda") as gpu:
        pinned = await gpu.pinned_empty(pageable.shape)
        pinned[:] = pageable

        async def upload(array: np.ndarray) -> ba.Tensor:
            return await (await gpu.upload(array))

        for array in (pageable, pinned):
            tensor = await upload(array)
            np.testing.assert_array_equal(await tensor.numpy(), pageable)
        cases = [
            ("256 MiB up, from pageable memory", partial(upload, pageable), theirs.cuda, 2),
            (
                "256 MiB up, from pinned memory",
                partial(upload, pinned),
                theirs.pin_memory().cuda,
                None,
            ),
            ("256 MiB down, into a new array", tensor.numpy, theirs.cuda().cpu, None),
        ]
        for name, ours, peer, target in cases:
            figures = await side_by_side(
                partial(our_rate, ours), partial(peer_rate, peer), rounds=7
            )
            yield Row(name, "GB/s", *figures, target, higher_is_better=True)
