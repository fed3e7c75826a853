"""Twins of the ops over sliding windows."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.planes import mixed, mixing
from baracuda_actor.cpu.twin import twin
from baracuda_protocol import Fold
from baracuda_protocol.vision_windows import Axis


def _unfolding(axis: Axis) -> Any:
    """A row for each place within a window, and each window."""
    within, starts = np.arange(axis.size) * axis.dilation, np.arange(axis.windows) * axis.stride
    places = (within[:, None] + starts - axis.before).reshape(-1, 1)
    return mixing(axis.length, np.where(places < 0, axis.length, places), np.ones(1))


@twin.register
def _fold(request: Fold) -> Any:
    axes = request.axes()
    x = widened(request.input).reshape(-1, *(a.size for a in axes), *(a.windows for a in axes))
    x = x.swapaxes(2, 3) if len(axes) == 2 else x
    x = x.reshape(-1, *(axis.size * axis.windows for axis in axes))
    return mixed(x, [_unfolding(axis).T for axis in axes]).reshape(request.infer()[0].shape)
