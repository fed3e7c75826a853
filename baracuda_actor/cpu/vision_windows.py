"""Twins of the ops over sliding windows."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.planes import mixed, mixing
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import Fold
from baracuda_protocol.vision_windows import Axis, LpPool


@twin.register
def _lp_pool(request: LpPool) -> Any:
    axes, p, x = request.axes(), request.norm_type, widened(request.input)
    within = tuple(range(-len(axes), 0))

    def windows(array: Array, padding: float) -> Array:
        margins = [(0, 0)] * (array.ndim - len(axes)) + [(0, axis.after) for axis in axes]
        padded = np.pad(array, margins, constant_values=padding)
        every = sliding_window_view(padded, [axis.size for axis in axes], within)
        steps = [*[1] * (array.ndim - len(axes)), *(axis.stride for axis in axes)]
        return every[tuple(slice(None, None, step) for step in steps)]

    if np.isinf(p):
        return windows(abs(x), 0).max(within) if p > 0 else windows(abs(x), np.inf).min(within)
    inside = windows(np.ones(request.lengths()), 0).mean(within)
    return (windows(x**p, 0).sum(within, np.float64) / inside) ** (1 / p)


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
