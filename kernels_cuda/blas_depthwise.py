"""Plans the convolution in which each channel has a filter of its own."""

import math

from baracuda_protocol.blas_convolution import DepthwiseConv2d
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, index_type
from kernels_cuda.kernel import template
from kernels_cuda.plan import Builder, planner
from kernels_cuda.pooling import resident_blocks

THREADS = 256
EACH = 4
"""The pixels that a thread makes."""
MAX_UNROLLED = 7


@planner.register
def _depthwise(request: DepthwiseConv2d, builder: Builder) -> None:
    (out,), axes = builder.results, request.axes()
    y, x = axes
    sizes = (*out.layout.shape[:3], ceil_div(x.windows, EACH))
    count, layouts = math.prod(sizes), [one.layout for one in request.tensors()]
    words: list[Word] = [out.pointer, count, *sizes]
    for tensor in request.tensors():
        words += builder.tensor(tensor).strided()
    words += [0, 0] * (request.bias is None)
    for axis in axes:
        words += [axis.length, axis.windows, axis.size, axis.stride, axis.dilation, axis.before]
    is_far = any(axis.padded + EACH * axis.stride >= 2**31 for axis in axes)
    index = "int64" if is_far else index_type(out.layout, *layouts)
    builder.flops += 2 * out.layout.size * y.size * x.size
    width, slides = x.size * (x.size <= MAX_UNROLLED), x.stride == x.dilation == 1
    builder.launch(
        ["convolution/depthwise.cuh"],
        template("Depthwise", out.dtype, width, slides, EACH, index),
        words,
        blocks=ceil_div(count, THREADS),
        threads=THREADS,
        resident=resident_blocks(out.dtype, index),
    )
