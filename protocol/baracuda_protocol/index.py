"""Ops that address one tensor by the values of another."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, PlainValidator, TypeAdapter

from baracuda_protocol import dtypes
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.fields import Int, IntOrInts, Value
from baracuda_protocol.in_place import check_writable
from baracuda_protocol.layout import Layout, Shape, resolve_dim
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message
from baracuda_protocol.shape import check_fits


@message
class Embedding(Request):
    """The rows of `weight` that `input` names. As in PyTorch, `padding_idx` changes no value."""

    family = "index"
    input: Operand
    weight: Operand
    padding_idx: Int | None = None
    max_norm: float | None = None
    norm_type: float = 2.0
    scale_grad_by_freq: bool = False
    sparse: bool = False

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, dtypes.INDICES, "input")
        dtypes.require(self.weight.dtype, dtypes.FLOATS, "weight")
        if self.weight.ndim != 2:
            raise InvalidRequestError(f"weight must be a matrix, not of shape {self.weight.shape}")
        for name, default in (("max_norm", None), ("scale_grad_by_freq", False), ("sparse", False)):
            if getattr(self, name) is not default:
                raise InvalidRequestError(f"{name} is not supported")
        rows, width = self.weight.shape
        if self.padding_idx is not None and not -rows <= self.padding_idx < rows:
            raise InvalidRequestError(f"padding_idx {self.padding_idx} is outside {rows} rows")
        if rows == 0 and self.input.layout.size:
            raise IndexOutOfRangeError("weight has no rows")
        return [Layout.dense((*self.input.shape, width), self.weight.dtype)]

    def data_error(self, status: int) -> IndexOutOfRangeError:
        """The status is the index at fault, which cannot be 0."""
        rows = self.weight.shape[0]
        return IndexOutOfRangeError(f"embedding: index {status} is outside the {rows} rows")


@message
class IndexSelect(Request):
    """The slices of `input` along `dim` that the vector `index` names."""

    family = "index"
    input: Operand
    dim: Int
    index: Operand

    def axis(self) -> int:
        return resolve_dim(self.dim, self.input.ndim)

    def slices(self) -> int:
        return self.input.shape[self.axis()] if self.input.ndim else 1

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, dtypes.ALL, "input")
        dtypes.require(self.index.dtype, dtypes.INDICES, "index")
        shape, axis, count = self.input.shape, self.axis(), self.index.layout.size
        if self.index.ndim > 1:
            raise InvalidRequestError(f"index must be a vector, not of shape {self.index.shape}")
        if not shape and count != 1:
            raise InvalidRequestError(f"a 0-d input takes one index, not {count}")
        if count and not self.slices():
            raise IndexOutOfRangeError(f"dim {self.dim} is empty")
        shape = tuple(count if d == axis else size for d, size in enumerate(shape))
        return [Layout.dense(shape, self.input.dtype)]

    def data_error(self, status: int) -> IndexOutOfRangeError:
        return _outside(self, status, self.slices())


class Select(IndexSelect):
    """`input[:, index]` for a 0-d `index`: `dim` goes, and a negative index counts from its end."""

    def infer(self) -> Sequence[Layout]:
        _require_single(self.index)
        (kept,) = super().infer()
        return [Layout.dense(_without(kept, self.axis()).shape, kept.dtype)]


@message
class AssignAt(Request):
    """`input[:, index] = value`, for the `index` of a `Select`."""

    family = "index"
    in_place = True
    input: Operand
    dim: Int
    index: Operand
    value: Value

    def axis(self) -> int:
        return resolve_dim(self.dim, self.input.ndim)

    def window(self) -> Layout:
        """The part of `input` that index 0 would write."""
        return _without(self.input.layout, self.axis())

    def infer(self) -> Sequence[Layout]:
        _require_single(self.index)
        check_writable(self.input.layout)
        if not self.input.shape[self.axis()]:
            raise IndexOutOfRangeError(f"dim {self.dim} is empty")
        if isinstance(self.value, Operand):
            self.value.layout.broadcast_to(self.window().shape)
        return [self.input.layout]

    def check_scalars(self) -> None:
        if not isinstance(self.value, Operand):
            check_fits(self.value, self.input.dtype)

    def data_error(self, status: int) -> IndexOutOfRangeError:
        return _outside(self, status, self.input.shape[self.axis()])


def _require_single(index: Operand) -> None:
    dtypes.require(index.dtype, dtypes.INDICES, "index")
    if index.ndim:
        raise InvalidRequestError(f"index must be 0-d, not of shape {index.shape}")


def _without(layout: Layout, dim: int) -> Layout:
    return layout.take([d for d in range(layout.ndim) if d != dim])


def _outside(request: Request, status: int, size: int) -> IndexOutOfRangeError:
    """The status is the index at fault, which cannot be 0."""
    return IndexOutOfRangeError(
        f"{request.op_name()}: index {status} is outside a dimension of size {size}"
    )


_INTEGERS = TypeAdapter[Any](IntOrInts, config=ConfigDict(defer_build=True))


def _start(value: Any) -> Any:
    return value if isinstance(value, Operand) else _INTEGERS.validate_python(value)


@message
class _SliceWrite(Request):
    family = "index"
    in_place = True
    dest: Operand
    src: Operand
    start: Annotated[Any, PlainValidator(_start)]
    _: KW_ONLY
    dim: Int | None = None


class WriteSlice(_SliceWrite):
    """Copies `src` into `dest`, with its first corner at `start`, and gives `dest`.

    `start` has an index for each dimension, as integers or as a tensor. With `dim`, it is one
    integer or a tensor of one element, and the other dimensions start at 0.
    """

    @property
    def per_call(self) -> frozenset[str]:  # type: ignore[override]
        """A lone integer travels with the call, while several are part of the plan."""
        return frozenset() if isinstance(self.start, tuple) else frozenset({"start"})

    def dims(self) -> Sequence[int]:
        """The dimensions that `start` has indices for."""
        ndim = self.dest.ndim
        return range(ndim) if self.dim is None else [resolve_dim(self.dim, ndim)]

    def choices(self) -> Shape:
        """How many starts fit, along each dimension."""
        return tuple(a - b + 1 for a, b in zip(self.dest.shape, self.src.shape, strict=True))

    def window(self, starts: Sequence[int]) -> Layout:
        """The part of `dest` that is written. It raises if that does not fit."""
        layout, choices = self.dest.layout._replace(shape=self.src.shape), self.choices()
        for dim, start in zip(self.dims(), starts, strict=True):
            if not 0 <= start < choices[dim]:
                raise self._misfit(start)
            layout = layout.narrow(dim, start, layout.shape[dim])
        return layout

    def infer(self) -> Sequence[Layout]:
        dest, src = self.dest.shape, self.src.shape
        if len(src) != len(dest) or not dest:
            raise InvalidRequestError(f"src {src} and dest {dest} must have one rank, above 0")
        check_writable(self.dest.layout)
        self._check_form()
        if min(self.choices()) < 1:
            raise IndexOutOfRangeError(f"shape {src} does not fit in {dest}")
        if not isinstance(self.start, Operand):
            self.window(self.start if isinstance(self.start, tuple) else [self.start])
        return [self.dest.layout]

    def _check_form(self) -> None:
        if isinstance(self.start, Operand):
            dtypes.require(self.start.dtype, dtypes.INDICES, "start")
        shape = self.start.shape if isinstance(self.start, Operand) else np.shape(self.start)
        if self.dim is None and shape != (self.dest.ndim,):
            raise InvalidRequestError(
                f"start must have {self.dest.ndim} indices, or `dim` must say where its one goes"
            )
        if self.dim is not None and math.prod(shape) != 1:
            raise InvalidRequestError("with `dim`, start must be one index")

    def check_scalars(self) -> None:
        if isinstance(self.start, int):
            (dim,) = self.dims()
            if not 0 <= self.start <= self.dest.shape[dim] - self.src.shape[dim]:
                raise self.data_error(self.start)

    def checks_data(self) -> bool:
        return isinstance(self.start, Operand)

    def data_error(self, status: int) -> IndexOutOfRangeError:
        """The status is the start at fault, which cannot be 0."""
        return IndexOutOfRangeError(f"write_slice: {self._misfit(status)}")

    def _misfit(self, start: int) -> IndexOutOfRangeError:
        return IndexOutOfRangeError(
            f"shape {self.src.shape} does not fit in {self.dest.shape} from start {start}"
        )
