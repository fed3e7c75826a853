"""The twin of `sparsemax`."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.twin import twin
from baracuda_protocol import Sparsemax


@twin.register
def _sparsemax(request: Sparsemax) -> Any:
    x, axis = widened(request.input), request.axis()
    rows = np.moveaxis(np.atleast_1d(x), axis, -1).astype(np.float64)
    rows -= rows.max(-1, keepdims=True)
    # Each number of the largest values gives a threshold, and none is above the true one.
    sums = np.sort(rows)[..., ::-1].cumsum(-1)
    threshold = ((sums - 1) / np.arange(1, rows.shape[-1] + 1)).max(-1, keepdims=True)
    return np.moveaxis(np.maximum(rows - threshold, 0), -1, axis).reshape(x.shape)
