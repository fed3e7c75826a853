"""The bodies of the losses that compare elements. Each fuses into its reduction."""

import math
from typing import Any

import baracuda_protocol as messages
from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_actor.composites.loss import reduced, weighted, wide
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Operand, dtypes
from baracuda_protocol.loss_elements import Comparing, Regression

_LEAST_LOGARITHM = -100
_STRAIGHT = 40
"""From here on `softplus` is its input, even in float64."""


def operands(request: Comparing) -> tuple[Tensor, Tensor]:
    return wide(request, request.input), wide(request, request.target)


def _difference(request: Comparing) -> Tensor:
    return ops.sub(*operands(request))


def _averaged_by_weight(request: Regression, terms: Tensor) -> Tensor:
    shares = None if request.weight is None else wide(request, request.weight)
    return reduced(request, weighted(request, terms, request.weight), shares)


@compose.register
def _l1_loss(request: messages.L1Loss) -> Any:
    return _averaged_by_weight(request, abs(_difference(request)))


@compose.register
def _mse_loss(request: messages.MseLoss) -> Any:
    return _averaged_by_weight(request, ops.square(_difference(request)))


@compose.register
def _huber_loss(request: messages.HuberLoss) -> Any:
    distance = abs(_difference(request))
    slope = ops.clamp(distance, max=request.delta)
    return reduced(request, weighted(request, slope * (distance - slope * 0.5), request.weight))


@compose.register
def _smooth_l1_loss(request: messages.SmoothL1Loss) -> Any:
    distance = abs(_difference(request))
    if not request.beta:
        return reduced(request, distance)
    curved = ops.clamp(distance, max=request.beta)
    return reduced(request, curved / request.beta * (distance - curved * 0.5))


@compose.register
def _binary_cross_entropy(request: messages.BinaryCrossEntropy) -> Any:
    x, target = operands(request)
    yes, no = (ops.maximum(one, _LEAST_LOGARITHM) for one in (ops.log(x), ops.log1p(-x)))
    terms = ops.where((target < 0) | (target > 1), math.nan, (target - 1) * no - target * yes)
    return reduced(request, weighted(request, terms, request.weight))


def _minus_log_sigmoid(x: Tensor) -> Tensor:
    return ops.softplus(-x, threshold=_STRAIGHT)


@compose.register
def _binary_cross_entropy_with_logits(request: messages.BinaryCrossEntropyWithLogits) -> Any:
    x, target = operands(request)
    yes = _minus_log_sigmoid(x)
    if request.pos_weight is not None:
        yes = yes * ((wide(request, request.pos_weight) - 1) * target + 1)
    return reduced(request, weighted(request, (1 - target) * x + yes, request.weight))


@compose.register
def _multilabel_soft_margin_loss(request: messages.MultilabelSoftMarginLoss) -> Any:
    x, target = operands(request)
    terms = target * _minus_log_sigmoid(x) + (1 - target) * _minus_log_sigmoid(-x)
    return reduced(request, ops.mean(weighted(request, terms, request.weight), -1))


@compose.register
def _kl_div(request: messages.KlDiv) -> Any:
    x, target = operands(request)
    if request.log_target:
        terms = ops.exp(target) * (target - x)
    else:
        terms = target * ops.log(ops.where(target == 0, 1, target)) - target * x
    if request.reduction == "batchmean":
        terms = ops.sum(terms) / (x.shape[0] if x.ndim else 1)
    return reduced(request, terms)


@compose.register
def _poisson_nll_loss(request: messages.PoissonNllLoss) -> Any:
    x, target = operands(request)
    rate, log_rate = (ops.exp(x), x) if request.log_input else (x, ops.log(x + request.eps))
    terms = rate - target * log_rate
    if request.full:
        count = ops.clamp(target, min=1)
        stirling = (count + 0.5) * ops.log(count) - count + math.log(2 * math.pi) / 2
        terms = terms + ops.where(target <= 1, 0, stirling)
    return reduced(request, terms)


def variance(request: messages.GaussianNllLoss) -> Tensor:
    var = request.var
    if not isinstance(var, Operand):
        dtype = dtypes.widened(request.result_dtype())
        var = request.input.owner.submit(messages.Full((), var, dtype=dtype))
    var = ops.reshape(wide(request, var), request.var_shape())
    return ops.where(var < 0, math.nan, ops.maximum(var, request.eps))


@compose.register
def _gaussian_nll_loss(request: messages.GaussianNllLoss) -> Any:
    var = variance(request)
    terms = (ops.log(var) + ops.square(_difference(request)) / var) * 0.5
    return reduced(request, terms + math.log(2 * math.pi) / 2 if request.full else terms)


@compose.register
def _hinge_embedding_loss(request: messages.HingeEmbeddingLoss) -> Any:
    x, target = operands(request)
    shortfall = ops.clamp(request.margin - x, min=0)
    return reduced(request, ops.where(target != 1, shortfall, 0) + ops.where(target != -1, x, 0))
