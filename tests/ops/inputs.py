"""Recipes for a sample's tensors: their values, and how those lie in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from baracuda_actor import ops
from baracuda_protocol.dtypes import named

HALVES = ("float16", "bfloat16")
REALS = ("float32", "float64")
FLOATS = HALVES + REALS
COMPLEX = ("complex64", "complex128")
SIGNED = ("int8", "int16", "int32", "int64")
INTEGERS = (*SIGNED, "uint8", "uint16", "uint32")
BOOL = ("bool",)
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
NIBBLES = ("int4", "uint4")
NUMBERS = FLOATS + INTEGERS + COMPLEX
ALL = NUMBERS + BOOL + FLOAT8

WIDTHS = (1, 7, 111, 4097)
VIEWS = ("offset", "transposed", "stepped", "padded", "flipped", "upside_down", "broadcast")
NAN, INF = math.nan, math.inf


def varied(rng, shape, dtype):
    """Normal values. Half of the integers come from the whole range, so that results wrap."""
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        anywhere = rng.integers(limits.min, limits.max, shape, endpoint=True)
        return np.where(rng.random(shape) < 0.5, anywhere, small(rng, shape, dtype))
    if dtype in BOOL + NIBBLES:
        return small(rng, shape, dtype)
    real = rng.standard_normal(shape)
    return real + 1j * rng.standard_normal(shape) if dtype in COMPLEX else real


def small(rng, shape, dtype):
    """Whole numbers that every dtype of the kind holds exactly, with many ties."""
    if dtype in BOOL:
        return rng.random(shape) < 0.5
    if dtype in COMPLEX:
        return rng.integers(-1, 2, shape) + 1j * rng.integers(-1, 2, shape)
    return rng.integers(0, 16, shape) - (0 if dtype.startswith("u") else 8)


def nonzero(rng, shape, dtype):
    values = varied(rng, shape, dtype)
    return np.where(values == 0, 3, values)


def positive(rng, shape, dtype):
    return varied(rng, shape, dtype) if dtype in COMPLEX else rng.uniform(0.1, 7, shape)


def not_finite(rng, shape, dtype):
    """Rows with NaN, with each infinity, all -inf, and -inf but for the end; then a plain one."""
    x = rng.standard_normal(shape)
    x[0, -1], x[1, 1], x[2, 0], x[3], x[4, :-2] = NAN, INF, -INF, -INF, -INF
    return x


def spread(mean, deviation):
    def normal(rng, shape, dtype):
        return mean + deviation * rng.standard_normal(shape)

    return normal


def below(limit):
    def indices(rng, shape, dtype):
        return rng.integers(0, limit, shape)

    return indices


class Arrangement(NamedTuple):
    """The shape to store for a wanted shape, and the view that gives the wanted one."""

    stored: Callable
    view: Callable


def _resized(shape, dim, size):
    sizes = list(shape)
    sizes[dim] = size
    return tuple(sizes)


def _swapped(a, b):
    return Arrangement(
        lambda shape: _resized(_resized(shape, a, shape[b]), b, shape[a]),
        lambda xp, x, shape: x.swapaxes(a, b) if xp is np else ops.transpose(x, a, b),
    )


def _sliced(last_size, last_slice):
    return Arrangement(
        lambda shape: _resized(shape, -1, last_size(shape[-1])),
        lambda xp, x, shape: x[..., last_slice],
    )


def _repeated(dim):
    return Arrangement(lambda shape: _resized(shape, dim, 1), lambda xp, x, shape: x)


ARRANGEMENTS = {
    "dense": Arrangement(tuple, lambda xp, x, shape: x),
    "offset": Arrangement(
        lambda shape: (math.prod(shape) + 2,), lambda xp, x, shape: xp.reshape(x[1:-1], shape)
    ),
    "transposed": _swapped(-2, -1),
    "batches_swapped": _swapped(0, 1),
    "heads_inside": _swapped(-3, -2),
    "stepped": _sliced(lambda size: 2 * size, slice(None, None, 2)),
    "padded": _sliced(lambda size: size + 8, slice(-8)),
    "flipped": _sliced(lambda size: size, slice(None, None, -1)),
    "upside_down": Arrangement(tuple, lambda xp, x, shape: x[::-1]),
    "broadcast": _repeated(0),
    "broadcast_last": _repeated(-1),
}


@dataclass(frozen=True)
class Input:
    """A tensor that is made only when its sample runs. `fill(rng, shape, dtype)` gives values."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    fill: Callable = varied
    layout: str = "dense"

    def __str__(self):
        notes = [note for note in (self.fill.__name__, self.layout) if note not in _USUAL]
        return ":".join([self.dtype, "x".join(map(str, self.shape)) or "0d", *notes])

    def storage(self, rng):
        """The array to upload. What the view leaves out holds NaN, or 7, to expose stray reads."""
        arrangement = ARRANGEMENTS[self.layout]
        poison = NAN if self.dtype in FLOATS + COMPLEX + FLOAT8 else 7
        stored = np.full(arrangement.stored(self.shape), poison).astype(named(self.dtype))
        view = arrangement.view(np, stored, self.shape)
        view[...] = np.asarray(self.fill(rng, view.shape, self.dtype)).astype(stored.dtype)
        return stored

    def view(self, stored):
        """The input as a view of its storage, which is an array or a tensor."""
        xp = np if isinstance(stored, np.ndarray) else ops
        view = ARRANGEMENTS[self.layout].view(xp, stored, self.shape)
        return view if view.shape == self.shape else xp.broadcast_to(view, self.shape)


_USUAL = ("varied", "dense")


def given(values, dtype="float32", layout="dense"):
    """An input that holds exactly these values."""

    def listed(rng, shape, dtype):
        return values

    return Input(np.shape(values), dtype, listed, layout)
