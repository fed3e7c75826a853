"""BLAS on matrices: products, sums and triangular solves."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Literal, TypeAlias

from baracuda_protocol import dtypes
from baracuda_protocol.blas_vectors import Combination, check_factors
from baracuda_protocol.dtypes import COMPLEX, FLOAT8, FLOATS, REALS
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import DTypeField, Value
from baracuda_protocol.layout import Layout, Shape, broadcast_shapes
from baracuda_protocol.operand import Number, Operand
from baracuda_protocol.request import Composite, Request, message, require_tensor, shared_dtype
from baracuda_protocol.solver_systems import SolveTriangular

Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu"] | None

MAX_INTEGER_TERMS = 2**17 - 1
"""So many products of 8-bit integers cannot overflow 32 bits."""
_BYTES = frozenset({"int8", "uint8"})


def _product_shape(left: Shape, right: Shape) -> Shape:
    if not left or not right or left[-1] != right[-2:][0]:
        raise InvalidRequestError(f"shapes {left} and {right} cannot be multiplied")
    batch = broadcast_shapes(left[:-2], right[:-2])
    return (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))


def _require_rank(rank: int, **tensors: Operand) -> None:
    for name, tensor in tensors.items():
        if tensor.ndim < rank:
            what = "a matrix" if rank == 2 else "a vector"
            raise InvalidRequestError(f"{name} has shape {tensor.shape}, which is not {what}")


def function_of(activation: Activation) -> str:
    """The name of its CUDA functor, and of its NumPy twin."""
    return (activation or "identity").title().replace("_", "")


@message
class Matmul(Request):
    """The matrix product, batched and broadcast. float32 is IEEE unless `tf32` is set."""

    family = "blas"
    input: Operand
    other: Operand
    _: KW_ONLY
    tf32: bool = False

    def infer(self) -> Sequence[Layout]:
        dtype = shared_dtype(FLOATS | COMPLEX, input=self.input, other=self.other)
        return [Layout.dense(_product_shape(self.input.shape, self.other.shape), dtype)]


@message
class Linear(Request):
    """`activation(input @ weight.T + bias)`."""

    family = "blas"
    input: Operand
    weight: Operand
    bias: Operand | None = None
    _: KW_ONLY
    activation: Activation = None
    tf32: bool = False

    def infer(self) -> Sequence[Layout]:
        dtype = shared_dtype(FLOATS, input=self.input, weight=self.weight, bias=self.bias)
        rows, weight = self.input.shape, self.weight.shape
        if not rows or len(weight) not in (1, 2) or rows[-1] != weight[-1]:
            raise InvalidRequestError(f"an input of shape {rows} does not fit weight {weight}")
        shape = _product_shape(rows, weight[::-1])
        if self.bias is not None:
            self.bias.layout.broadcast_to(shape)
        return [Layout.dense(shape, dtype)]


class Update(Request):
    """`alpha * left @ right + beta * addend`. If `beta` is 0, the addend is not read."""

    family = "blas"
    alpha: Value
    beta: Value
    tf32: bool

    def terms(self) -> tuple[Operand, Operand, Operand | None]:
        """The left and right matrices, and the addend. It checks their ranks and dtypes."""
        raise NotImplementedError

    def product_shape(self) -> Shape:
        left, right, _ = self.terms()
        return _product_shape(left.shape, right.shape)

    def infer(self) -> Sequence[Layout]:
        (left, _, addend), shape = self.terms(), self.product_shape()
        check_factors(self, left.dtype)
        if addend is not None:
            addend.layout.broadcast_to(shape)
        return [Layout.dense(shape, left.dtype)]


@message
class Gemm(Update):
    """`alpha * a @ b + beta * c`, batched and broadcast. If `beta` is 0, `c` is not read."""

    a: Operand
    b: Operand
    c: Operand | None = None
    alpha: Value = 1
    beta: Value = 0
    _: KW_ONLY
    tf32: bool = False

    def terms(self) -> tuple[Operand, Operand, Operand | None]:
        shared_dtype(FLOATS | COMPLEX, a=self.a, b=self.b, c=self.c)
        _require_rank(2, a=self.a, b=self.b)
        return self.a, self.b, self.c


@message
class Gemv(Update):
    """`alpha * a @ x + beta * y`, for a vector `x`, or one for each matrix of a batch."""

    a: Operand
    x: Operand
    y: Operand | None = None
    alpha: Value = 1
    beta: Value = 0
    _: KW_ONLY
    tf32: bool = False

    def terms(self) -> tuple[Operand, Operand, Operand | None]:
        shared_dtype(REALS | COMPLEX, a=self.a, x=self.x, y=self.y)
        _require_rank(2, a=self.a)
        _require_rank(1, x=self.x)
        if self.a.shape[-1] != self.x.shape[-1]:
            raise InvalidRequestError(f"a of shape {self.a.shape} does not fit x {self.x.shape}")
        return self.a, Operand(self.x.layout.insert(self.x.ndim), self.x.handle), self.y

    def product_shape(self) -> Shape:
        return super().product_shape()[:-1]


@message
class Syrk(Update):
    """`alpha * a @ a.T + beta * c`, batched, with both triangles filled and no conjugation."""

    a: Operand
    c: Operand | None = None
    alpha: Value = 1
    beta: Value = 0
    _: KW_ONLY
    tf32: bool = False

    def terms(self) -> tuple[Operand, Operand, Operand | None]:
        shared_dtype(REALS | COMPLEX, a=self.a, c=self.c)
        _require_rank(2, a=self.a)
        return self.a, Operand(self.a.layout.swap(-2, -1), self.a.handle), self.c


@message
class Geam(Combination):
    """`alpha * a + beta * b`, broadcast."""

    a: Operand
    b: Operand
    alpha: Value = 1
    beta: Value = 1


@message
class Ger(Combination):
    """`alpha * outer(x, y) + a`. With `conjugate`, `y` is conjugated."""

    accepts = REALS | COMPLEX
    x: Operand
    y: Operand
    a: Operand | None = None
    alpha: Value = 1
    conjugate: bool = False

    def function(self) -> str:
        return "Gerc" if self.conjugate else "Ger"

    def operands(self) -> dict[str, Operand | complex]:
        column = Operand(self.x.layout.insert(self.x.ndim), self.x.handle)
        addend = {} if self.a is None else {"a": self.a}
        return {"x": column, "y": self.y, "alpha": self.alpha, **addend}

    def infer(self) -> Sequence[Layout]:
        if (self.x.ndim, self.y.ndim) != (1, 1):
            raise InvalidRequestError(f"shapes {self.x.shape} and {self.y.shape} are not vectors")
        shape, dtype = self.x.shape + self.y.shape, self.common_dtype()
        check_factors(self, dtype)
        if self.a is not None:
            self.a.layout.broadcast_to(shape)
        return [Layout.dense(shape, dtype)]


@message
class Trsm(Composite):
    """X such that `a @ X = alpha * b`, or `X @ a` if not `left`, for triangular matrices `a`."""

    family = "blas"
    a: Operand
    b: Operand
    upper: bool
    left: bool = True
    unitriangular: bool = False
    alpha: Value = 1

    def infer(self) -> Sequence[Layout]:
        check_factors(self, shared_dtype(REALS | COMPLEX, a=self.a, b=self.b))
        return SolveTriangular(self.a, self.b, upper=self.upper, left=self.left).infer()


@message
class ScaledMatmul(Request):
    """`activation(scale_a * scale_b * (a @ b) + bias)`, for two float8 or two 8-bit matrices.

    A scale is one number, or float32 with one for each row of `a` or each column of `b`. The bias
    has one for each column. If it is int32 it is added before the scales, to the exact product.
    """

    family = "blas"
    a: Operand
    b: Operand
    scale_a: Value
    scale_b: Value
    bias: Operand | None = None
    activation: Activation = None
    out_dtype: DTypeField = dtypes.named("float32")

    def scale_layout(self, name: str) -> Layout:
        """That of a scale which is a tensor, as it broadcasts to the result."""
        scale: Operand = getattr(self, name)
        if not isinstance(scale, Number):
            dtypes.require(scale.dtype, frozenset({"float32"}), name)
        if scale.layout.size == 1:
            return scale.layout.take(())
        wanted = (self.a.shape[0], 1) if name == "scale_a" else (1, self.b.shape[1])
        layout = scale.layout.insert(int(name == "scale_a")) if scale.ndim == 1 else scale.layout
        if layout.shape != wanted:
            raise InvalidRequestError(f"{name} has shape {scale.shape}, not () or {wanted}")
        return layout

    def infer(self) -> Sequence[Layout]:
        a, b = self.a, self.b
        dtypes.require(a.dtype, FLOAT8 | _BYTES, "a")
        is_exact = dtypes.is_exact(a.dtype)
        dtypes.require(b.dtype, _BYTES if is_exact else FLOAT8, "b")
        dtypes.require(self.out_dtype, dtypes.HALVES | {"float32"}, "out_dtype")
        if (a.ndim, b.ndim) != (2, 2):
            raise InvalidRequestError(f"shapes {a.shape} and {b.shape} are not of two matrices")
        shape = _product_shape(a.shape, b.shape)
        if is_exact and a.shape[1] > MAX_INTEGER_TERMS:
            raise InvalidRequestError(f"a row of integers may be {MAX_INTEGER_TERMS:,} long")
        check_factors(self, dtypes.named("float32"), of_any_shape=True)
        for name in ("scale_a", "scale_b"):
            if isinstance(getattr(self, name), Operand):
                self.scale_layout(name)
        allowed = frozenset(["float32", "int32"][: 1 + is_exact])
        require_tensor("bias", self.bias, allowed, shape[1:])
        return [Layout.dense(shape, self.out_dtype)]
