"""Elementwise ops that compare, choose, or work on truth values and bits."""

from collections.abc import Sequence

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import BOOL, FLOATS, INTEGERS, NUMBERS, DType
from baracuda_protocol.elementwise import Binary, Pointwise, Unary, promoted
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import OptionalValue, Value
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import message
from baracuda_protocol.shape import check_fits


class Maximum(Binary):
    """The larger of each pair, or NaN if either is NaN."""

    accepts = FLOATS | INTEGERS


class Minimum(Binary):
    """The smaller of each pair, or NaN if either is NaN."""

    accepts = FLOATS | INTEGERS


class Fmax(Binary):
    """The larger of each pair. If only one is NaN, the other."""


class Fmin(Binary):
    """The smaller of each pair. If only one is NaN, the other."""


@message
class _Bounded(Pointwise):
    input: Operand
    min: OptionalValue = None
    max: OptionalValue = None


class Clamp(_Bounded):
    """`minimum(maximum(input, min), max)`. One of the bounds may be left out."""

    accepts = FLOATS | INTEGERS

    @property
    def per_call(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset(name for name in ("min", "max") if getattr(self, name) is not None)

    def function(self) -> str:
        return "Minimum" if self.min is None else "Maximum" if self.max is None else "Clamp"

    def infer(self) -> Sequence[Layout]:
        if not self.per_call:
            raise InvalidRequestError("give at least one of min and max")
        return super().infer()

    def check_scalars(self) -> None:
        for bound in (self.min, self.max):
            if isinstance(bound, int):
                check_fits(bound, self.common_dtype())


class Comparison(Binary):
    accepts = FLOATS | INTEGERS | BOOL

    def result_dtype(self) -> DType:
        return dtypes.named("bool")


class Eq(Comparison):
    """`input == other`."""

    accepts = NUMBERS | BOOL


class Ne(Comparison):
    """`input != other`."""

    accepts = NUMBERS | BOOL


class Lt(Comparison):
    """`input < other`."""


class Le(Comparison):
    """`input <= other`."""


class Gt(Comparison):
    """`input > other`."""


class Ge(Comparison):
    """`input >= other`."""


@message
class Where(Pointwise):
    """`input` where `condition` holds, and `other` elsewhere."""

    accepts = dtypes.ALL
    condition: Operand
    input: Value
    other: Value

    def common_dtype(self) -> DType:
        return promoted(self.input, self.other)

    def operand_dtype(self, name: str) -> DType:
        return self.condition.dtype if name == "condition" else self.common_dtype()

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.condition.dtype, BOOL, "condition")
        return super().infer()


@message
class MaskedFill(Pointwise):
    """The input, with `value` where `mask` holds. `value` is a number or a 0-d tensor."""

    accepts = dtypes.ALL
    input: Operand
    mask: Operand
    value: Value

    def common_dtype(self) -> DType:
        return self.input.dtype

    def operand_dtype(self, name: str) -> DType:
        return self.mask.dtype if name == "mask" else self.input.dtype

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.mask.dtype, BOOL, "mask")
        if isinstance(self.value, Operand) and self.value.ndim:
            raise InvalidRequestError(f"value has shape {self.value.shape}, but must be one number")
        return super().infer()

    def check_scalars(self) -> None:
        if not isinstance(self.value, Operand):
            check_fits(self.value, self.input.dtype)


class _Predicate(Unary):
    accepts = NUMBERS
    floating = True

    def result_dtype(self) -> DType:
        return dtypes.named("bool")


class Isnan(_Predicate):
    """Whether each element, or either of its parts, is NaN."""


class Isinf(_Predicate):
    """Whether each element, or either of its parts, is infinite."""


class Isfinite(_Predicate):
    """Whether each element is neither infinite nor NaN."""


class _Logical(Pointwise):
    """Any value but 0 counts as true."""

    accepts = BOOL

    def common_dtype(self) -> DType:
        return dtypes.named("bool")

    def infer(self) -> Sequence[Layout]:
        for name, value in self.operands().items():
            dtypes.require(promoted(value), NUMBERS | BOOL, name)
        return super().infer()


class LogicalNot(_Logical, Unary):
    """Whether each element is 0."""


class LogicalAnd(_Logical, Binary):
    """Whether neither is 0."""


class LogicalOr(_Logical, Binary):
    """Whether either is not 0."""


class LogicalXor(_Logical, Binary):
    """Whether exactly one is 0."""


class BitwiseNot(Unary):
    """`~input`."""

    accepts = INTEGERS | BOOL


class _Bitwise(Binary):
    accepts = INTEGERS | BOOL


class BitwiseAnd(_Bitwise):
    """`input & other`."""


class BitwiseOr(_Bitwise):
    """`input | other`."""


class BitwiseXor(_Bitwise):
    """`input ^ other`."""


class BitwiseLeftShift(Binary):
    """`input << other`. A shift that is negative, or as wide as the dtype, gives 0."""

    accepts = INTEGERS


class BitwiseRightShift(Binary):
    """`input >> other`. A shift that is negative, or as wide as the dtype, leaves only the sign."""

    accepts = INTEGERS
