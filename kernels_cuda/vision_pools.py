"""Plans adaptive and fractional pooling, and their gradients."""

import math
from collections.abc import Sequence

from baracuda_protocol import dtypes
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.vision_pools import (
    AdaptiveAvgPool,
    AdaptiveAvgPoolBackward,
    AdaptiveMaxPool,
    AdaptiveMaxPoolBackward,
    FractionalMaxPool,
    FractionalMaxPoolBackward,
    MaxPoolBackward,
    sample_columns,
)
from kernels_cuda.calls import Word
from kernels_cuda.folding import Fold, fold_into
from kernels_cuda.geometry import ceil_div, index_type
from kernels_cuda.map import dense_copy
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.pooling import STRETCH_BYTES, Part, as_planes, divisor, part, pool, pool_at_peaks
from kernels_cuda.random import uniform_scratch
from kernels_cuda.source import Source

ROUNDING = 2**-20
"""Of a length: more than float32 can move a window's start, and our estimate of it, together."""
MIN_REDUCED = 1024
"""The mean of a whole plane of this many elements is left to the reduction skeleton."""
MIN_SPARSITY = 4
"""With so many elements to a window, a gradient is worked out only at the peaks."""


def _even(length: int, count: int) -> list[int]:
    common = math.gcd(length, count)
    return [length // common, *divisor(count // common)]


def _adaptive(source: Layout, counts: Shape) -> list[Part]:
    return [
        Part(part("Adaptive"), [stride, *_even(n, count)], ceil_div(n, count), math.lcm(n, count))
        for n, stride, count in zip(source.shape[1:], source.strides[1:], counts, strict=True)
    ]


def _pool_evenly(builder: Builder, source: Layout, counts: Shape, action: Part) -> None:
    """A window that is its whole plane is best shared out as one row."""
    if math.prod(counts) == 1 and (
        rows := source.reshape((source.shape[0], math.prod(source.shape[1:])))
    ):
        source, counts = rows, (1,)
    pool(builder, source, counts, _adaptive(source, counts), action)


def _dense_planes(builder: Builder, source: Buffer, rank: int) -> Buffer:
    """Where an element's offset within its plane is its index."""
    is_dense = source.layout.is_contiguous
    return as_planes(builder, source if is_dense else dense_copy(builder, source), rank)


@planner.register
def _average(request: AdaptiveAvgPool, builder: Builder) -> None:
    x, (out,), counts = builder.tensor(request.input), builder.results, request.counts()
    x, area = as_planes(builder, x, request.rank), math.prod(request.lengths())
    if math.prod(counts) == 1 and area >= MIN_REDUCED:
        mean, dims = Fold("Mean", dtypes.widened(x.dtype), float(area)), range(1, x.layout.ndim)
        fold_into(builder, out, mean, Source.plain(x, x.dtype), tuple(dims))
    else:
        _pool_evenly(
            builder, x.layout, counts, Part(part("Averaged", x.dtype), [x.pointer, out.pointer])
        )


@planner.register
def _average_backward(request: AdaptiveAvgPoolBackward, builder: Builder) -> None:
    lengths = request.lengths
    grad = as_planes(builder, builder.tensor(request.grad), len(lengths))
    axes = [
        axis._replace(struct=part("Unaveraged"), words=[*axis.words, *_even(length, count)])
        for axis, length, count in zip(
            _adaptive(grad.layout, lengths), lengths, grad.layout.shape[1:], strict=True
        )
    ]
    action = Part(part("Summed", grad.dtype), [grad.pointer, builder.results[0].pointer])
    pool(builder, grad.layout, lengths, axes, action)


class _Peaks:
    """Finds the peaks of windows. It stores `values`, `places` or both."""

    def __init__(
        self, builder: Builder, x: Buffer, counts: Shape, outs: Sequence[Buffer | None]
    ) -> None:
        values, places = [*outs, None][:2]
        self._builder, self._counts = builder, counts
        self._x = _dense_planes(builder, x, len(counts))
        self._types = x.dtype, "int64" if places is None else places.dtype
        self._words = [one.pointer if one else 0 for one in (self._x, values, places)]

    def adaptive(self) -> None:
        action = Part(part("Peaks", *self._types), self._words)
        _pool_evenly(self._builder, self._x.layout, self._counts, action)

    def fractional(self, sizes: Shape, samples: Buffer, status: Word) -> None:
        rank, (_, *lengths), (_, *strides) = len(sizes), *self._x.layout[:2]
        samples = as_planes(self._builder, samples, 1)
        plane_stride, column_stride = samples.layout.strides
        words = [*self._words, samples.pointer, plane_stride, status]
        axes = []
        for dim, column in enumerate(sample_columns(rank)):
            last, room = self._counts[dim] - 1, lengths[dim] - sizes[dim]
            words += [column * column_stride, strides[dim], last, room, room / max(last, 1)]
            axes.append(Part(part("Leading"), [strides[dim], sizes[dim]], sizes[dim]))
        struct = part("ScatteredPeaks", *self._types, samples.dtype, rank)
        reach = max(2 * max(lengths), len(range(*samples.layout.reach())))
        pool(self._builder, self._x.layout, self._counts, axes, Part(struct, words, reach=reach))


@planner.register
def _adaptive_peaks(request: AdaptiveMaxPool, builder: Builder) -> None:
    _Peaks(builder, builder.tensor(request.input), request.counts(), builder.results).adaptive()


@planner.register
def _fractional_peaks(request: FractionalMaxPool, builder: Builder) -> None:
    peaks = _Peaks(builder, builder.tensor(request.input), request.counts(), builder.results)
    if (given := request.given_samples()) is None:
        drawn = uniform_scratch(request, builder, request.samples_shape())
        peaks.fractional(request.sizes(), drawn, 0)
    else:
        peaks.fractional(request.sizes(), builder.tensor(given), builder.status())


def _peaks_again(request: MaxPoolBackward, builder: Builder) -> tuple[_Peaks, Buffer]:
    x = builder.tensor(request.input)
    places = builder.scratch(request.grad.shape, index_type(x.layout))
    return _Peaks(builder, x, request.counts(), [None, places]), places


def _gather(
    request: MaxPoolBackward, builder: Builder, grad: Buffer, places: Buffer, axes: Sequence[Part]
) -> None:
    (out,), lengths = builder.results, request.lengths()
    # A block goes through whole slabs of windows, which must not outnumber its elements.
    slab_fits = math.prod(request.counts()[1:]) * grad.dtype.itemsize <= STRETCH_BYTES
    if slab_fits and out.layout.size >= MIN_SPARSITY * grad.layout.size:
        pool_at_peaks(builder, grad, places, lengths, axes)
    else:
        words = [grad.pointer, out.pointer, places.pointer]
        pool(
            builder,
            grad.layout,
            lengths,
            axes,
            Part(part("Unpeaked", grad.dtype, places.dtype), words),
        )


@planner.register
def _adaptive_peaks_backward(request: AdaptiveMaxPoolBackward, builder: Builder) -> None:
    peaks, places = _peaks_again(request, builder)
    peaks.adaptive()
    grad = _dense_planes(builder, builder.tensor(request.grad), request.rank)
    _gather(request, builder, grad, places, _adaptive(grad.layout, request.lengths()))


@planner.register
def _fractional_peaks_backward(request: FractionalMaxPoolBackward, builder: Builder) -> None:
    peaks, places = _peaks_again(request, builder)
    peaks.fractional(request.sizes(), builder.tensor(request.samples), builder.status())
    grad = _dense_planes(builder, builder.tensor(request.grad), request.rank)
    geometry = request.lengths(), request.sizes(), request.counts(), grad.layout.strides[1:]
    _gather(request, builder, grad, places, list(map(_unscattered, *geometry)))


def _unscattered(length: int, size: int, count: int, stride: int) -> Part:
    """Whatever its sample, a window starts within one element of where even spacing puts it."""
    density, slack = (count - 1) / max(length - size, 1), 1 + length * ROUNDING
    return Part(part("Unscattered"), [stride, count, density, size - 1 + slack, slack])
