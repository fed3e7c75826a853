"""Plans `grid_sample` and its gradients."""

import math

from baracuda_protocol import GridSample, dtypes
from baracuda_protocol.vision_sampling import PADDING_MODES, TAPS, GridSampleBackward, Sampling
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, index_type
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, fill
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.pooling import resident_blocks

THREADS = 256
THREADS_TO_FILL_DEVICE = 2**20
MIN_RUN = 8
"""So many channels repay the work of finding a point's taps."""


@planner.register
def _sample(request: GridSample, builder: Builder) -> None:
    _launch(request, builder, "grids::Sample", builder.results[0])


@planner.register
def _backward(request: GridSampleBackward, builder: Builder) -> None:
    outs, grad = dict(zip(request.wrt, builder.results, strict=True)), builder.tensor(request.grad)
    by_input, by_grid, wide = outs.get("input"), outs.get("grid"), dtypes.widened(grad.dtype)
    if by_grid and (request.mode == "nearest" or not grad.layout.size):
        fill(builder, by_grid, 0)
        by_grid = None
    sums = (
        builder.scratch(request.input.shape, wide) if by_input and grad.dtype != wide else by_input
    )
    if sums:
        fill(builder, sums, 0)
    if sums or by_grid:
        task = template("grids::Gradients", bool(sums), bool(by_grid))
        _launch(request, builder, task, grad, sums, by_grid)
    if by_input and sums and sums is not by_input:
        copy_into(builder, by_input, sums)


def _launch(
    request: Sampling,
    builder: Builder,
    task: str,
    values: Buffer,
    sums: Buffer | None = None,
    by_grid: Buffer | None = None,
) -> None:
    image, grid = builder.tensor(request.input), builder.tensor(request.grid)
    count, channels, *lengths = image.layout.shape
    run = MIN_RUN * max(values.layout.size // (THREADS_TO_FILL_DEVICE * MIN_RUN), 1)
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
