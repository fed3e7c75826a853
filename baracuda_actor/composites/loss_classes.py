"""The bodies of the losses whose targets name classes."""

import math
from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_actor.composites.loss import reduced, weighted, wide
from baracuda_actor.spelling import op
from baracuda_actor.tensor import Tensor
from baracuda_protocol import (
    CrossEntropy,
    MultilabelMarginLoss,
    MultiMarginLoss,
    NllLoss,
    Operand,
)
from baracuda_protocol.loss_classes import ClassLoss, GatherTargets, Likelihood, Margins
from baracuda_protocol.loss_margins import MarginTerms

_gather = op(GatherTargets)
_margin_terms = op(MarginTerms)


def _column(request: ClassLoss) -> Tensor:
    """The targets, with a dimension of size 1 where the input has its classes."""
    targets = ops.reshape(request.target, request.samples_shape())
    return ops.unsqueeze(ops.cast(targets, "int64"), request.class_dim())


def by_class(request: ClassLoss, vector: Operand) -> Tensor:
    """Lined up with the input."""
    return ops.reshape(vector, (request.classes(), *[1] * (request.input.ndim - 2)))


def class_weights(request: Likelihood) -> Tensor | None:
    return None if request.weight is None else by_class(request, request.weight)


def _picked(request: ClassLoss, values: Operand, targets: Tensor) -> Tensor:
    spread = ops.broadcast_to(values, request.input.shape)
    return wide(request, _gather(spread, request.class_dim(), targets))


class Targets:
    """Those that are ignored stand for class 0 until `total` leaves them out."""

    def __init__(self, request: Likelihood) -> None:
        self._request = request
        self.is_kept = _column(request) != request.ignore_index
        self.classes = ops.where(self.is_kept, _column(request), 0)
        weight = class_weights(request)
        self.weights = None if weight is None else _picked(request, weight, self.classes)

    def shares(self) -> Tensor:
        """What each counts for in a mean."""
        return weighted(self._request, wide(self._request, self.is_kept), self.weights)

    def total(self, terms: Tensor) -> Tensor:
        kept = ops.squeeze(ops.where(self.is_kept, terms, 0), self._request.class_dim())
        return reduced(self._request, kept, self.shares())


@compose.register
def _nll_loss(request: NllLoss) -> Any:
    targets = Targets(request)
    terms = -_picked(request, request.input, targets.classes)
    return targets.total(weighted(request, terms, targets.weights))


@compose.register
def _cross_entropy(request: CrossEntropy) -> Any:
    if request.is_soft():
        return _soft_cross_entropy(request)
    x, dim, targets = wide(request, request.input), request.class_dim(), Targets(request)
    own = _picked(request, request.input, targets.classes)
    # Measured from the target's logit, large logits cancel before anything is rounded.
    origin = ops.where(ops.isfinite(own), own, 0)
    total = ops.logsumexp(x - origin, dim, keepdim=True)
    total = ops.where(ops.isfinite(total), total, math.nan)  # As `log_softmax` has it.
    terms = weighted(request, origin - own + total, targets.weights)
    if smoothing := request.label_smoothing:
        every = weighted(request, origin - x + total, class_weights(request))
        terms = terms * (1 - smoothing) + ops.mean(every, dim, keepdim=True) * smoothing
    return targets.total(terms)


def smoothed(request: CrossEntropy, chances: Operand) -> Tensor:
    given, smoothing = wide(request, chances), request.label_smoothing
    return given * (1 - smoothing) + smoothing / max(request.classes(), 1) if smoothing else given


def _soft_cross_entropy(request: CrossEntropy) -> Tensor:
    dim = request.class_dim()
    terms = -ops.log_softmax(wide(request, request.input), dim) * smoothed(request, request.target)
    terms = weighted(request, terms, class_weights(request))
    return reduced(request, ops.sum(terms, dim))


def _as_rows(request: Margins, tensor: Operand) -> Tensor:
    return ops.reshape(tensor, (math.prod(request.samples_shape()), request.classes()))


@compose.register
def _multi_margin_loss(request: MultiMarginLoss) -> Any:
    x, targets = _as_rows(request, request.input), ops.reshape(request.target, -1)
    terms = _margin_terms(x, targets, request.margin, request.p == 2)
    if request.weight is not None:
        terms = terms * _picked(request, request.weight, _column(request)).reshape(terms.shape)
    return reduced(request, terms.reshape(request.target.shape))


@compose.register
def _multilabel_margin_loss(request: MultilabelMarginLoss) -> Any:
    terms = _margin_terms(_as_rows(request, request.input), _as_rows(request, request.target))
    return reduced(request, terms.reshape(request.samples_shape()))
