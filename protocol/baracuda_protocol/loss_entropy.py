"""The cross-entropies that have kernels. Of these, users send only `LinearCrossEntropy`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import FLOATS, INDICES
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.fields import Int
from baracuda_protocol.layout import Layout
from baracuda_protocol.loss import Reducing
from baracuda_protocol.loss_classes import CrossEntropy, target_error
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message, require_shape, shared_dtype
from baracuda_protocol.selective import Selective, check_grad

CHUNKS = 4
MAX_CHUNK = 2048
"""Samples. With so many, the products are not limited by reading the weight."""
MIN_LOGITS = 2**22
"""Fewer are not worth the launches of a chunk."""
_TILE = 128


class LossBackward(Selective):
    """It gives the loss too, before the gradients, so that a pipeline need not run `forward`."""

    def forward(self) -> Request:
        raise NotImplementedError


@message
class OverLogits(Request):
    family = "loss"
    input: Operand
    target: Operand
    weight: Operand | None = None
    ignore_index: Int = -100
    reduction: Reducing = "mean"
    label_smoothing: float = 0.0

    @staticmethod
    def fields_of(request: "CrossEntropy | OverLogits") -> dict[str, Any]:
        return {name: getattr(request, name) for name in OverLogits.__annotations__}

    def loss(self) -> CrossEntropy:
        return CrossEntropy(**self.fields_of(self))

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.target.dtype, INDICES, "target")
        return self.loss().infer()

    def data_error(self, status: int) -> IndexOutOfRangeError:
        return target_error(status, self.loss().classes())


class IndexCrossEntropy(OverLogits):
    """`cross_entropy` of class indices."""


class IndexNllLoss(OverLogits):
    """`nll_loss`, whose logits are taken to be normalised already."""

    def infer(self) -> Sequence[Layout]:
        if self.label_smoothing:
            raise InvalidRequestError("label_smoothing must be 0")
        return super().infer()


@message
class IndexCrossEntropyBackward(OverLogits, LossBackward):
    """That loss, and the gradient of its input."""

    wrt = ("input",)
    _: KW_ONLY
    grad: Operand

    def forward(self) -> IndexCrossEntropy:
        return IndexCrossEntropy(**self.fields_of(self))

    def infer(self) -> Sequence[Layout]:
        (loss,) = super().infer()
        check_grad(self.grad, loss)
        return [loss, *self.gradient_layouts("input")]


@message
class OverProduct(Request):
    family = "blas"
    input: Operand
    weight: Operand
    target: Operand
    ignore_index: Int = -100
    reduction: Reducing = "mean"

    def infer(self) -> Sequence[Layout]:
        dtype = shared_dtype(FLOATS, input=self.input, weight=self.weight)
        dtypes.require(self.target.dtype, INDICES, "target")
        if self.weight.ndim != 2 or self.weight.shape[1:] != self.input.shape[-1:]:
            raise InvalidRequestError(
                f"weight has shape {self.weight.shape}, but needs a row of features for each "
                f"class, as the last dimension of the input's shape {self.input.shape}"
            )
        require_shape(self.input.shape[:-1], target=self.target)
        if not self.weight.shape[0] and self.target.layout.size:
            raise InvalidRequestError("weight has no classes")
        return [Layout.dense(self.target.shape if self.reduction == "none" else (), dtype)]

    def chunks(self) -> list[slice]:
        """The samples whose logits are held at one time."""
        samples, classes = self.target.layout.size, max(self.weight.shape[0], 1)
        size = max(min(-(-samples // CHUNKS), MAX_CHUNK), MIN_LOGITS // classes, 1)
        size += -size % _TILE
        return [slice(first, min(first + size, samples)) for first in range(0, samples, size)]

    def data_error(self, status: int) -> IndexOutOfRangeError:
        return target_error(status, self.weight.shape[0])


class LinearCrossEntropy(OverProduct):
    """`cross_entropy` of `linear(input, weight)`, whose logits are made a chunk at a time.

    `target` has a class index for each vector along the last dimension of `input`.
    """


@message
class LinearCrossEntropyBackward(OverProduct, LossBackward):
    """That loss, and its gradients."""

    _: KW_ONLY
    grad: Operand
    wrt: tuple[str, ...]

    def forward(self) -> LinearCrossEntropy:
        options = self.ignore_index, self.reduction
        return LinearCrossEntropy(self.input, self.weight, self.target, *options)

    def infer(self) -> Sequence[Layout]:
        (loss,) = super().infer()
        check_grad(self.grad, loss)
        return [loss, *self.gradient_layouts("input", "weight")]

    def total_dtype(self) -> dtypes.DType:
        """What the chunks' parts of the weight's gradient add up in.

        A few roundings cost no more than that of the logits has, and save twice the weight's size.
        """
        is_few = len(self.chunks()) <= CHUNKS
        return self.weight.dtype if is_few else dtypes.widened(self.weight.dtype)
