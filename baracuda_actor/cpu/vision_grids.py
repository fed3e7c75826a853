"""Twins of `grid_sample` and of its gradients."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.planes import summed_at
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol.vision_sampling import GridSample, GridSampleBackward, Sampling

_A = -0.75
_NEAR = np.array([_A + 2, -_A - 3, 0, 1])
_FAR = np.array([_A, -5 * _A, 8 * _A, -4 * _A])
"""The cubic convolution's polynomials, for distances up to 1 and up to 2."""


class _Tap(NamedTuple):
    """Along one dimension, for every point. The slope is that of the weight, by the grid."""

    pixel: Array
    weight: Any
    slope: Any


def _padded(request: Sampling, at: Array, length: int) -> tuple[Array, Any]:
    """With its derivative."""
    if request.padding_mode == "zeros":
        return at, 1
    slope: Any = 1
    low, extent = (0, length - 1) if request.align_corners else (-0.5, length)
    if request.padding_mode == "reflection" and extent:
        turned = np.fmod(abs(at - low), 2 * extent)
        slope = np.where((turned >= extent) != (at < low), -1, 1)
        at = np.minimum(turned, 2 * extent - turned) + low
    return np.fmin(np.fmax(at, 0), length - 1), np.where((at <= 0) | (at >= length - 1), 0, slope)


def _taps(request: Sampling, given: Array, length: int) -> Iterator[_Tap]:
    if request.align_corners:
        at, scale = (given + 1) / 2 * (length - 1), (length - 1) / 2
    else:
        at, scale = ((given + 1) * length - 1) / 2, length / 2
    if request.mode == "bicubic":
        for step, curve, sign in ((-1, _FAR, 1), (0, _NEAR, 1), (1, _NEAR, -1), (2, _FAR, -1)):
            pixel, distance = np.floor(at) + step, sign * (at - np.floor(at) - step)
            slope = sign * scale * np.polyval(np.polyder(curve), distance)
            yield _Tap(_padded(request, pixel, length)[0], np.polyval(curve, distance), slope)
        return
    at, slope = _padded(request, at, length)
    at = np.fmin(np.fmax(at, -2), length + 1)
    if request.mode == "nearest":
        yield _Tap(np.rint(at), 1, 0)
    else:
        yield _Tap(np.floor(at), 1 - (at - np.floor(at)), -slope * scale)
        yield _Tap(np.floor(at) + 1, at - np.floor(at), slope * scale)


def _pairs(request: Sampling) -> Iterator[tuple[_Tap, _Tap, Array]]:
    """Each x and y, with the place that they name in a plane. One outside is the plane's size."""
    (count, _, height, width), grid = request.input.shape, widened(request.grid)
    across, down = np.moveaxis(grid.reshape(count, 1, -1, 2), -1, 0)
    for x, y in product(_taps(request, across, width), _taps(request, down, height)):
        is_inside = (x.pixel >= 0) & (x.pixel < width) & (y.pixel >= 0) & (y.pixel < height)
        places = y.pixel.astype(np.int64) * width + x.pixel.astype(np.int64)
        yield x, y, np.where(is_inside, places, height * width)


def _flat(array: Array) -> Array:
    count, channels, height, width = array.shape
    return array.reshape(count, channels, height * width)


def _pixels(request: Sampling) -> Iterator[tuple[_Tap, _Tap, Array]]:
    planes = np.pad(_flat(widened(request.input)), ((0, 0), (0, 0), (0, 1)))
    return ((x, y, np.take_along_axis(planes, places, -1)) for x, y, places in _pairs(request))


@twin.register
def _sample(request: GridSample) -> Any:
    total = sum(x.weight * y.weight * pixels for x, y, pixels in _pixels(request))
    return np.reshape(total, request.sampled().shape)


def _to_input(request: GridSampleBackward) -> Any:
    grad, (count, channels, height, width) = _flat(widened(request.grad)), request.input.shape
    rows, room = (count * channels, grad.shape[-1]), height * width + 1
    total = np.zeros(count * channels * room)
    for x, y, places in _pairs(request):
        places = np.broadcast_to(places, grad.shape).reshape(rows)
        total += summed_at(places, (grad * x.weight * y.weight).reshape(rows), room)
    return total.reshape(-1, room)[:, :-1].reshape(request.input.shape)


def _to_grid(request: GridSampleBackward) -> Any:
    if request.mode == "nearest" or not request.grad.layout.size:
        return 0
    grad, by_x, by_y = _flat(widened(request.grad)), 0, 0
    for x, y, pixels in _pixels(request):
        total = (grad * pixels).sum(1, keepdims=True)
        by_x, by_y = by_x + total * x.slope * y.weight, by_y + total * x.weight * y.slope
    return np.stack([by_x, by_y], -1).reshape(request.grid.shape)


@twin.register
def _backward(request: GridSampleBackward) -> Any:
    found = [(_to_input if name == "input" else _to_grid)(request) for name in request.wrt]
    return found if len(found) > 1 else found[0]
