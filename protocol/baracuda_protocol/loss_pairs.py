"""Losses that compare inputs with each other."""

from baracuda_protocol.dtypes import DType
from baracuda_protocol.elementwise import promoted
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Shape, broadcast_shapes
from baracuda_protocol.loss import Loss, Reducing
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import message


def _common_shape(*tensors: Operand) -> Shape:
    shapes = [tensor.shape for tensor in tensors]
    if len(set(map(len, shapes))) > 1:
        raise InvalidRequestError(f"shapes {' and '.join(map(str, shapes))} must have one rank")
    return broadcast_shapes(*shapes)


@message
class _Paired(Loss):
    input1: Operand
    input2: Operand
    target: Operand
    margin: float = 0.0
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: Reducing = "mean"


class MarginRankingLoss(_Paired):
    """`max(margin - target * (input1 - input2), 0)`."""

    def terms_shape(self) -> Shape:
        return _common_shape(*self.tensors())


class CosineEmbeddingLoss(_Paired):
    """For the cosine of two rows, `1 - cos` if `target` is 1, and `max(cos - margin, 0)` if -1."""

    def terms_shape(self) -> Shape:
        shape = _common_shape(self.input1, self.input2)
        if len(shape) != self.target.ndim + 1 or self.target.ndim > 1:
            raise InvalidRequestError(
                "it takes vectors with a 0-d target, or matrices with a vector of targets, "
                f"not shapes {shape} and {self.target.shape}"
            )
        return broadcast_shapes(shape[:-1], self.target.shape)

    def result_dtype(self) -> DType:
        return promoted(self.input1, self.input2)


@message
class TripletMarginLoss(Loss):
    """`max(margin + d(anchor, positive) - d(anchor, negative), 0)`.

    `d(a, b)` is the `p`-norm of `a - b + eps` over the last dimension. With `swap`,
    `d(positive, negative)` replaces the second distance where it is smaller.
    """

    anchor: Operand
    positive: Operand
    negative: Operand
    margin: float = 1.0
    p: float = 2.0
    eps: float = 1e-6
    swap: bool = False
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: Reducing = "mean"

    def terms_shape(self) -> Shape:
        for name, value in (("margin", self.margin), ("p", self.p)):
            if not value > 0:
                raise InvalidRequestError(f"{name}={value} must be positive")
        return _common_shape(*self.tensors())[:-1]
