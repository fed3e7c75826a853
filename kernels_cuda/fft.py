"""Plans Fourier transforms on cuFFT, which takes up to three axes of a batch with one stride."""

import itertools
import math
from typing import NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.fft import Shift, Transform, is_smooth
from baracuda_protocol.layout import Layout, Shape
from kernels_cuda.calls import Fourier, Signals, Word
from kernels_cuda.fft_radix import transform_columns, transform_rows
from kernels_cuda.geometry import ceil_div, coalesced
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, fill, map_into
from kernels_cuda.plan import Buffer, Builder, Constant, planner
from kernels_cuda.source import Input, Rounded

MAX_AXES = 3
MAX_ELEMENTS = 2**30
"""Larger batches are cut up, because past 32 bits cuFFT takes only lengths with small factors."""
MIN_CALLBACK_ELEMENTS = 2**24
"""Linking a callback takes long, so a smaller result is scaled in a pass of its own."""
MAX_SLICES, MIN_SLICE_ELEMENTS = 64, 2**19
"""A batch with two strides is taken a slice at a time, if that costs less than two copies."""


class Pass(NamedTuple):
    """One call of the library. Its layouts are dense, and in the request's order of dimensions."""

    axes: Shape
    points: Shape
    inverse: bool
    source: Layout
    target: Layout

    def axes_last(self, layout: Layout) -> Layout:
        return layout.take([*(d for d in range(layout.ndim) if d not in self.axes), *self.axes])


def scaling_callback(call: Fourier) -> str:
    """The source of `store_scaled`, through which cuFFT then stores each complex result."""
    real = "float" if dtypes.name_of(call.target.dtype) == "complex64" else "double"
    return f"""
__device__ void store_scaled(void* out, unsigned long long place, {real}2 x, void*, void*) {{
    constexpr {real} scale = {call.scale.hex()};
    (({real}2*)out)[place] = {{x.x * scale, x.y * scale}};
}}
"""


@planner.register
def _transform(request: Transform, builder: Builder) -> None:
    if transform_rows(request, builder) or transform_columns(request, builder):
        return
    (out,), signal, scale = builder.results, builder.tensor(request.input), request.scale()
    passes = _passes(request)
    if not passes:
        copy_into(builder, out, signal)
    for one in passes:
        is_last = one is passes[-1]
        signal = _run(builder, one, signal, out if is_last else None, scale if is_last else 1)


def _passes(request: Transform) -> list[Pass]:
    """A real axis is the last of its pass, which has the real signal on its other side."""
    source, target = request.sides()
    pairs = list(zip(request.axes(), request.points(), strict=True))
    pairs = sorted(pairs[:-1]) + pairs[-1:] if request.is_real else sorted(pairs)
    groups = [pairs[max(end - MAX_AXES, 0) : end] for end in range(len(pairs), 0, -MAX_AXES)]
    groups = groups[::-1] if request.inverse else groups
    sides = [source, *[source if request.inverse else target] * (len(groups) - 1), target]
    return [
        Pass(tuple(axis for axis, _ in group), tuple(n for _, n in group), request.inverse, *ends)
        for group, ends in zip(groups, itertools.pairwise(sides), strict=False)
    ]


def _run(builder: Builder, one: Pass, given: Buffer, out: Buffer | None, scale: float) -> Buffer:
    """Any copy that it has to make also does the scaling."""
    wanted, result = one.axes_last(one.source), one.axes_last(one.target)
    source = given.view(one.axes_last(given.layout))
    source = source.view(
        source.layout._replace(shape=tuple(map(min, source.layout.shape, wanted.shape)))
    )
    is_to_real = not dtypes.is_complex(result.dtype)
    fits = (source.layout.shape, source.dtype) == (wanted.shape, wanted.dtype)
    rank, slices = len(one.axes), _slices(one)
    if is_to_real or not fits or not _suits_library(_first(source.layout, slices), rank):
        source, scale = _fitted_copy(builder, source, wanted, scale), 1
    if is_to_real:  # cuFFT also overwrites this input.
        _make_hermitian(builder, source, one.points)
    out = out or builder.scratch(one.target.shape, one.target.dtype)
    target = final = out.view(result)
    if not _suits_library(_first(result, slices), rank):
        target = builder.scratch(result.shape, result.dtype)
    is_large = result.size >= MIN_CALLBACK_ELEMENTS and all(map(is_smooth, one.points))
    own_scale, scale = (scale, 1) if is_large and target is final else (1, scale)
    _call(builder, one, source, target, own_scale)
    if scale != 1 or target is not final:
        _scaled_copy(builder, final, target, scale)
    return out


