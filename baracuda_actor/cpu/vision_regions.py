"""Twins of the ops that pool boxes. As in torchvision, coordinates are rounded as the input is."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from baracuda_actor.cpu.arrays import values
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import RoiAlign, RoiPool
from baracuda_protocol.vision_regions import FARTHEST, Regions, RoiAlignBackward, RoiPoolBackward

_FLOOR = np.finfo(np.float32).min
"""In torchvision only a larger pixel can be a peak, in float64 too."""


def _boxes(request: Regions) -> Iterator[tuple[int, int, list[Any]]]:
    """Each one's number and image, and its `(start, end, bins, size)` down and then across."""
    images, _, *sizes = request.input.shape
    listed = [values(one) for one in request.box_fields().values()]
    if request.is_listed():
        listed = [np.insert(rows, 0, image, axis=1) for image, rows in enumerate(listed)]
    for box, row in enumerate(np.concatenate(listed) if request.pooled().size else ()):
        left, top, right, bottom = corners = row[1:] * request.spatial_scale
        if not 0 <= np.trunc(row[0]) < images:
            raise request.data_error(box + 1)
        if not (abs(corners) <= FARTHEST).all():
            raise request.data_error(-box - 1)
        axes = zip((top, left), (bottom, right), request.bins(), sizes, strict=True)
        yield box, int(row[0]), list(axes)


def _sampling(request: RoiAlign, start: Any, end: Any, bins: int, size: int) -> tuple[slice, Any]:
    """The pixels that it reads along one axis, and the matrix from those to the bins.

    That is sparse, so that a pixel which is not finite spoils only the bins that read it.
    """
    start, end = start - request.aligned / 2, end - request.aligned / 2
    length = (end - start if request.aligned else np.maximum(end - start, 1)) / bins
    count = request.sampling_ratio if request.sampling_ratio > 0 else max(int(np.ceil(length)), 0)
    origins, step = start + np.arange(bins, dtype=start.dtype) * length, length / max(count, 1)
    skipped, most = np.zeros_like(origins), count
    if request.sampling_ratio <= 0 and count > 1:  # A box may be far larger than the image.
        skipped, most = np.floor((-2 - origins) / step).clip(0), min(count, 2 * size + 8)
    numbers = skipped[:, None] + np.arange(most, dtype=start.dtype)
    places = origins[:, None] + (numbers + 0.5) * step
    is_inside = (numbers < count) & (places >= -1) & (places <= size) & (size > 0)
    places, owners = places[is_inside].clip(0, size - 1), is_inside.nonzero()[0]
    low = places.astype(np.int64).clip(max=size - 1)
    pixels, share = np.append(low, np.minimum(low + 1, size - 1)), places - low
    first, last = pixels.min(initial=size), pixels.max(initial=-1)
    entries = np.append(1 - share, share) / count, (np.tile(owners, 2), pixels - first)
    return slice(first, last + 1), coo_array(entries, (bins, max(last + 1 - first, 0)))


def _resampled(planes: Array, *matrices: Any) -> Array:
    """Applies one matrix down `(C, H, W)`, and one across."""
    for matrix in matrices:
        channels, length, other = planes.shape
        product = matrix @ planes.swapaxes(0, 1).reshape(length, channels * other)
        planes = np.moveaxis(np.reshape(product, (matrix.shape[0], channels, other)), 0, 2)
    return planes


@twin.register
def _roi_align(request: RoiAlign) -> Any:
    images, pooled = values(request.input), np.empty(request.pooled().shape)
    for box, image, axes in _boxes(request):
        (rows, down), (columns, across) = (_sampling(request, *axis) for axis in axes)
        pooled[box] = _resampled(images[image, :, rows, columns], down, across)
    return pooled


@twin.register
def _roi_align_backward(request: RoiAlignBackward) -> Any:
    grad, total = values(request.grad), np.zeros(request.input.shape)
    for box, image, axes in _boxes(request):
        (rows, down), (columns, across) = (_sampling(request, *axis) for axis in axes)
        total[image, :, rows, columns] += _resampled(grad[box], down.T, across.T)
    return total


def _spans(start: Any, end: Any, bins: int, size: int) -> list[slice]:
    """The pixels of each bin along one axis. A half is rounded away from 0."""
    first, last = (int(np.trunc(x) + np.trunc(2 * np.fmod(x, 1))) for x in (start, end))
    length = start.dtype.type(max(last - first + 1, 1)) / bins
    edges = np.arange(bins + 1, dtype=start.dtype) * length
    ends = np.array([np.floor(edges[:-1]), np.ceil(edges[1:])], np.int64)
    return [*map(slice, *(first + ends).clip(0, size))]


def _peaks(request: RoiPool) -> Iterator[tuple[Any, Any, Array]]:
    """For each bin that has pixels, its index, and the index and the value of its peaks."""
    images, channels = values(request.input), np.arange(request.input.shape[1])
    for box, image, axes in _boxes(request):
        for (i, rows), (j, columns) in itertools.product(*(enumerate(_spans(*x)) for x in axes)):
            if (window := images[image, :, rows, columns]).size:
                flat = np.fmax(window, _FLOOR).reshape(len(channels), -1)
                y, x = np.unravel_index(flat.argmax(1), window.shape[1:])
                pixels = image, channels, rows.start + y, columns.start + x
                yield (box, channels, i, j), pixels, flat.max(1)


@twin.register
def _roi_pool(request: RoiPool) -> Any:
    pooled = np.zeros(request.pooled().shape)
    for place, _, peaks in _peaks(request):
        pooled[place] = peaks
    return pooled


@twin.register
def _roi_pool_backward(request: RoiPoolBackward) -> Any:
    grad, total = values(request.grad), np.zeros(request.input.shape)
    for place, pixels, peaks in _peaks(request):
        total[pixels] += np.where(peaks > _FLOOR, grad[place], 0)
    return total
