"""The bodies of the losses whose targets name classes."""

import math
from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_actor.composites.loss import reduced, weighted, wide
from baracuda_actor.spelling import op
from baracuda_actor.tensor import Tensor
from baracuda_protocol import CrossEntropy, NllLoss, Operand
from baracuda_protocol.loss_classes import ClassLoss, GatherTargets, Likelihood

_gather = op(GatherTargets)


def _column(request: ClassLoss) -> Tensor:
    """The targets, with a dimension of size 1 where the input has its classes."""
    targets = ops.reshape(request.target, request.samples_shape())
    return ops.unsqueeze(ops.cast(targets, "int64"), request.class_dim())


def _by_class(request: ClassLoss, vector: Operand | None) -> Tensor | None:
    """Lined up with the input."""
    ones = [1] * (request.input.ndim - 2)
    return None if vector is None else ops.reshape(vector, (request.classes(), *ones))


def _picked(request: ClassLoss, values: Operand, targets: Tensor) -> Tensor:
    spread = ops.broadcast_to(values, request.input.shape)
    return wide(request, _gather(spread, request.class_dim(), targets))


class _Targets:
    """Those that are ignored stand for class 0 until `total` leaves them out."""

    def __init__(self, request: Likelihood) -> None:
        self._request = request
        self.is_kept = _column(request) != request.ignore_index
        self.classes = ops.where(self.is_kept, _column(request), 0)
        weight = _by_class(request, request.weight)
        self.weights = None if weight is None else _picked(request, weight, self.classes)

    def total(self, terms: Tensor) -> Tensor:
        request = self._request
        shares = weighted(request, wide(request, self.is_kept), self.weights)
        kept = ops.squeeze(ops.where(self.is_kept, terms, 0), request.class_dim())
        return reduced(request, kept, shares)


@compose.register
def _nll_loss(request: NllLoss) -> Any:
    targets = _Targets(request)
    terms = -_picked(request, request.input, targets.classes)
    return targets.total(weighted(request, terms, targets.weights))


@compose.register
def _cross_entropy(request: CrossEntropy) -> Any:
    if request.is_soft():
        return _soft_cross_entropy(request)
    x, dim, targets = wide(request, request.input), request.class_dim(), _Targets(request)
    own = _picked(request, request.input, targets.classes)
    # Measured from the target's logit, large logits cancel before anything is rounded.
    origin = ops.where(ops.isfinite(own), own, 0)
    total = ops.logsumexp(x - origin, dim, keepdim=True)
    total = ops.where(ops.isfinite(total), total, math.nan)  # As `log_softmax` has it.
    terms = weighted(request, origin - own + total, targets.weights)
    if smoothing := request.label_smoothing:
        every = weighted(request, origin - x + total, _by_class(request, request.weight))
        terms = terms * (1 - smoothing) + ops.mean(every, dim, keepdim=True) * smoothing
    return targets.total(terms)


def _soft_cross_entropy(request: CrossEntropy) -> Tensor:
    chances, dim = wide(request, request.target), request.class_dim()
    if smoothing := request.label_smoothing:
        chances = chances * (1 - smoothing) + smoothing / max(request.classes(), 1)
    terms = -ops.log_softmax(wide(request, request.input), dim) * chances
    terms = weighted(request, terms, _by_class(request, request.weight))
    return reduced(request, ops.sum(terms, dim))
