"""Gradients of the losses whose bodies would give a slow one, or not PyTorch's."""

import math

import baracuda_protocol as messages
from baracuda_actor import ops
from baracuda_actor.composites.loss import TINY, reduced, weighted, wide
from baracuda_actor.composites.loss_classes import class_weights, picked, smoothed, target_column
from baracuda_actor.composites.loss_elements import operands, variance
from baracuda_actor.gradients.elementwise import only
from baracuda_actor.gradients.rules import Gradients, rule, selective_rule, stand_in
from baracuda_actor.tensor import Tensor
from baracuda_protocol.loss import Loss
from baracuda_protocol.loss_entropy import (
    IndexCrossEntropyBackward,
    LinearCrossEntropyBackward,
    OverLogits,
)
from baracuda_protocol.loss_margins import MarginTerms, MarginTermsBackward


def _of_terms(request: Loss, grad: Tensor) -> Tensor:
    """The backward of `reduced`."""
    g, shape = wide(request, grad), request.terms_shape()
    return (g / math.prod(shape) if request.reduction == "mean" else g).broadcast_to(shape)


@stand_in(messages.NllLoss)
def _nll_loss(request: messages.NllLoss) -> Tensor:
    """Targets that are ignored stand for class 0 until their terms are left out."""
    is_kept = target_column(request) != request.ignore_index
    classes, weight = ops.where(is_kept, target_column(request), 0), class_weights(request)
    weights = None if weight is None else only(is_kept, picked(request, weight, classes))
    terms = weighted(request, -picked(request, request.input, classes), weights)
    kept = ops.squeeze(ops.where(is_kept, terms, 0), request.class_dim())
    return reduced(request, kept, weighted(request, wide(request, is_kept), weights))


@rule(messages.CrossEntropy)
def _cross_entropy(request: messages.CrossEntropy, grad: Tensor) -> Gradients:
    if request.is_soft():
        return _soft_cross_entropy(request, grad)
    backward = IndexCrossEntropyBackward(**OverLogits.fields_of(request), grad=grad)
    return {"input": grad.owner.submit(backward)[1]}


@selective_rule(messages.LinearCrossEntropy)
def _linear_cross_entropy(
    request: messages.LinearCrossEntropy, grad: Tensor, wrt: tuple[str, ...]
) -> Gradients:
    _, *found = grad.owner.submit(LinearCrossEntropyBackward(**vars(request), grad=grad, wrt=wrt))
    return dict(zip(wrt, found, strict=True))


def _soft_cross_entropy(request: messages.CrossEntropy, grad: Tensor) -> Gradients:
    dim, weight = request.class_dim(), class_weights(request)
    g, chances = _of_terms(request, grad).unsqueeze(dim), smoothed(request, request.target)
    logs = ops.log_softmax(wide(request, request.input), dim)
    wanted = weighted(request, chances, weight)
    return {
        "input": g * (ops.exp(logs) * wanted.sum(dim, True) - wanted),
        "target": weighted(request, -g * logs, weight) * (1 - request.label_smoothing),
        "weight": (-g * logs * chances).transpose(dim, -1),
    }


@rule(messages.BinaryCrossEntropy)
def _binary_cross_entropy(request: messages.BinaryCrossEntropy, grad: Tensor) -> Gradients:
    """As in PyTorch, probabilities of 0 and 1 have a large gradient, though the loss is flat."""
    g, (x, target) = weighted(request, _of_terms(request, grad), request.weight), operands(request)
    return {"input": g * (x - target) / ops.maximum((1 - x) * x, TINY), "target": -g * ops.logit(x)}


@rule(messages.GaussianNllLoss)
def _gaussian_nll_loss(request: messages.GaussianNllLoss, grad: Tensor) -> Gradients:
    """As in PyTorch, a variance below `eps` has the gradient that `eps` would have."""
    g, var = _of_terms(request, grad), variance(request)
    slope = ops.sub(*operands(request)) / var
    by_var = ops.reduce_to(g * 0.5 * (1 / var - slope * slope), request.var_shape())
    return {"input": g * slope, "target": -g * slope, "var": by_var}


@rule(messages.HuberLoss)
def _huber_loss(request: messages.HuberLoss, grad: Tensor) -> Gradients:
    g, difference = _of_terms(request, grad), ops.sub(*operands(request))
    slope = ops.clamp(difference, -request.delta, request.delta)
    by_input = weighted(request, g * slope, request.weight)
    return {"input": by_input, "target": -by_input, "weight": g * slope * (difference - slope / 2)}


@rule(messages.SmoothL1Loss)
def _smooth_l1_loss(request: messages.SmoothL1Loss, grad: Tensor) -> Gradients:
    g, difference = _of_terms(request, grad), ops.sub(*operands(request))
    slope = ops.clamp(difference / request.beta, -1, 1) if request.beta else ops.sign(difference)
    return {"input": g * slope, "target": -(g * slope)}


@rule(messages.MarginRankingLoss)
def _margin_ranking_loss(request: messages.MarginRankingLoss, grad: Tensor) -> Gradients:
    """The inputs' gradients share only a mask, so nothing wider is stored."""
    first, second, target = (wide(request, one) for one in request.tensors())
    g, is_short = _of_terms(request, grad), request.margin - target * (first - second) >= 0
    slopes = {"input1": -g * target, "input2": g * target, "target": g * (second - first)}
    return {name: only(is_short, slope) for name, slope in slopes.items()}


@rule(MarginTerms)
def _margin_terms(request: MarginTerms, grad: Tensor) -> Gradients:
    return {"input": grad.owner.submit(MarginTermsBackward(**request.as_given(), grad=grad))}
