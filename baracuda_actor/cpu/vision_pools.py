"""Twins of adaptive and fractional pooling, and of their gradients."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.planes import mixed, mixing, summed_at
from baracuda_actor.cpu.random import singles
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import dtypes
from baracuda_protocol.vision_pools import (
    AdaptiveAvgPool,
    AdaptiveAvgPoolBackward,
    AdaptiveMaxPool,
    AdaptiveMaxPoolBackward,
    FractionalMaxPool,
    FractionalMaxPoolBackward,
    MaxPool,
    MaxPoolBackward,
    sample_columns,
)


def _even_windows(length: int, count: int) -> tuple[Array, Array]:
    """As many places for each window as the longest has, and where each ends."""
    edges = np.arange(count + 1)[:, None] * length
    starts, ends = edges[:-1] // count, -(-edges[1:] // count)
    return starts + np.arange((ends - starts).max()), ends


def _averaging(length: int, count: int) -> Any:
    places, ends = _even_windows(length, count)
    return mixing(length, np.where(places < ends, places, length), 1 / (ends - places[:, :1]))


@twin.register
def _average(request: AdaptiveAvgPool) -> Any:
    return mixed(widened(request.input), [*map(_averaging, request.lengths(), request.counts())])


@twin.register
def _average_backward(request: AdaptiveAvgPoolBackward) -> Any:
    counts = request.grad.shape[-len(request.lengths) :]
    return mixed(widened(request.grad), [x.T for x in map(_averaging, request.lengths, counts)])


def _adaptive(request: AdaptiveMaxPool | AdaptiveMaxPoolBackward) -> list[Array]:
    """A short window repeats its last place."""
    windows = map(_even_windows, request.lengths(), request.counts())
    return [np.minimum(places, ends - 1)[None] for places, ends in windows]


def _fractional(
    request: FractionalMaxPool | FractionalMaxPoolBackward, samples: Array
) -> list[Array]:
    real, planes = dtypes.widened(request.input.dtype), prod(request.input.shape[: -request.rank])
    samples = samples.reshape(-1, request.rank)[:planes].astype(real)
    if not ((samples >= 0) & (samples <= 1)).all():
        raise request.data_error(1)
    windows = []
    geometry = request.lengths(), request.sizes(), request.counts(), sample_columns(request.rank)
    for length, size, count, column in zip(*geometry, strict=True):
        sample, spacing = samples[:, column, None], real.type((length - size) / max(count - 1, 1))
        starts = ((np.arange(count, dtype=real) + sample) * spacing).astype(np.int64)
        starts = np.minimum(starts - starts[:, :1], length - size)
        starts[:, -1] = length - size
        windows.append(starts[..., None] + np.arange(size))
    return windows


def _peaks(request: MaxPool | MaxPoolBackward, windows: Sequence[Array]) -> tuple[Array, Array]:
    """Values and places, a row for each plane. `windows` are of planes, results and places."""
    places = np.zeros((1, 1, 1), np.int64)
    for length, own in zip(request.lengths(), windows, strict=True):
        places = places[:, :, None, :, None] * length + own[:, None, :, None, :]
        places = places.reshape(len(places), prod(places.shape[1:3]), -1)
    x = widened(request.input).reshape(-1, 1, prod(request.lengths()))
    taps = np.take_along_axis(x, places, -1)
    last_nan = taps.shape[-1] - 1 - np.isnan(taps)[..., ::-1].argmax(-1)
    best = np.where(np.isnan(taps).any(-1), last_nan, taps.argmax(-1))[..., None]
    return np.take_along_axis(taps, best, -1)[..., 0], np.take_along_axis(places, best, -1)[..., 0]


def _pooled(request: MaxPool, windows: Sequence[Array]) -> Any:
    values, places = (one.reshape(request.infer()[0].shape) for one in _peaks(request, windows))
    return (values, places) if request.return_indices else values


def _unpooled(request: MaxPoolBackward, windows: Sequence[Array]) -> Array:
    _, places = _peaks(request, windows)
    grad = widened(request.grad).reshape(places.shape)
    return summed_at(places, grad, prod(request.lengths())).reshape(request.input.shape)


@twin.register
def _adaptive_peaks(request: AdaptiveMaxPool) -> Any:
    return _pooled(request, _adaptive(request))


@twin.register
def _adaptive_peaks_backward(request: AdaptiveMaxPoolBackward) -> Any:
    return _unpooled(request, _adaptive(request))


@twin.register
def _fractional_peaks(request: FractionalMaxPool) -> Any:
    given = request.given_samples()
    samples = singles(request, request.samples_shape()) if given is None else widened(given)
    return _pooled(request, _fractional(request, samples))


@twin.register
def _fractional_peaks_backward(request: FractionalMaxPoolBackward) -> Any:
    return _unpooled(request, _fractional(request, widened(request.samples)))
