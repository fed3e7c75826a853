"""The activation functions of neural networks, and their gated forms."""

from collections.abc import Sequence
from typing import Literal

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import FLOATS
from baracuda_protocol.elementwise import Parametric, Pointwise, Unary
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import Int, Scalar
from baracuda_protocol.layout import Layout, resolve_dim
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Composite, message, shared_dtype


class _Activation(Parametric):
    """Its subclasses have PyTorch's `inplace`, each after its own numbers."""

    def infer(self) -> Sequence[Layout]:
        if vars(self)["inplace"]:
            raise InvalidRequestError("inplace is not supported; assign the result to `input[...]`")
        return super().infer()


@message
class _Plain(_Activation):
    inplace: bool = False


class Relu(_Plain):
    """Each element, or 0 if it is negative."""


class Relu6(_Plain):
    """Each element, clamped to `[0, 6]`."""


class Silu(_Plain):
    """`input * sigmoid(input)`."""


class Selu(_Plain):
    """`elu` with an `alpha` of about 1.6733, times about 1.0507."""


class Mish(_Plain):
    """`input * tanh(softplus(input))`."""


class Hardsigmoid(_Plain):
    """`relu6(input + 3) / 6`."""


class Hardswish(_Plain):
    """`input * hardsigmoid(input)`."""


class Softsign(Unary):
    """`input / (1 + abs(input))`."""


class Tanhshrink(Unary):
    """`input - tanh(input)`."""


@message
class Gelu(Unary):
    """x times the normal distribution function of x, or its tanh approximation."""

    approximate: Literal["none", "tanh"] = "none"

    def function(self) -> str:
        return "GeluTanh" if self.approximate == "tanh" else "Gelu"


@message
class Elu(_Activation):
    """Each element if it is positive, and otherwise `alpha * expm1(input)`."""

    alpha: Scalar = 1.0
    inplace: bool = False


@message
class LeakyRelu(_Activation):
    """Each element, times `negative_slope` if it is negative."""

    negative_slope: Scalar = 0.01
    inplace: bool = False


@message
class Hardtanh(_Activation):
    """Each element, clamped to `[min_val, max_val]`."""

    min_val: Scalar = -1.0
    max_val: Scalar = 1.0
    inplace: bool = False

    def check_scalars(self) -> None:
        if self.min_val.real > self.max_val.real:
            raise InvalidRequestError(f"min_val={self.min_val} is above max_val={self.max_val}")


@message
class Threshold(_Activation):
    """Each element, or `value` if it is at most `threshold`."""

    threshold: Scalar
    value: Scalar
    inplace: bool = False


@message
class Softplus(Parametric):
    """`log1p(exp(beta * input)) / beta`, or the input where `beta * input > threshold`."""

    beta: Scalar = 1.0
    threshold: Scalar = 20.0


@message
class Hardshrink(Parametric):
    """Each element, or 0 if it is within `lambd` of 0."""

    rounds_scalars = True
    lambd: Scalar = 0.5


@message
class Softshrink(Parametric):
    """Each element, moved towards 0 by at most `lambd`."""

    lambd: Scalar = 0.5

    def check_scalars(self) -> None:
        if not self.lambd.real >= 0:
            raise InvalidRequestError(f"lambd={self.lambd} must be at least 0")


@message
class Prelu(Composite):
    """`leaky_relu` whose slope is `weight`: one value, or one for each index of dimension 1."""

    input: Operand
    weight: Operand

    def infer(self) -> Sequence[Layout]:
        dtype = shared_dtype(FLOATS, input=self.input, weight=self.weight)
        channels = self.input.shape[1] if self.input.ndim > 1 else 1
        if self.weight.shape not in ((), (1,), (channels,)):
            raise InvalidRequestError(
                f"weight has shape {self.weight.shape}, but the input has {channels} channels"
            )
        return [Layout.dense(self.input.shape, dtype)]


@message
class Glu(Composite):
    """The first half along `dim`, times the sigmoid of the second."""

    input: Operand
    dim: Int = -1

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, FLOATS, "the dtype")
        shape = list(self.input.shape)
        if not shape or shape[dim := resolve_dim(self.dim, len(shape))] % 2:
            raise InvalidRequestError(f"shape {self.input.shape} has no halves along {self.dim}")
        shape[dim] //= 2
        return [Layout.dense(shape, self.input.dtype)]


@message
class _Gated(Pointwise):
    input: Operand
    gate: Operand


class Swiglu(_Gated):
    """`input * silu(gate)`. Pass the halves of one tensor as views."""


class Geglu(_Gated):
    """`input * gelu(gate)`. Pass the halves of one tensor as views."""


class Reglu(_Gated):
    """`input * relu(gate)`. Pass the halves of one tensor as views."""
