"""The ops on boxes, at the sizes of detectors, against torchvision."""

from collections.abc import AsyncIterator
from functools import partial
from time import perf_counter
from typing import Any

import torch
import torchvision

import baracuda_actor as ba
from baracuda_actor import ops
from benchmarks.backwards import both_ways
from benchmarks.case import Case
from benchmarks.cases_index import FLOAT32, below
from benchmarks.contest import randn, turns
from benchmarks.row import Row
from benchmarks.timing import side_by_side, synchronised

PICTURE = (1216, 800)
REPEATS = 20


def boxes(count: int, least: int, most: int) -> torch.Tensor:
    """Inside the picture, with sides between those two."""
    sides = least + (most - least) * torch.rand(count, 2, device="cuda")
    starts = torch.rand_like(sides) * (torch.tensor(PICTURE, device="cuda") - sides)
    return torch.cat([starts, starts + sides], 1).round()


def regions(
    op: str, channels: int, stride: int, count: int, bins: int, *options: Any
) -> list[Case]:
    """Of two images of features, each pixel of which covers `stride` of the picture."""
    shape = (2, channels, PICTURE[1] // stride, PICTURE[0] // stride)

    def inputs(dtype: torch.dtype) -> list[torch.Tensor]:
        images, corners = below(2, count, 1).sort(0).values, boxes(count, 4 * stride, 28 * stride)
        return [randn(*shape, dtype=dtype), torch.cat([images, corners], 1)]

    what = f"{count} boxes of {' x '.join(map(str, shape))} to {bins} x {bins}"
    functions = getattr(ops, op), getattr(torchvision.ops, op)
    return both_ways(
        what, *functions, inputs, bins, 1 / stride, *options, dtypes=FLOAT32, checked=lambda x: x
    )


CASES = [
    *regions("roi_align", 256, 4, 1024, 7, 2),
    *regions("roi_align", 1024, 16, 512, 14, -1, True),
    *regions("roi_pool", 512, 16, 2048, 7),
]


async def suppression(gpu: ba.Service, count: int) -> Row:
    """Each call is awaited, since torchvision too waits for the size of its result."""
    mine, theirs = await turns(gpu, [boxes(count, 32, 256), randn(count)])

    def peer() -> torch.Tensor:
        return torchvision.ops.nms(*next(theirs), 0.5)

    async def time_ours() -> float:
        start = perf_counter()
        for _ in range(REPEATS):
            await ops.nms(*next(mine), 0.5)
        return (perf_counter() - start) / REPEATS * 1e6

    if not torch.equal(torch.from_dlpack(await ops.nms(*next(mine), 0.5)), peer()):
        raise AssertionError("`nms` keeps other boxes than torchvision does")
    times = await side_by_side(time_ours, partial(synchronised, peer, REPEATS), 6)
    return Row(f"`nms`, {count} boxes, float32", "us", *times, 0.9)


async def awaited_rows(gpu: ba.Service) -> AsyncIterator[Row]:
    """Those that a `Case` cannot time, since it waits only for the last call."""
    for count in (1000, 20_000):
        yield await suppression(gpu, count)
