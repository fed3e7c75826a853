"""The writes behind `tensor[index] = value`, `+=` and its kin."""

from collections.abc import Sequence

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.elementwise import (
    Add,
    Binary,
    Div,
    FloorDivide,
    Mul,
    Pointwise,
    Pow,
    Remainder,
    Sub,
)
from baracuda_protocol.elementwise_logic import (
    BitwiseAnd,
    BitwiseLeftShift,
    BitwiseOr,
    BitwiseRightShift,
    BitwiseXor,
)
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.shape import check_fits


def check_writable(target: Layout) -> None:
    if target.may_overlap:
        raise InvalidRequestError("elements of the destination share memory; clone it first")


class InPlace(Pointwise):
    """Turns a pointwise op into one that stores its result in its first operand."""

    in_place = True

    def function(self) -> str:
        return super().function().removesuffix("InPlace")

    def infer(self) -> Sequence[Layout]:
        (result,) = super().infer()
        target = self.tensors()[0].layout
        if result.shape != target.shape:
            raise InvalidRequestError(f"shape {result.shape} cannot be written to {target.shape}")
        if dtypes.kind(result.dtype) > dtypes.kind(target.dtype):
            raise InvalidRequestError(f"a {result.dtype} result does not fit {target.dtype}")
        check_writable(target)
        return [target]


class Assign(InPlace, Binary):
    """Copies `other` into `input`, broadcasting and converting it."""

    accepts = dtypes.STORABLE

    def common_dtype(self) -> DType:
        return self.tensors()[0].dtype

    def check_scalars(self) -> None:
        if isinstance(self.other, int | float | complex):
            check_fits(self.other, self.common_dtype())


class AddInPlace(InPlace, Add):
    """`input += other`."""


class SubInPlace(InPlace, Sub):
    """`input -= other`."""


class MulInPlace(InPlace, Mul):
    """`input *= other`."""


class DivInPlace(InPlace, Div):
    """`input /= other`."""


class FloorDivideInPlace(InPlace, FloorDivide):
    """`input //= other`."""


class RemainderInPlace(InPlace, Remainder):
    """`input %= other`."""


class PowInPlace(InPlace, Pow):
    """`input **= exponent`."""


class BitwiseAndInPlace(InPlace, BitwiseAnd):
    """`input &= other`."""


class BitwiseOrInPlace(InPlace, BitwiseOr):
    """`input |= other`."""


class BitwiseXorInPlace(InPlace, BitwiseXor):
    """`input ^= other`."""


class BitwiseLeftShiftInPlace(InPlace, BitwiseLeftShift):
    """`input <<= other`."""


class BitwiseRightShiftInPlace(InPlace, BitwiseRightShift):
    """`input >>= other`."""
