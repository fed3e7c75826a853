"""Twins of `interpolate` and of its gradient."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import values, widened
from baracuda_actor.cpu.planes import mixed, mixing
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol.vision_sampling import Interpolate, InterpolateBackward, Resize, Resizing


def _located(request: Resize, axis: Resizing) -> tuple[Array, Array]:
    """The first pixel that each result reads, and how far past it the result lies."""
    numbers = np.arange(axis.results, dtype=request.coordinate_dtype())
    coordinates = np.maximum((numbers + axis.half) * axis.step - axis.half, 0)
    pixels = np.minimum(coordinates.astype(np.int64), axis.length - 1)
    return pixels, np.minimum(coordinates - pixels, 1)


def _matrix(request: Resize, axis: Resizing) -> Any:
    pixels, past = _located(request, axis)
    if request.taps() == 1:
        return mixing(axis.length, pixels[:, None], np.ones(1))
    pairs = np.minimum(pixels[:, None] + np.arange(2), axis.length - 1)
    return mixing(axis.length, pairs, np.stack([1 - past, past], -1))


@twin.register
def _interpolate(request: Interpolate) -> Any:
    if request.taps() == 1:
        rows, columns = (_located(request, axis)[0] for axis in request.axes())
        return values(request.input)[..., rows[:, None], columns]
    return mixed(widened(request.input), [_matrix(request, axis) for axis in request.axes()])


@twin.register
def _interpolate_backward(request: InterpolateBackward) -> Any:
    return mixed(widened(request.grad), [_matrix(request, axis).T for axis in request.axes()])