def _slices(one: Pass) -> int:
    """Into how many calls of one plan the batch's first dimension is cut."""
    result, rank = one.axes_last(one.target), len(one.axes)
    count = result.shape[0]
    is_worth = result.ndim > rank and count <= min(MAX_SLICES, result.size // MIN_SLICE_ELEMENTS)
    if not is_worth or one.source.dtype != result.dtype or _suits_library(result, rank):
        return 1
    return count if _suits_library(_first(result, count), rank) else 1


def _first(layout: Layout, slices: int) -> Layout:
    return layout.narrow(0, 0, layout.shape[0] // slices)


def _suits_library(layout: Layout, rank: int) -> bool:
    (starts,) = coalesced(layout.take(range(layout.ndim - rank)))
    (elements,) = coalesced(layout.take(range(-rank, 0)))
    is_even = starts.ndim == elements.ndim == 1 and min(starts.strides + elements.strides) > 0
    is_aligned = layout.byte_offset % dtypes.complex_of(layout.dtype).itemsize == 0
    can_cut = elements.strides == (1,) or layout.reach()[1] <= MAX_ELEMENTS
    return is_even and is_aligned and can_cut and not layout.may_overlap


def _scaled_copy(builder: Builder, out: Buffer, source: Buffer, scale: float) -> None:
    if scale == 1:
        copy_into(builder, out, source)
        return
    factor = Constant.of(scale, dtypes.real_of(out.dtype))
    inputs: list[Input] = [Rounded(source, out.dtype), factor]
    map_into(builder, out, "Scale", inputs)


def _fitted_copy(builder: Builder, source: Buffer, wanted: Layout, scale: float) -> Buffer:
    """Dense, with zeros beyond the source."""
    copy = builder.scratch(wanted.shape, wanted.dtype)
    filled = copy.layout
    for dim, (size, whole) in enumerate(zip(source.layout.shape, wanted.shape, strict=True)):
        fill(builder, copy.view(filled.narrow(dim, size, whole - size)), 0)
        filled = filled.narrow(dim, 0, size)
    _scaled_copy(builder, copy.view(filled), source, scale)
    return copy


def _make_hermitian(builder: Builder, spectra: Buffer, points: Shape) -> None:
    length, planes = spectra.layout.shape[-1], 1 if points[-1] % 2 else 2
    count, threads = spectra.layout.size // length * planes, 256
    words: list[Word] = [spectra.pointer, count, *(1, 1, *points[:-1])[-2:], length, planes]
    struct, blocks = template("MakeHermitian", spectra.dtype), ceil_div(count, threads)
    builder.launch(["fft.cuh"], struct, words, blocks=blocks, threads=threads)


def _signals(buffer: Buffer, rank: int) -> Signals:
    layout = buffer.layout
    (starts,) = coalesced(layout.take(range(layout.ndim - rank)))
    (elements,) = coalesced(layout.take(range(-rank, 0)))
    (stride,) = elements.strides
    distance = starts.strides[0] if starts.size > 1 else elements.size * stride
    return Signals(buffer.pointer, buffer.dtype, layout.shape[-rank:], stride, distance)


def _call(builder: Builder, one: Pass, source: Buffer, target: Buffer, scale: float) -> None:
    rank, points, slices = len(one.axes), math.prod(one.points), _slices(one)
    batch = math.prod(source.layout.shape[:-rank]) // slices
    ends = [_signals(x.view(_first(x.layout, slices)), rank) for x in (source, target)]
    steps = [x.layout.strides[0] * x.dtype.itemsize for x in (source, target)]
    shifts = tuple((i * steps[0], i * steps[1]) for i in range(slices))
    widest = max(points, *(end.distance for end in ends))
    step = max(MAX_ELEMENTS // widest // 2 * 2, 2)  # Even, to keep the alignment.
    builder.flops += 5 * slices * batch * points * points.bit_length()
    for first in range(0, batch, step):
        count, sides = min(step, batch - first), [end.skipping(first) for end in ends]
        builder.add(Fourier(one.points, count, one.inverse, scale, sides[0], sides[1], shifts))


@planner.register
def _shift(request: Shift, builder: Builder) -> None:
    """Rolling one dimension exchanges two blocks."""
    (out,), source = builder.results, builder.tensor(request.input)
    blocks = [(out.layout, source.layout)]
    for dim, shift in request.shifts().items():
        rest = out.layout.shape[dim] - shift
        moves = [(shift, 0, rest), (0, rest, shift)]
        blocks = [
            (to.narrow(dim, start, size), origin.narrow(dim, old_start, size))
            for to, origin in blocks
            for start, old_start, size in moves
            if size
        ]
    for to, origin in blocks:
        copy_into(builder, out.view(to), source.view(origin))
