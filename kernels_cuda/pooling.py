"""Plans the pooling skeleton, in which each result folds a window of one plane."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import Layout, Shape
from kernels_cuda.calls import Word
from kernels_cuda.geometry import (
    THREADS_TO_FILL_DEVICE,
    WARP,
    ceil_div,
    index_type,
    power_of_two_above,
)
from kernels_cuda.kernel import template
from kernels_cuda.map import reshaped
from kernels_cuda.plan import Buffer, Builder

HEADERS = ("pooling/axes.cuh", "pooling/actions.cuh")
THREADS = 256
DEPTHS = (4, 8)
"""The planes that a thread takes, if there are few and if there are many."""
ROW_TAPS = 4
"""With more of a row's taps for each thread, a warp's load would touch too many lines."""
MIN_TAPS = 16
"""A thread folds at least this many before its window is worth sharing further."""
STRETCH_BYTES = 2**14
"""What a block of `pool_at_peaks` fills, in shared memory."""


class Part(NamedTuple):
    """An axis or an action: its C++ type, and its words."""

    struct: str
    words: Sequence[Word]
    taps: int = 1
    """About how many neighbouring elements an axis names, which threads could share."""
    reach: int = 0
    """The largest number in its own arithmetic."""


def part(name: str, *arguments: str | int | DType) -> str:
    return "pooling::" + (template(name, *arguments) if arguments else name)


def divisor(value: int) -> list[int]:
    """The words of a `Divisor`."""
    shift = (value - 1).bit_length()
    return [value, 2**32 * (2**shift - value) // value + 1, shift]


def as_planes(builder: Builder, source: Buffer, rank: int) -> Buffer:
    """With one dimension before the last `rank`."""
    shape = source.layout.shape
    return reshaped(builder, source, (math.prod(shape[:-rank]), *shape[-rank:]))


def pool(
    builder: Builder, source: Layout, sizes: Shape, axes: Sequence[Part], action: Part
) -> None:
    """`source` has its planes first. Each gives a dense plane of `sizes`."""
    planes, area = source.shape[0], math.prod(sizes)
    depth = DEPTHS[planes > DEPTHS[0]]
    places = ceil_div(planes, depth) * area
    lanes = _lanes([axis.taps for axis in axes], places)
    index = _index(source, sizes, [*axes, action])
    words: list[Word] = [places, planes, source.strides[0], area]
    words += [count.bit_length() - 1 for count in lanes]
    words += _words(sizes, [*axes, action])
    shares = math.prod(lanes)
    struct = part("Pool", axes[0].struct, action.struct, len(sizes), depth, shares > 1, index)
    blocks = ceil_div(places, THREADS // shares)
    resident = resident_blocks(source.dtype, index)
    builder.launch(HEADERS, struct, words, blocks=blocks, threads=THREADS, resident=resident)


def pool_at_peaks(
    builder: Builder, grad: Buffer, places: Buffer, sizes: Shape, axes: Sequence[Part]
) -> None:
    """What `pool` gives for `Unpeaked`, by going through the windows of dense planes instead."""
    (out,), index = builder.results, _index(grad.layout, sizes, axes)
    counts, stretch = grad.layout.shape[1:], STRETCH_BYTES // grad.dtype.itemsize
    words: list[Word] = [out.layout.size, math.prod(counts[1:])]
    words += _words((*map(math.prod, (counts, sizes, sizes[1:])), *sizes), axes)
    builder.launch(
        [*HEADERS, "pooling/peaks.cuh"],
        part("AtPeaks", axes[0].struct, grad.dtype, places.dtype, len(sizes), stretch, index),
        [*words, grad.pointer, out.pointer, places.pointer],
        blocks=ceil_div(out.layout.size, stretch),
        threads=THREADS,
    )


def _index(source: Layout, sizes: Shape, parts: Sequence[Part]) -> str:
    counts = [source.shape[0] * math.prod(sizes), *(one.reach for one in parts)]
    return index_type(source, *(Layout.dense((count,), source.dtype) for count in counts))


def _words(divisors: Shape, parts: Sequence[Part]) -> list[Word]:
    runs = [*map(divisor, divisors), *(one.words for one in parts)]
    return [word for run in runs for word in run]


def resident_blocks(dtype: DType, index: str) -> int:
    """Left to itself, the compiler saves registers by making loads wait for each other."""
    return 4 if dtype.itemsize <= 4 and index == "int32" else 2


def _lanes(taps: Sequence[int], places: int) -> list[int]:
    """The threads that share a window, along each dimension. Together they are at most a warp."""
    lanes = [1] * (len(taps) - 1) + [min(power_of_two_above(taps[-1] // ROW_TAPS), WARP)]
    most = min(WARP, ceil_div(THREADS_TO_FILL_DEVICE, places), math.prod(taps) // MIN_TAPS)
    for dim in reversed(range(len(taps))):
        while 2 * math.prod(lanes) <= most and 2 * lanes[dim] <= taps[dim]:
            lanes[dim] *= 2
    return lanes
