"""The twins of the convolutions that are not composites."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.twin import twin
from baracuda_protocol.blas_convolution import ConvolutionStep, DepthwiseConv2d


@twin.register
def _convolution(request: ConvolutionStep) -> Any:
    y, x = request.axes()
    margins = [(0, 0), (0, 0), (y.before, y.after), (x.before, x.after)]
    spans = sliding_window_view(np.pad(widened(request.input), margins), (y.span, x.span), (2, 3))
    windows = spans[:, :, :: y.stride, :: x.stride, :: y.dilation, :: x.dilation]
    if isinstance(request, DepthwiseConv2d):
        result = np.einsum("nchwij,cij->nhwc", windows, widened(request.weight)[:, 0])
    else:
        result = np.tensordot(windows, widened(request.weight), ((1, 4, 5), (1, 2, 3)))
    if request.bias is not None:
        result += widened(request.bias)
    return np.moveaxis(result, -1, 1)
