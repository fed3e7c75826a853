"""Ops that make a tensor from nothing, or copy one."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import FLOATS, INTEGERS, DType
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import DTypeField, Int, Ints, Scalar
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message


def check_fits(value: complex, dtype: DType) -> None:
    """Refuses a number that would lose its imaginary part or wrap around in `dtype`."""
    name = dtypes.name_of(dtype)
    fits = not value.imag or name in dtypes.COMPLEX | dtypes.BOOL
    if name in INTEGERS:
        limits = np.iinfo(dtype)
        fits = fits and limits.min <= value.real <= limits.max
    if not fits:
        raise InvalidRequestError(f"{value} does not fit in {dtype}")


def _new(shape: Shape, dtype: DType | None, allowed: frozenset[str] = dtypes.ALL) -> list[Layout]:
    dtype = dtypes.named("float32") if dtype is None else dtype
    dtypes.require(dtype, allowed, "dtype")
    return [Layout.dense(shape, dtype)]


def _require_real(*values: complex) -> None:
    if any(isinstance(value, complex) for value in values):
        raise InvalidRequestError("the bounds of a range must be real")


def _check_ends(dtype: DType | None, *ends: float) -> None:
    """An integer dtype drops fractions, and must hold what is left."""
    if dtype is not None and dtypes.name_of(dtype) in INTEGERS:
        for end in ends:
            check_fits(math.trunc(end) if math.isfinite(end) else end, dtype)


@message
class _Sized(Request):
    family = "shape"
    size: Ints
    _: KW_ONLY
    dtype: DTypeField | None = None

    def infer(self) -> Sequence[Layout]:
        return _new(self.size, self.dtype)


class Empty(_Sized):
    """A tensor whose values are whatever its memory held."""


class Zeros(_Sized):
    """A tensor of zeros."""


class Ones(_Sized):
    """A tensor of ones."""


@message
class Full(_Sized):
    """A tensor holding one value, whose type gives the default dtype."""

    fill_value: Scalar

    def infer(self) -> Sequence[Layout]:
        default = dtypes.of_scalar(self.fill_value)
        return _new(self.size, default if self.dtype is None else self.dtype)

    def check_scalars(self) -> None:
        if self.dtype is not None:
            check_fits(self.fill_value, self.dtype)


@message
class Eye(Request):
    """An `n` by `m` matrix with ones on its diagonal."""

    family = "shape"
    n: Int
    m: Int | None = None
    _: KW_ONLY
    dtype: DTypeField | None = None

    def infer(self) -> Sequence[Layout]:
        return _new((self.n, self.n if self.m is None else self.m), self.dtype)


@message
class Arange(Request):
    """The values from `start` up to, and without, `end`."""

    family = "shape"
    start: Scalar
    end: Scalar
    step: Scalar = 1
    _: KW_ONLY
    dtype: DTypeField | None = None

    @property
    def is_integral(self) -> bool:
        return all(isinstance(value, int) for value in (self.start, self.end, self.step))

    def split(self) -> tuple[Hashable, list[Any], list[complex]]:
        key, handles, scalars = super().split()
        return (key, *scalars), handles, scalars  # These numbers decide the shape.

    def infer(self) -> Sequence[Layout]:
        _require_real(self.start, self.end, self.step)
        span, step = self.end.real - self.start.real, self.step.real
        if not (step and math.isfinite(step) and math.isfinite(span / step) and span / step >= 0):
            raise InvalidRequestError(f"step {step} does not lead from {self.start} to {self.end}")
        length = int(-(-span // step)) if self.is_integral else math.ceil(span / step)
        default = dtypes.named("int64") if self.is_integral else None
        dtype = default if self.dtype is None else self.dtype
        if length:
            _check_ends(dtype, self.start.real, self.start.real + (length - 1) * step)
        return _new((length,), dtype, FLOATS | INTEGERS)


@message
class Linspace(Request):
    """`steps` evenly spaced values from `start` to `end`, both included."""

    family = "shape"
    start: Scalar
    end: Scalar
    steps: Int
    _: KW_ONLY
    dtype: DTypeField | None = None

    def infer(self) -> Sequence[Layout]:
        _require_real(self.start, self.end)
        return _new((self.steps,), self.dtype, FLOATS | INTEGERS)

    def check_scalars(self) -> None:
        _check_ends(self.dtype, *(self.start.real, self.end.real)[: self.steps])


@message
class Copying(Request):
    """An op whose result, unless it is a view, holds the input's elements in row-major order."""

    family = "shape"
    input: Operand

    def infer(self) -> Sequence[Layout]:
        return [Layout.dense(self.input.shape, self.input.dtype)]


class Clone(Copying):
    """A row-major copy."""


class Contiguous(Copying):
    """The input if it is row-major, or else a row-major copy."""

    def views(self) -> Sequence[Layout] | None:
        return [self.input.layout] if self.input.layout.is_contiguous else None


@message
class Reshape(Copying):
    """The same elements in another shape, one size of which may be -1. A view where possible."""

    shape: Ints

    def views(self) -> Sequence[Layout] | None:
        view = self.input.layout.reshape(self._resolved_shape())
        return None if view is None else [view]

    def infer(self) -> Sequence[Layout]:
        return [Layout.dense(self._resolved_shape(), self.input.dtype)]

    def _resolved_shape(self) -> Shape:
        total, shape = self.input.layout.size, tuple(self.shape)
        known = math.prod(size for size in shape if size != -1)
        if shape.count(-1) == 1 and known > 0:
            shape = tuple(total // known if size == -1 else size for size in shape)
        if math.prod(shape) != total or any(size < 0 for size in shape):
            raise InvalidRequestError(f"shape {self.input.shape} cannot become {self.shape}")
        return shape
