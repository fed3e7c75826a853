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
from baracuda_protocol.loss_entropy import IndexCrossEntropy, IndexNllLoss
from baracuda_protocol.loss_margins import MarginTerms

_gather = op(GatherTargets)
_margin_terms = op(MarginTerms)
_of_indices = op(IndexCrossEntropy)
_of_logarithms = op(IndexNllLoss)


def target_column(request: ClassLoss) -> Tensor:
    """The targets, with a dimension of size 1 where the input has its classes."""
    targets = ops.reshape(request.target, request.samples_shape())
    return ops.unsqueeze(ops.cast(targets, "int64"), request.class_dim())


def class_weights(request: Likelihood) -> Tensor | None:
    """Lined up with the input."""
    shape = (request.classes(), *[1] * (request.input.ndim - 2))
    return None if request.weight is None else ops.reshape(request.weight, shape)


def picked(request: ClassLoss, values: Operand, targets: Tensor) -> Tensor:
    spread = ops.broadcast_to(values, request.input.shape)
    return wide(request, _gather(spread, request.class_dim(), targets))


@compose.register
def _nll_loss(request: NllLoss) -> Any:
    fields = request.input, request.target, request.weight, request.ignore_index, request.reduction
    return _of_logarithms(*fields)


@compose.register
def _cross_entropy(request: CrossEntropy) -> Any:
    if request.is_soft():
        return _soft_cross_entropy(request)
    return _of_indices(**IndexCrossEntropy.fields_of(request))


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
        terms = terms * picked(request, request.weight, target_column(request)).reshape(terms.shape)
    return reduced(request, terms.reshape(request.target.shape))


@compose.register
def _multilabel_margin_loss(request: MultilabelMarginLoss) -> Any:
    terms = _margin_terms(_as_rows(request, request.input), _as_rows(request, request.target))
    return reduced(request, terms.reshape(request.samples_shape()))
