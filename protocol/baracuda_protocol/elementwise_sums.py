"""Elementwise ops that multiply and add in one step."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import FLOATS, INTEGERS, DType
from baracuda_protocol.elementwise import Pointwise, promoted
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import Scalar, Value
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import message


@message
class Affine(Pointwise):
    """`scale * input + offset`."""

    accepts = FLOATS | INTEGERS
    rounds_scalars = False
    input: Operand
    scale: Value
    offset: Value


@message
class Fma(Pointwise):
    """`a * b + c`, rounded once. A number among them is first rounded to the dtype."""

    a: Value
    b: Value
    c: Value

    def function(self) -> str:
        return "FmaToOdd" if dtypes.name_of(self.common_dtype()) in dtypes.HALVES else "Fma"


@message
class Lerp(Pointwise):
    """`input + weight * (end - input)`."""

    rounds_scalars = False
    input: Operand
    end: Operand
    weight: Value


@message
class _Update(Pointwise):
    rounds_scalars = False
    input: Operand
    tensor1: Operand
    tensor2: Operand
    _: KW_ONLY
    value: Scalar = 1

    def common_dtype(self) -> DType:
        return promoted(self.input, self.tensor1, self.tensor2)

    def infer(self) -> Sequence[Layout]:
        if isinstance(self.value, complex):
            raise InvalidRequestError("value must be real")
        return super().infer()


class Addcmul(_Update):
    """`input + value * tensor1 * tensor2`."""


class Addcdiv(_Update):
    """`input + value * tensor1 / tensor2`."""
