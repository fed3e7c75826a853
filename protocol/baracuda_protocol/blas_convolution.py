"""The step of a convolution that has a kernel of its own."""

from collections.abc import Sequence
from typing import Literal

from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import IntOrInts
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message
from baracuda_protocol.vision_windows import Axis, Conv2d


@message
class UngroupedConv2d(Request):
    """`conv2d` of a batch of halves, in one group."""

    family = "blas"
    input: Operand
    weight: Operand
    bias: Operand | None = None
    stride: IntOrInts = 1
    padding: Literal["valid", "same"] | IntOrInts = 0
    dilation: IntOrInts = 1

    def axes(self) -> list[Axis]:
        return Conv2d(**vars(self)).axes()

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, dtypes.HALVES, "input")
        if self.input.ndim != 4:
            raise InvalidRequestError(f"input of shape {self.input.shape} is not (N, C, H, W)")
        return Conv2d(**vars(self)).infer()
