"""Gradients of softmax and the norms."""

import math
from typing import Any

import baracuda_protocol as messages
from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_actor.gradients.elementwise import only, unless
from baracuda_actor.gradients.rules import (
    Gradients,
    again,
    as_tensor,
    check_seeded,
    rule,
    stand_in,
    wide,
)
from baracuda_actor.tensor import Tensor
from baracuda_protocol.elementwise import is_tensor
from baracuda_protocol.layout import Shape
from baracuda_protocol.norm import Exponential, TrailingNorm
from baracuda_protocol.norm_channels import ChannelNorm


def _unrounded(request: Exponential) -> Any:
    return again(request, input=wide(ops.cast(request.input, request.read_dtype())), dtype=None)


def _through_softmax(g: Tensor, shares: Tensor, dim: int) -> Tensor:
    return shares * (g - ops.sum(g * shares, dim, True))


@rule(messages.Softmax)
def _softmax(request: Exponential, grad: Tensor) -> Gradients:
    return {"input": _through_softmax(wide(grad), _unrounded(request), request.axis())}


@rule(messages.LogSoftmax)
def _log_softmax(request: Exponential, grad: Tensor) -> Gradients:
    g = wide(grad)
    return {"input": g - ops.exp(_unrounded(request)) * g.sum(request.axis(), True)}


@rule(messages.Sparsemax)
def _sparsemax(request: messages.Sparsemax, grad: Tensor) -> Gradients:
    g, is_kept = wide(grad), again(request, input=wide(request.input)) > 0
    mean = only(is_kept, g).sum(request.dim, True) / is_kept.sum(request.dim, True)
    return {"input": only(is_kept, g - mean)}


@rule(messages.GumbelSoftmax)
def _gumbel_softmax(request: messages.GumbelSoftmax, grad: Tensor) -> Gradients:
    """With `hard`, the gradient is still that of the soft result."""
    check_seeded(request)
    shares = again(request, logits=wide(request.logits), hard=False)
    tau = as_tensor(request.tau, shares.dtype, grad)
    by_logits = _through_softmax(wide(grad), shares, request.dim) / tau
    if not is_tensor(request.tau):
        return {"logits": by_logits}
    return {"logits": by_logits, "tau": unless(shares == 0, -by_logits * ops.log(shares))}


@rule(messages.Dropout)
def _dropout(request: messages.Dropout, grad: Tensor) -> Gradients:
    if request.views() is None:
        check_seeded(request)
    return {"input": again(request, input=grad)}


def _standardised(x: Tensor, dims: Shape, eps: float) -> tuple[Tensor, Tensor]:
    """With the factor that gave it unit variance."""
    scale = ops.rsqrt(ops.var(x, dims, correction=0, keepdim=True) + eps)
    return (x - x.mean(dims, True)) * scale, scale


def _through_standardising(g: Tensor, unit: Tensor, scale: Tensor, dims: Shape) -> Tensor:
    return scale * (g - g.mean(dims, True) - unit * ops.mean(g * unit, dims, True))


def _weighted(request: TrailingNorm, grad: Tensor) -> tuple[Tensor, Shape]:
    """The gradient from before the weight, and the dimensions of a row."""
    g, dims = wide(grad), tuple(range(-len(request.normalized_shape), 0))
    return g if request.weight is None else g * wide(request.weight), dims


@rule(messages.LayerNorm)
def _layer_norm(request: messages.LayerNorm, grad: Tensor) -> Gradients:
    g, dims = _weighted(request, grad)
    unit, scale = _standardised(wide(request.input), dims, request.eps)
    by_input = _through_standardising(g, unit, scale, dims)
    return {"input": by_input, "weight": wide(grad) * unit, "bias": wide(grad)}


@rule(messages.RmsNorm)
def _rms_norm(request: messages.RmsNorm, grad: Tensor) -> Gradients:
    (g, dims), x = _weighted(request, grad), wide(request.input)
    scale = ops.rsqrt(ops.mean(x * x, dims, True) + request.epsilon())
    unit = x * scale
    by_input = scale * (g - unit * ops.mean(g * unit, dims, True))
    return {"input": by_input, "weight": wide(grad) * unit}


@rule(messages.GroupNorm)
def _group_norm(request: messages.GroupNorm, grad: Tensor) -> Gradients:
    samples, channels, *rest = grad.shape
    groups = request.num_groups, channels // request.num_groups
    g, x = (wide(t).reshape(samples, *groups, math.prod(rest)) for t in (grad, request.input))
    unit, scale = _standardised(x, (2, 3), request.eps)
    weighted = g if request.weight is None else g * wide(request.weight).reshape(*groups, 1)
    by_input = _through_standardising(weighted, unit, scale, (2, 3))
    return {"input": by_input, "weight": ops.sum(g * unit, (0, 3)), "bias": g.sum((0, 3))}


@stand_in(messages.BatchNorm, messages.InstanceNorm)
def _channel_norm(request: ChannelNorm) -> Any:
    """The forward request has moved the running statistics already."""
    twin = request.over(request.tensors())
    vars(twin)["input"] = wide(request.input)
    for name in ("weight", "bias"):
        if (tensor := getattr(request, name)) is not None:
            vars(twin)[name] = wide(tensor)
    if request.measured_dims() is not None:
        vars(twin).update(running_mean=None, running_var=None)
    return compose(twin)


@stand_in(messages.Normalize)
def _normalize(request: messages.Normalize) -> Tensor:
    """Powers have no finite slope at 0, so zeros go around them."""
    x, p = wide(request.input), request.p

    def power(base: Tensor, exponent: float) -> Tensor:
        return unless(base == 0, ops.where(base == 0, 1, base) ** exponent)

    if p in (1, 2, math.inf):
        norms = ops.vector_norm(x, p, request.dim, True)
    else:
        norms = power(power(abs(x), p).sum(request.dim, True), 1 / p)
    return x / ops.clamp(norms, request.eps)
