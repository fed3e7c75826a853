"""Plans `grid_sample` and its gradients."""

import math
from typing import NamedTuple

from baracuda_protocol import GridSample, dtypes
from baracuda_protocol.vision_sampling import PADDING_MODES, TAPS, GridSampleBackward, Sampling
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, index_type
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, fill
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.pooling import resident_blocks

THREADS = 256
WANTED_THREADS = 2**20
"""A thread takes more channels only while the launch keeps about so many."""
MIN_RUN = 8
"""So many channels repay the work of finding a point's taps."""
CACHED_BYTES = 20 * 2**20
MAX_CHUNKS = 32
"""Images take turns, so that their sums stay in L2 from their zeros to their rounding."""


class _Batch(NamedTuple):
    """Some images, with their grids and their results or the gradients of those."""

    image: Buffer
    grid: Buffer
    values: Buffer


@planner.register
def _sample(request: GridSample, builder: Builder) -> None:
    batch = _Batch(builder.tensor(request.input), builder.tensor(request.grid), builder.results[0])
    _launch(request, builder, "grids::Sample", batch)


@planner.register
def _backward(request: GridSampleBackward, builder: Builder) -> None:
    batch = _Batch(*map(builder.tensor, (request.input, request.grid, request.grad)))
    outs = dict(zip(request.wrt, builder.results, strict=True))
    by_input, by_grid = outs.get("input"), outs.get("grid")
    if by_grid and (request.mode == "nearest" or not request.grad.layout.size):
        fill(builder, by_grid, 0)
        by_grid = None
    if by_input and by_input.layout.size:
        _spread(request, builder, batch, by_input, by_grid)
    elif by_grid:
        _launch(request, builder, template("grids::Gradients", False, True), batch, None, by_grid)


def _spread(
    request: Sampling, builder: Builder, batch: _Batch, by_input: Buffer, by_grid: Buffer | None
) -> None:
    """With a grid's gradient a thread takes all channels, so a turn would have too few threads."""
    (count, *shape), wide = by_input.layout.shape, dtypes.widened(by_input.dtype)
    step = min(CACHED_BYTES // (math.prod(shape) * wide.itemsize), count)
    step = count if by_grid or count > step * MAX_CHUNKS else step
    room = None if by_input.dtype == wide else builder.scratch((step, *shape), wide)
    task = template("grids::Gradients", True, bool(by_grid))
    for start in range(0, count, step):
        taken = min(step, count - start)
        out, *some = (x.view(x.layout.narrow(0, start, taken)) for x in (by_input, *batch))
        sums = room.view(room.layout.narrow(0, 0, taken)) if room else out
        fill(builder, sums, 0)
        _launch(request, builder, task, _Batch(*some), sums, by_grid)
        if room:
            copy_into(builder, out, sums)


def _launch(
    request: Sampling,
    builder: Builder,
    task: str,
    batch: _Batch,
    sums: Buffer | None = None,
    by_grid: Buffer | None = None,
) -> None:
    image, grid, values = batch
    count, channels, *lengths = image.layout.shape
    run = MIN_RUN * max(values.layout.size // (WANTED_THREADS * MIN_RUN), 1)
    sizes = count, 1 if by_grid else ceil_div(channels, run), *grid.layout.shape[1:3]
    words: list[Word] = [math.prod(sizes), channels if by_grid else min(run, channels), channels]
    words += [*lengths, PADDING_MODES.index(request.padding_mode), int(bool(request.align_corners))]
    words += sizes
    for one in (image, grid, values, sums or image):
        words += one.strided()
    index = index_type(image.layout, grid.layout, values.layout)
    builder.launch(
        ["grids.cuh"],
        template("grids::Points", task, grid.dtype, TAPS[request.mode], index),
        [*words, by_grid.pointer if by_grid else 0],
        blocks=ceil_div(math.prod(sizes), THREADS),
        threads=THREADS,
        resident=1 if request.mode == "bicubic" else resident_blocks(grid.dtype, index),
    )
