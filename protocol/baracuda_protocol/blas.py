"""Matrix products."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Literal

from baracuda_protocol.dtypes import COMPLEX, FLOATS
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout, Shape, broadcast_shapes
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message, shared_dtype


def _product_shape(left: Shape, right: Shape) -> Shape:
    batch = broadcast_shapes(left[:-2], right[:-2])
    return (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))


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
        left, right = self.input.shape, self.other.shape
        if not left or not right or left[-1] != right[-2:][0]:
            raise InvalidRequestError(f"shapes {left} and {right} cannot be multiplied")
        return [Layout.dense(_product_shape(left, right), dtype)]


@message
class Linear(Request):
    """`activation(input @ weight.T + bias)`."""

    family = "blas"
    input: Operand
    weight: Operand
    bias: Operand | None = None
    _: KW_ONLY
    activation: Literal["relu", "gelu", "gelu_tanh", "silu"] | None = None
    tf32: bool = False

    def function(self) -> str:
        """The name of the activation's CUDA functor, and of its NumPy twin."""
        return (self.activation or "identity").title().replace("_", "")

    def infer(self) -> Sequence[Layout]:
        dtype = shared_dtype(FLOATS, input=self.input, weight=self.weight, bias=self.bias)
        rows, weight = self.input.shape, self.weight.shape
        if not rows or len(weight) not in (1, 2) or rows[-1] != weight[-1]:
            raise InvalidRequestError(f"an input of shape {rows} does not fit weight {weight}")
        shape = _product_shape(rows, weight[::-1])
        if self.bias is not None:
            self.bias.layout.broadcast_to(shape)
        return [Layout.dense(shape, dtype)]
