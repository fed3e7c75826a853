"""Plans `grid_sample` and its gradients."""

import math

from baracuda_protocol import GridSample, dtypes
from baracuda_protocol.vision_sampling import (
    PADDING_MODES,
    TAPS,
    GridSampleGridBackward,
    GridSampleInputBackward,
    Sampling,
)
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
    image, (out,) = builder.tensor(request.input), builder.results
    _launch(request, builder, "Sample", image, out, _run_of(request))


@planner.register
def _to_input(request: GridSampleInputBackward, builder: Builder) -> None:
    (out,), wide = builder.results, dtypes.widened(request.input.dtype)
    sums = out if out.dtype == wide else builder.scratch(out.layout.shape, wide)
    fill(builder, sums, 0)
    _launch(request, builder, "ToInput", sums, builder.tensor(request.grad), _run_of(request))
    if sums is not out:
        copy_into(builder, out, sums)


@planner.register
def _to_grid(request: GridSampleGridBackward, builder: Builder) -> None:
    image, grad = builder.tensor(request.input), builder.tensor(request.grad)
    if request.mode == "nearest" or not grad.layout.size:
        fill(builder, builder.results[0], 0)
    else:
        _launch(request, builder, "ToGrid", image, grad, image.layout.shape[1])


def _run_of(request: Sampling) -> int:
    """The channels that one thread takes."""
    return MIN_RUN * max(request.sampled().size // (THREADS_TO_FILL_DEVICE * MIN_RUN), 1)


def _launch(
    request: Sampling, builder: Builder, task: str, image: Buffer, values: Buffer, run: int
) -> None:
    grid, (count, channels, *lengths) = builder.tensor(request.grid), image.layout.shape
    sizes = count, ceil_div(channels, run), *grid.layout.shape[1:3]
    words: list[Word] = [math.prod(sizes), min(run, channels), channels, *lengths]
    words += [PADDING_MODES.index(request.padding_mode), int(bool(request.align_corners)), *sizes]
    for one in (image, grid, values):
        words += [one.pointer, *one.layout.strides]
    index = index_type(image.layout, grid.layout, values.layout)
    builder.launch(
        ["grids.cuh"],
        template("grids::Points", f"grids::{task}", grid.dtype, TAPS[request.mode], index),
        [*words, builder.results[0].pointer],
        blocks=ceil_div(math.prod(sizes), THREADS),
        threads=THREADS,
        resident=1 if request.mode == "bicubic" else resident_blocks(grid.dtype, index),
    )
