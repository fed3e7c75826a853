"""The twin of the convolution that is not a composite."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.twin import twin
from baracuda_protocol.blas_convolution import UngroupedConv2d


@twin.register
def _ungrouped_conv2d(request: UngroupedConv2d) -> Any:
    y, x = request.axes()
    margins = [(0, 0), (0, 0), (y.before, y.after), (x.before, x.after)]
    spans = sliding_window_view(np.pad(widened(request.input), margins), (y.span, x.span), (2, 3))
    windows = spans[:, :, :: y.stride, :: x.stride, :: y.dilation, :: x.dilation]
    result = np.tensordot(windows, widened(request.weight), ((1, 4, 5), (1, 2, 3)))
    if request.bias is not None:
        result += widened(request.bias)
    return np.moveaxis(result, -1, 1)
