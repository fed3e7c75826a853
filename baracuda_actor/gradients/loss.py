"""Gradients of the losses whose bodies would give a slow one, or not PyTorch's."""

import math

import baracuda_protocol as messages
from baracuda_actor import ops
from baracuda_actor.composites.loss import TINY, weighted, wide
from baracuda_actor.composites.loss_classes import class_weights, smoothed
from baracuda_actor.composites.loss_elements import operands, variance
from baracuda_actor.gradients.rules import Gradients, rule, selective_rule
from baracuda_actor.tensor import Tensor
from baracuda_protocol.loss import Loss
from baracuda_protocol.loss_entropy import (
    IndexCrossEntropyBackward,
    LinearCrossEntropyBackward,
    OverLogits,
)


def _of_terms(request: Loss, grad: Tensor) -> Tensor:
    """The backward of `reduced`."""
    g, shape = wide(request, grad), request.terms_shape()
    return (g / math.prod(shape) if request.reduction == "mean" else g).broadcast_to(shape)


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
