"""The steps of convolutions that have kernels of their own."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import IntOrInts
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message
from baracuda_protocol.vision_windows import Axis, Conv2d


@message
class ConvolutionStep(Request):
    family = "blas"
    accepts: ClassVar[frozenset[str]]
    input: Operand
    weight: Operand
    bias: Operand | None = None
    stride: IntOrInts = 1
    padding: Literal["valid", "same"] | IntOrInts = 0
    dilation: IntOrInts = 1

    def groups(self) -> int:
        return 1

    def axes(self) -> list[Axis]:
        return Conv2d(**vars(self)).axes()

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, self.accepts, "input")
        if self.input.ndim != 4:
            raise InvalidRequestError(f"input of shape {self.input.shape} is not (N, C, H, W)")
        return Conv2d(**vars(self), groups=self.groups()).infer()


class UngroupedConv2d(ConvolutionStep):
    """`conv2d` of a batch of halves, in one group."""

    accepts = dtypes.HALVES


class DepthwiseConv2d(ConvolutionStep):
    """`conv2d` of a batch, with one filter for each channel."""

    accepts = dtypes.FLOATS
    needs_handle = False

    def groups(self) -> int:
        if self.weight.shape[:2] != (channels := self.input.shape[1], 1):
            raise InvalidRequestError(
                f"weight {self.weight.shape} does not fit {channels} channels"
            )
        return channels
