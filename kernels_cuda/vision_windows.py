"""Plans the ops over sliding windows."""

import math

from baracuda_protocol import Fold
from baracuda_protocol.vision_windows import Axis
from kernels_cuda.map import reshaped
from kernels_cuda.plan import Builder, planner
from kernels_cuda.pooling import Part, divisor, part, pool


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
    reach = axis.before + axis.length + axis.after + max(axis.stride, axis.dilation)
    return Part(part("Unslid"), words, reach=reach)
