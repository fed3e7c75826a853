"""The backwards of softmax and the norms, along the last dimension. Only their rules send them."""

from collections.abc import Sequence

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import FLOATS
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.norm import LayerNorm
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message
from baracuda_protocol.selective import Selective, check_grad


@message
class RowBackward(Request):
    """`input` is that of the forward op, and `grad` is the gradient of its result."""

    family = "norm"
    grad: Operand
    input: Operand

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, FLOATS, "input")
        if not self.input.ndim:
            raise InvalidRequestError("input has no dimension to take its rows along")
        check_grad(self.grad, self.input.layout)
        return [Layout.dense(self.input.shape, self.input.dtype)]


class SoftmaxBackward(RowBackward):
    """The gradient of the input of `softmax`."""


class LogSoftmaxBackward(RowBackward):
    """The gradient of the input of `log_softmax`."""


@message
class AffineBackward(RowBackward, Selective):
    eps: float
    wrt: tuple[str, ...]
    weight: Operand | None = None

    def parameters(self) -> dict[str, Operand | None]:
        return {"weight": self.weight}

    def infer(self) -> Sequence[Layout]:
        super().infer()
        parameters = self.parameters()
        LayerNorm(self.input, self.input.shape[-1:], self.weight, parameters.get("bias")).infer()
        return self.gradient_layouts("input", *parameters)


class RmsNormBackward(AffineBackward):
    """The gradients of `rms_norm`."""


@message
class LayerNormBackward(AffineBackward):
    """The gradients of `layer_norm`."""

    bias: Operand | None = None

    def parameters(self) -> dict[str, Operand | None]:
        return {"weight": self.weight, "bias": self.bias}
