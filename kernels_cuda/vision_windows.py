"""Plans the ops over sliding windows."""

import math

from baracuda_protocol import Fold
from baracuda_protocol.vision_windows import Axis, LpPool
from kernels_cuda.map import reshaped
from kernels_cuda.plan import Builder, planner
from kernels_cuda.pooling import Part, as_planes, divisor, part, pool

SMALL_POWERS = (1, 2, 3, 4)
"""These are made by products."""


@planner.register
def _lp_pool(request: LpPool, builder: Builder) -> None:
    x, p = as_planes(builder, builder.tensor(request.input), request.rank()), request.norm_type
    axes = [
        Part(part("Sliding"), [stride, step, size, length], min(size, length), length + size)
        for (length, size, step, *_), stride in zip(
            request.axes(), x.layout.strides[1:], strict=True
        )
    ]
    ends = [x.pointer, builder.results[0].pointer]
    if math.isinf(p):
        action = Part(part("Magnitudes", x.dtype, "Amax" if p > 0 else "Amin"), ends)
    else:
        whole = float(math.prod(axis.size for axis in request.axes()))
        struct = part("Normed", x.dtype, int(p) if p in SMALL_POWERS else 0)
        action = Part(struct, [*ends, float(p), 1 / p, whole])
    pool(builder, x.layout, request.counts(), axes, action)


@planner.register
def _fold(request: Fold, builder: Builder) -> None:
    axes, (out,) = request.axes(), builder.results
    rank = len(axes)
    planes, lengths = math.prod(out.layout.shape[:-rank]), out.layout.shape[-rank:]
    shape = planes, *(axis.size for axis in axes), *(axis.windows for axis in axes)
    x = reshaped(builder, builder.tensor(request.input), shape)
    parts = list(map(_unslid, axes, x.layout.strides[-rank:], x.layout.strides[1:]))
    pool(builder, x.layout, lengths, parts, Part(part("Summed", x.dtype), [x.pointer, out.pointer]))


def _unslid(axis: Axis, stride: int, inner_stride: int) -> Part:
    words = [stride, inner_stride, axis.windows, axis.before, axis.span]
    words += [*divisor(axis.stride), *divisor(axis.dilation)]
    return Part(part("Unslid"), words, reach=axis.padded + max(axis.stride, axis.dilation))
