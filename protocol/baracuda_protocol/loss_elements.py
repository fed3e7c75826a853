"""Losses that compare each element of the input with its own target."""

from typing import Literal

from baracuda_protocol.dtypes import DType
from baracuda_protocol.elementwise import is_tensor, promoted
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import Value
from baracuda_protocol.layout import Shape, broadcast_shapes
from baracuda_protocol.loss import Loss, Reducing
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import message, require_shape


@message
class Comparing(Loss):
    input: Operand
    target: Operand

    def terms_shape(self) -> Shape:
        return broadcast_shapes(*(tensor.shape for tensor in self.tensors()))


@message
class Regression(Comparing):
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: Reducing = "mean"
    weight: Operand | None = None

    def terms_shape(self) -> Shape:
        require_shape(self.input.shape, weight=self.weight)
        return super().terms_shape()


class L1Loss(Regression):
    """`weight * abs(input - target)`. The mean divides by the sum of `weight`."""


class MseLoss(Regression):
    """`weight * (input - target) ** 2`. The mean divides by the sum of `weight`."""


@message
class HuberLoss(Comparing):
    """`weight` times half the squared difference, which goes on as a line beyond `delta`."""

    reduction: Reducing = "mean"
    delta: float = 1.0
    weight: Operand | None = None

    def terms_shape(self) -> Shape:
        if not self.delta > 0:
            raise InvalidRequestError(f"delta={self.delta} must be positive")
        require_shape(self.input.shape, weight=self.weight)
        return super().terms_shape()


@message
class SmoothL1Loss(Comparing):
    """`huber_loss` with a `delta` of `beta`, divided by `beta`. With 0 it is `l1_loss`."""

    size_average: bool | None = None
    reduce: bool | None = None
    reduction: Reducing = "mean"
    beta: float = 1.0

    def terms_shape(self) -> Shape:
        if not self.beta >= 0:
            raise InvalidRequestError(f"beta={self.beta} must not be negative")
        return super().terms_shape()


@message
class YesOrNo(Comparing):
    weight: Operand | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: Reducing = "mean"

    def input_shape(self) -> Shape:
        """The other tensors must broadcast to it."""
        for tensor in self.tensors():
            tensor.layout.broadcast_to(self.input.shape)
        return self.input.shape

    def terms_shape(self) -> Shape:
        require_shape(self.input.shape, target=self.target)
        return self.input_shape()

    def result_dtype(self) -> DType:
        return promoted(self.input, self.target)


class BinaryCrossEntropy(YesOrNo):
    """`-weight * (target * log(input) + (1 - target) * log(1 - input))`.

    The logarithms stop at -100. An input or a target outside [0, 1] gives NaN.
    """


@message
class BinaryCrossEntropyWithLogits(YesOrNo):
    """`binary_cross_entropy` of `sigmoid(input)`, with no limit on the logarithms.

    `pos_weight` multiplies the first of them.
    """

    pos_weight: Operand | None = None


class MultilabelSoftMarginLoss(YesOrNo):
    """The mean of `binary_cross_entropy_with_logits` over the last dimension."""

    def terms_shape(self) -> Shape:
        if not self.input.ndim:
            raise InvalidRequestError("input has shape (), which has no classes")
        return self.input_shape()[:-1]

    def result_dtype(self) -> DType:
        return promoted(*self.tensors())


@message
class KlDiv(Comparing):
    """`target * (log(target) - input)`. With `log_target`, `target` holds logarithms too.

    The reduction "batchmean" divides the sum by the size of the input's first dimension.
    """

    size_average: bool | None = None
    reduce: bool | None = None
    reduction: Literal["none", "mean", "sum", "batchmean"] = "mean"
    log_target: bool = False


@message
class PoissonNllLoss(Comparing):
    """`exp(input) - target * input`, or without `log_input`, `input - target * log(input + eps)`.

    `full` adds Stirling's approximation of `log(target!)` for targets above 1.
    """

    log_input: bool = True
    full: bool = False
    size_average: bool | None = None
    eps: float = 1e-8
    reduce: bool | None = None
    reduction: Reducing = "mean"


@message
class GaussianNllLoss(Comparing):
    """`(log(var) + (input - target) ** 2 / var) / 2`, with `var` raised to at least `eps`.

    `full` adds `log(2 * pi) / 2`. `var` is a number, or has the input's shape, which may lack its
    last dimension or have a 1 for one size. A negative element gives NaN.
    """

    var: Value
    full: bool = False
    eps: float = 1e-6
    reduction: Reducing = "mean"

    def var_shape(self) -> Shape:
        """Lined up with the input."""
        if not is_tensor(self.var):
            return ()
        own, shape = self.var.shape, self.input.shape
        if shape and own == shape[:-1]:
            return (*own, 1)
        if own not in (shape, *((*shape[:d], 1, *shape[d + 1 :]) for d in range(len(shape)))):
            raise InvalidRequestError(f"var of shape {own} does not fit an input of shape {shape}")
        return own

    def terms_shape(self) -> Shape:
        return broadcast_shapes(self.input.shape, self.target.shape, self.var_shape())

    def check_scalars(self) -> None:
        var = self.var
        if not isinstance(var, Operand) and (isinstance(var, complex) or var < 0):
            raise InvalidRequestError(f"var={var} must be real, and not negative")


@message
class HingeEmbeddingLoss(Comparing):
    """`input` where `target` is 1, and `max(margin - input, 0)` where it is -1."""

    margin: float = 1.0
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: Reducing = "mean"

    def result_dtype(self) -> DType:
        return self.input.dtype
