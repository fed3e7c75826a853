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


def refuse_options(request: Request, **defaults: object) -> None:
    for name, default in defaults.items():
        if getattr(request, name) is not default:
            raise InvalidRequestError(f"{name} is not supported")


@message
class Lookup(Request):
    """The values of `input` are rows of the matrix `weight`."""

    family = "index"
    input: Operand
    weight: Operand

    def table(self) -> tuple[Shape, dtypes.DType]:
        """The shape and dtype of the values that `weight` stands for."""
        return self.weight.shape, self.weight.dtype

    def check_table(self, padding_idx: int | None) -> None:
        shape, dtype = self.table()
        dtypes.require(self.input.dtype, dtypes.INDICES, "input")
        dtypes.require(dtype, dtypes.FLOATS, "weight")
        if len(shape) != 2:
            raise InvalidRequestError(f"weight must be a matrix, not of shape {shape}")
        refuse_options(self, max_norm=None, scale_grad_by_freq=False, sparse=False)
        rows = self.weight.shape[0]
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise InvalidRequestError(f"padding_idx {padding_idx} is outside {rows} rows")
        if rows == 0 and self.input.layout.size:
            raise IndexOutOfRangeError("weight has no rows")

    def data_error(self, status: int) -> IndexOutOfRangeError:
        """The status is the index at fault, which cannot be 0."""
        rows = self.weight.shape[0]
        return IndexOutOfRangeError(f"{self.op_name()}: index {status} is outside the {rows} rows")


@message
class Embedding(Lookup):
    """The rows of `weight` that `input` names. As in PyTorch, `padding_idx` changes no value.

    The rows of a [packed weight](quantised.md) come as float32.
    """

    padding_idx: Int | None = None
    max_norm: float | None = None
    norm_type: float = 2.0
    scale_grad_by_freq: bool = False
    sparse: bool = False

    def table(self) -> tuple[Shape, dtypes.DType]:
        if packing := dtypes.packing_of(self.weight.dtype):
            return (*self.weight.shape, packing.columns), dtypes.named("float32")
        return super().table()

    def infer(self) -> Sequence[Layout]:
        self.check_table(self.padding_idx)
        (_, columns), dtype = self.table()
        return [Layout.dense((*self.input.shape, columns), dtype)]


@message
class AlongDim(Request):
    """The values of `index` are places along one dimension of `input`."""

    family = "index"
    input: Operand
    dim: Int
    index: Operand

    def axis(self) -> int:
        return resolve_dim(self.dim, self.input.ndim)

    def slices(self) -> int:
        return self.input.shape[self.axis()] if self.input.ndim else 1

    def check_index(self, allowed: frozenset[str]) -> None:
        dtypes.require(self.input.dtype, allowed, "input")
        dtypes.require(self.index.dtype, dtypes.INDICES, "index")
        if not self.slices() and self.index.layout.size:
            raise IndexOutOfRangeError(f"dim {self.dim} is empty")

    def selected_shape(self) -> Shape:
        """That of the slices which a vector of indices names."""
        shape, count = self.input.shape, self.index.layout.size
        if self.index.ndim > 1:
            raise InvalidRequestError(f"index must be a vector, not of shape {self.index.shape}")
        if not shape and count != 1:
            raise InvalidRequestError(f"a 0-d input takes one index, not {count}")
        return tuple(count if d == self.axis() else size for d, size in enumerate(shape))

    def check_within(self, name: str, but_for: int | None = None) -> None:
        """Refuses an index that reaches past the tensor in a field, outside one dimension."""
        given = getattr(self, name).shape
        own, other = self.index.shape or (1,), given or (1,)
        fits = len(own) == len(other) and all(
            d == but_for or own[d] <= other[d] for d in range(len(own))
        )
        if self.index.layout.size and not fits:
            raise InvalidRequestError(
                f"an index of shape {self.index.shape} does not lie within {name}, of shape {given}"
            )

    def data_error(self, status: int) -> IndexOutOfRangeError:
        return outside(self, status, self.slices())


class IndexSelect(AlongDim):
    """The slices of `input` along `dim` that the vector `index` names."""

    def infer(self) -> Sequence[Layout]:
        self.check_index(dtypes.ALL)
        return [Layout.dense(self.selected_shape(), self.input.dtype)]


@message
class Gather(AlongDim):
    """For each element of `index`, the element of `input` that it names along `dim`."""

    _: KW_ONLY
    sparse_grad: bool = False

    def infer(self) -> Sequence[Layout]:
        refuse_options(self, sparse_grad=False)
        self.check_index(dtypes.ALL)
        self.check_within("input", but_for=self.axis())
        return [Layout.dense(self.index.shape, self.input.dtype)]


@message
class _Subscripted(Request):
    """Addresses `input` from `dim` on. A negative index counts from the end of its dimension."""

    family = "index"
    input: Operand
    dim: Int
    index: Operand
    _: KW_ONLY
    stacked: bool = False
    """Whether `index[k]` is for dimension `dim + k`, as in `input[rows, columns]`."""

    def axes(self) -> range:
        first = resolve_dim(self.dim, self.input.ndim)
        return range(first, first + (self.index.shape[0] if self.stacked else 1))

    def sizes(self) -> Shape:
        return self.input.shape[self.axes().start : self.axes().stop]

    def picked_shape(self) -> Shape:
        shape, axes = self.input.shape, self.axes()
        return (*shape[: axes.start], *self.index.shape[self.stacked :], *shape[axes.stop :])

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.index.dtype, dtypes.INDICES, "index")
        if self.index.ndim < self.stacked or not 0 < len(self.sizes()) == len(self.axes()):
            raise InvalidRequestError(f"the index does not fit shape {self.input.shape}")
        if self.index.layout.size and not all(self.sizes()):
            raise IndexOutOfRangeError(f"dim {self.dim + self.sizes().index(0)} is empty")
        return [Layout.dense(self.picked_shape(), self.input.dtype).checked()]

    def data_error(self, status: int) -> IndexOutOfRangeError:
        return outside(self, status, *self.sizes())


class Select(_Subscripted):
    """`input[:, index]`: the dimensions of `index` take the place of `dim`."""

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, dtypes.ALL, "input")
        return super().infer()


@message
class AssignAt(_Subscripted):
    """`input[:, index] = value`. Where an index is repeated, the last one wins."""

    in_place = True
    value: Value

    def infer(self) -> Sequence[Layout]:
        (picked,) = super().infer()
        check_writable(self.input.layout)
        dtypes.refuse_packed(self.input.dtype, "input")
        if isinstance(self.value, Operand):
            dtypes.refuse_packed(self.value.dtype, "value")
            self.value.layout.broadcast_to(picked.shape)
        return [self.input.layout]

    def check_scalars(self) -> None:
        if not isinstance(self.value, Operand):
            check_fits(self.value, self.input.dtype)


def outside(request: Request, status: int, *sizes: int) -> IndexOutOfRangeError:
    """The status is the index at fault. It cannot be 0, since empty dimensions are refused."""
    size = " or ".join(map(str, dict.fromkeys(sizes)))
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
    integer or a tensor of one element, and the other dimensions start at 0. `src` is converted
    to the dtype of `dest`. A start that does not fit raises `IndexOutOfRangeError`, and changes
    nothing.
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
        dtypes.refuse_packed(self.dest.dtype, "dest")
        dtypes.refuse_packed(self.src.dtype, "src")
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
