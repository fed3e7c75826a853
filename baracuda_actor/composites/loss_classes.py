"""The bodies of the losses whose targets name classes."""

import math
from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_actor.composites.loss import reduced, weighted, wide
from baracuda_actor.spelling import op
from baracuda_actor.tensor import Tensor
from baracuda_protocol import (
    Arange,
    CrossEntropy,
    MultilabelMarginLoss,
    MultiMarginLoss,
    NllLoss,
    Operand,
    Zeros,
)
from baracuda_protocol.loss_classes import ClassLoss, GatherTargets, Likelihood
from baracuda_protocol.loss_entropy import IndexCrossEntropy

_gather = op(GatherTargets)
_of_indices = op(IndexCrossEntropy)


def _column(request: ClassLoss) -> Tensor:
    """The targets, with a dimension of size 1 where the input has its classes."""
    targets = ops.reshape(request.target, request.samples_shape())
    return ops.unsqueeze(ops.cast(targets, "int64"), request.class_dim())


def class_weights(request: Likelihood) -> Tensor | None:
    """Lined up with the input."""
    shape = (request.classes(), *[1] * (request.input.ndim - 2))
    return None if request.weight is None else ops.reshape(request.weight, shape)


def _picked(request: ClassLoss, values: Operand, targets: Tensor) -> Tensor:
    spread = ops.broadcast_to(values, request.input.shape)
    return wide(request, _gather(spread, request.class_dim(), targets))


@compose.register
def _nll_loss(request: NllLoss) -> Any:
    """Targets that are ignored stand for class 0 until their terms are left out."""
    is_kept = _column(request) != request.ignore_index
    classes, weight = ops.where(is_kept, _column(request), 0), class_weights(request)
    weights = None if weight is None else _picked(request, weight, classes)
    terms = weighted(request, -_picked(request, request.input, classes), weights)
    kept = ops.squeeze(ops.where(is_kept, terms, 0), request.class_dim())
    return reduced(request, kept, weighted(request, wide(request, is_kept), weights))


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


@compose.register
def _multi_margin_loss(request: MultiMarginLoss) -> Any:
    x, targets = wide(request, request.input), _column(request)
    excess = request.margin - _picked(request, request.input, targets) + x
    is_rival = x.owner.submit(Arange(0, request.classes())) != targets
    excess = ops.where(is_rival & (excess > 0), excess, 0)
    terms = ops.mean(excess if request.p == 1 else ops.square(excess), -1, keepdim=True)
    if request.weight is not None:
        terms = terms * _picked(request, request.weight, targets)
    return reduced(request, ops.reshape(terms, request.target.shape))


@compose.register
def _multilabel_margin_loss(request: MultilabelMarginLoss) -> Any:
    """With the rivals sorted, a label's sum is over a prefix, and no pair is ever formed."""
    x, target, classes = wide(request, request.input), request.target, request.classes()
    own = _picked(request, request.input, ops.where(ops.eq(target, -1), 0, target))
    is_listed = ops.cumsum(ops.lt(target, 0), -1) == 0
    blank = x.owner.submit(Zeros((*x.shape[:-1], classes + 1), dtype="bool"))
    is_label = ops.scatter(blank, -1, ops.where(is_listed, target, classes), True)[..., :-1]
    # As in PyTorch, a pair with a NaN counts for nothing.
    rivals = ops.sort(ops.where(is_label | ops.isnan(x), math.inf, -x)).values
    limits = ops.where(is_listed & ~ops.isnan(own), 1 - own, -math.inf)
    counts = ops.searchsorted(rivals, limits)
    prefixes = ops.gather(ops.cumsum(rivals, -1), -1, ops.maximum(counts - 1, 0))
    return reduced(request, ops.mean(ops.where(counts > 0, counts * limits - prefixes, 0), -1))
