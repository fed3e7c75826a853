"""Ops that fold dimensions away."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import ClassVar, Literal

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import BOOL, COMPLEX, FLOATS, INTEGERS, NUMBERS, DType
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import DTypeField, Int, Ints
from baracuda_protocol.layout import Layout, Shape, resolve_dims
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Composite, Request, message


class Reduction(Request):
    """Its one tensor is converted to `read_dtype`, and folded over some dimensions."""

    family = "reduce"
    accepts: ClassVar[frozenset[str]]

    @property
    def operand(self) -> Operand:
        return self.tensors()[0]

    def asked(self) -> tuple[Shape | None, bool]:
        """The dimensions, of which none or an empty tuple means all, and whether they are kept."""
        raise NotImplementedError

    def reduced_dims(self) -> Shape:
        dims, ndim = self.asked()[0], self.operand.ndim
        return resolve_dims(dims, ndim) if dims else tuple(range(ndim))

    def count(self) -> int:
        """How many elements make one result."""
        return math.prod(self.operand.shape[d] for d in self.reduced_dims())

    def divisor(self) -> float:
        return float(self.count())

    def has_identity(self) -> bool:
        return True

    def read_dtype(self) -> DType:
        return self.operand.dtype

    def result_dtype(self) -> DType:
        return self.read_dtype()

    def result_shape(self) -> Shape:
        dims, keeps, sizes = self.reduced_dims(), self.asked()[1], enumerate(self.operand.shape)
        return tuple(1 if d in dims else size for d, size in sizes if keeps or d not in dims)

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.operand.dtype, NUMBERS | BOOL, "input")
        dtypes.require(self.read_dtype(), self.accepts, "the dtype")
        if not (self.count() or self.has_identity()):
            raise InvalidRequestError(
                f"a reduced dimension of shape {self.operand.shape} is empty, so it has no result"
            )
        return [Layout.dense(self.result_shape(), self.result_dtype())]


@message
class _OverDims(Reduction):
    input: Operand
    dim: Ints | None = None
    keepdim: bool = False

    def asked(self) -> tuple[Shape | None, bool]:
        return self.dim, self.keepdim


@message
class _Total(_OverDims):
    _: KW_ONLY
    dtype: DTypeField | None = None

    def read_dtype(self) -> DType:
        own = self.input.dtype
        widens = dtypes.is_exact(own) and "int64" in self.accepts
        return self.dtype if self.dtype is not None else dtypes.named("int64") if widens else own


class Sum(_Total):
    """The sum over `dim`. Integers and booleans give int64."""

    accepts = NUMBERS | BOOL


class Prod(_Total):
    """The product over `dim`, which may be several. Integers and booleans give int64."""

    accepts = NUMBERS


class Mean(_Total):
    """The mean over `dim`."""

    accepts = FLOATS | COMPLEX


class _Peak(_OverDims):
    accepts = FLOATS | INTEGERS

    def has_identity(self) -> bool:
        return False


class Amax(_Peak):
    """The largest value over `dim`, or NaN if there is one."""


class Amin(_Peak):
    """The smallest value over `dim`, or NaN if there is one."""


@message
class PlaceOfPeak(Reduction):
    accepts = FLOATS | INTEGERS
    input: Operand
    dim: Int | None = None
    keepdim: bool = False

    def asked(self) -> tuple[Shape | None, bool]:
        return None if self.dim is None else (self.dim,), self.keepdim

    def has_identity(self) -> bool:
        return False

    def result_dtype(self) -> DType:
        return dtypes.named("int64")


class Argmax(PlaceOfPeak):
    """The index along `dim`, or in the flattened input, of the first NaN or largest value."""


class Argmin(PlaceOfPeak):
    """The index along `dim`, or in the flattened input, of the first NaN or smallest value."""


@message
class Deviation(Reduction):
    accepts = FLOATS | COMPLEX
    input: Operand
    dim: Ints | None = None
    _: KW_ONLY
    correction: float = 1
    keepdim: bool = False

    def asked(self) -> tuple[Shape | None, bool]:
        return self.dim, self.keepdim

    def divisor(self) -> float:
        return float(max(self.count() - self.correction, 0)) if self.count() else 0.0

    def result_dtype(self) -> DType:
        return dtypes.real_of(self.input.dtype)


class Var(Deviation):
    """The variance over `dim`, with `correction` taken off the count."""


class Std(Deviation):
    """The standard deviation over `dim`, with `correction` taken off the count."""


class Logsumexp(_OverDims):
    """The logarithm of the sum of exponentials over `dim`, without overflow."""

    accepts = FLOATS


@message
class VectorNorm(Reduction):
    """The norm over `dim`, for an `ord` of 1, 2 or infinity. With `dtype`, `x` is cast first."""

    accepts = FLOATS | COMPLEX
    x: Operand
    ord: float = 2
    dim: Ints | None = None
    keepdim: bool = False
    _: KW_ONLY
    dtype: DTypeField | None = None

    def asked(self) -> tuple[Shape | None, bool]:
        return self.dim, self.keepdim

    def has_identity(self) -> bool:
        return self.ord != math.inf

    def read_dtype(self) -> DType:
        return self.x.dtype if self.dtype is None else self.dtype

    def result_dtype(self) -> DType:
        return dtypes.real_of(self.read_dtype())

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.x.dtype, self.accepts, "x")
        if dtypes.is_complex(self.x.dtype) != dtypes.is_complex(self.read_dtype()):
            raise InvalidRequestError(f"x is {self.x.dtype}, and cannot be read as {self.dtype}")
        if self.ord not in (1, 2, math.inf):
            raise InvalidRequestError(f"ord={self.ord} is not supported; use 1, 2 or infinity")
        return super().infer()


class _Truth(_OverDims):
    accepts = FLOATS | INTEGERS | BOOL

    def reduced_dims(self) -> Shape:
        return () if self.dim == () else super().reduced_dims()

    def result_dtype(self) -> DType:
        return dtypes.named("uint8" if dtypes.name_of(self.input.dtype) == "uint8" else "bool")


class All(_Truth):
    """Whether no value over `dim` is zero. As in PyTorch, uint8 gives uint8."""


class Any(_Truth):
    """Whether some value over `dim` is not zero. As in PyTorch, uint8 gives uint8."""


@message
class CountNonzero(Reduction):
    """How many values over `dim` are not zero."""

    accepts = FLOATS | INTEGERS | BOOL
    input: Operand
    dim: Ints | None = None

    def asked(self) -> tuple[Shape | None, bool]:
        return self.dim, False

    def result_dtype(self) -> DType:
        return dtypes.named("int64")


@message
class ReduceTo(Reduction):
    """Undoes a broadcast from `shape`, by folding with `op`."""

    accepts = FLOATS
    input: Operand
    shape: Ints
    op: Literal["sum", "prod", "max", "min"] = "sum"

    def reduced_dims(self) -> Shape:
        Layout.dense(self.shape, self.input.dtype).broadcast_to(self.input.shape)
        padded = (1,) * (self.input.ndim - len(self.shape)) + self.shape
        return tuple(d for d, size in enumerate(padded) if size == 1)

    def has_identity(self) -> bool:
        return self.op in ("sum", "prod")

    def result_shape(self) -> Shape:
        return tuple(self.shape)


@message
class Trace(Composite):
    """The sum of a matrix's diagonal."""

    family = "reduce"
    input: Operand

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, FLOATS | COMPLEX, "input")
        if self.input.ndim != 2:
            raise InvalidRequestError(f"input has shape {self.input.shape}, not that of a matrix")
        return [Layout.dense((), self.input.dtype)]
