"""Ops that compute each element of the result from the same element of their operands."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import ClassVar, Literal, TypeGuard

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import BOOL, COMPLEX, FLOATS, INTEGERS, NUMBERS, DType
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import DTypeField, Scalar, Value
from baracuda_protocol.layout import Layout, broadcast_shapes
from baracuda_protocol.operand import Number, Operand
from baracuda_protocol.request import Request, message


def is_tensor(value: Operand | complex) -> TypeGuard[Operand]:
    return isinstance(value, Operand) and not isinstance(value, Number)


def _number_dtype(number: Operand | complex) -> DType:
    return dtypes.of_scalar(number.dtype.type().item() if isinstance(number, Operand) else number)


def promoted(*values: Operand | complex) -> DType:
    """`torch.result_type`: tensors with dimensions outrank 0-d ones, which outrank numbers."""
    tensors = list(filter(is_tensor, values))
    return dtypes.promote_tiers(
        [
            [tensor.dtype for tensor in tensors if tensor.ndim],
            [tensor.dtype for tensor in tensors if not tensor.ndim],
            [_number_dtype(value) for value in values if not is_tensor(value)],
        ]
    )


class Pointwise(Request):
    """Operands are broadcast, converted to a common dtype and passed to one scalar function."""

    family = "elementwise"
    accepts: ClassVar[frozenset[str]] = FLOATS
    """The common dtypes that the function is defined for."""
    floating: ClassVar[bool] = False
    """Whether integers and booleans become float32."""
    rounds_scalars: ClassVar[bool] = True
    """Whether a number beside a half-precision tensor is rounded to that precision first."""

    def function(self) -> str:
        """The name of the CUDA functor, and of its NumPy twin."""
        return type(self).__name__

    def operands(self) -> dict[str, Operand | complex]:
        fields = vars(self).items()
        return {n: v for n, v in fields if isinstance(v, Operand) or n in self.per_call}

    def common_dtype(self) -> DType:
        dtype = promoted(*self.operands().values())
        return dtypes.named("float32") if self.floating and dtypes.is_exact(dtype) else dtype

    def operand_dtype(self, name: str) -> DType:
        """The dtype that an operand is converted to before the function sees it."""
        common = self.common_dtype()
        rounded = self.rounds_scalars or is_tensor(getattr(self, name))
        return common if rounded else dtypes.widened(common)

    def result_dtype(self) -> DType:
        return self.common_dtype()

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.common_dtype(), self.accepts, "the dtype")
        shape = broadcast_shapes(*(tensor.shape for tensor in self.tensors()))
        return [Layout.dense(shape, self.result_dtype())]


@message
class Unary(Pointwise):
    input: Operand


class Parametric(Unary):
    """Its numbers shape the function, and have no say in the dtype."""

    rounds_scalars = False

    def common_dtype(self) -> DType:
        dtype = self.input.dtype
        return dtypes.named("float32") if self.floating and dtypes.is_exact(dtype) else dtype

    def infer(self) -> Sequence[Layout]:
        for name, value in self.operands().items():
            if name != "input" and dtypes.is_complex(promoted(value)):
                raise InvalidRequestError(f"{name} must be real")
        return super().infer()


@message
class Binary(Pointwise):
    input: Value
    other: Value


class Neg(Unary):
    """Each element negated."""

    accepts = NUMBERS


class Abs(Unary):
    """The magnitude of each element, which is real for a complex input."""

    accepts = NUMBERS

    def result_dtype(self) -> DType:
        return dtypes.real_of(self.input.dtype)


class Square(Unary):
    """`input * input`."""

    accepts = NUMBERS


class Cube(Unary):
    """`input ** 3`."""


class Reciprocal(Unary):
    """`1 / input`."""

    accepts = FLOATS | COMPLEX
    floating = True


@message
class Cast(Unary):
    """The input in another dtype, or itself if it has that one, as `Tensor.to` gives it.

    To float8 and 4-bit it saturates. 4-bit values pack two to a byte, low nibble first.
    """

    accepts = dtypes.STORABLE
    dtype: DTypeField

    def function(self) -> str:
        return "Identity"

    def views(self) -> Sequence[Layout] | None:
        return [self.input.layout] if self.dtype == self.input.dtype else None

    def result_dtype(self) -> DType:
        dtype: DType = self.dtype
        return dtype


class Arithmetic(Binary):
    accepts = NUMBERS
    rounds_scalars = False


@message
class _Scaled(Arithmetic):
    _: KW_ONLY
    alpha: Scalar = 1

    def common_dtype(self) -> DType:
        return promoted(self.input, self.other)

    def infer(self) -> Sequence[Layout]:
        results = super().infer()
        if dtypes.kind(dtypes.of_scalar(self.alpha)) > dtypes.kind(self.common_dtype()):
            raise InvalidRequestError(f"alpha={self.alpha} does not fit {self.common_dtype()}")
        return results


class Add(_Scaled):
    """`input + alpha * other`."""


class Sub(_Scaled):
    """`input - alpha * other`."""

    def infer(self) -> Sequence[Layout]:
        if any(dtypes.name_of(promoted(value)) in BOOL for value in (self.input, self.other)):
            raise InvalidRequestError("a bool cannot be part of a subtraction; cast it first")
        return super().infer()


class Mul(Arithmetic):
    """`input * other`."""


@message
class Div(Arithmetic):
    """`input / other`, rounded towards zero or down if `rounding_mode` says so."""

    _: KW_ONLY
    rounding_mode: Literal["trunc", "floor"] | None = None

    def function(self) -> str:
        return {None: "Div", "trunc": "TruncDivide", "floor": "FloorDivide"}[self.rounding_mode]

    def common_dtype(self) -> DType:
        dtype = super().common_dtype()
        if self.rounding_mode:
            dtypes.require(dtype, FLOATS | INTEGERS, "with a rounding_mode, the dtype")
            return dtype
        return dtypes.named("float32") if dtypes.is_exact(dtype) else dtype


class FloorDivide(Arithmetic):
    """`input // other`, as Python rounds it. An integer divided by zero gives 0."""

    accepts = FLOATS | INTEGERS


class Remainder(Binary):
    """`input % other`, with the sign of `other`. An integer divided by zero leaves 0."""

    accepts = FLOATS | INTEGERS


class Fmod(Binary):
    """What `input / other` leaves, with the sign of `input`. An integer by zero leaves 0."""

    accepts = FLOATS | INTEGERS


@message
class Pow(Pointwise):
    """`input ** exponent`."""

    accepts = NUMBERS
    input: Value
    exponent: Value

    def check_scalars(self) -> None:
        negative = type(self.exponent) is int and self.exponent < 0
        if negative and dtypes.is_exact(self.common_dtype()):
            raise InvalidRequestError("integers cannot be raised to a negative integer power")
