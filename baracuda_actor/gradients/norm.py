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
    selective_rule,
    stand_in,
    wide,
)
from baracuda_actor.tensor import Tensor
from baracuda_protocol.elementwise import is_tensor
from baracuda_protocol.norm import Exponential
from baracuda_protocol.norm_backward import (
    AffineBackward,
    LayerNormBackward,
    LogSoftmaxBackward,
    RmsNormBackward,
    SoftmaxBackward,
)
from baracuda_protocol.norm_channels import ChannelNorm
from baracuda_protocol.operand import Operand


def _through_softmax(g: Tensor, shares: Tensor, dim: int) -> Tensor:
    return shares * (g - ops.sum(g * shares, dim, True))


def _as_rows(x: Operand, dim: int) -> Tensor:
    """With the dimensions from that one on taken as one."""
    return ops.reshape(x, (*x.shape[:dim], math.prod(x.shape[dim:])))


@rule(messages.Softmax, messages.LogSoftmax)
def _softmax(request: Exponential, grad: Tensor) -> Gradients:
    """Along an outer dimension, reductions and maps run along memory, and the kernel would not."""
    x, axis = ops.cast(request.input, request.read_dtype()), request.axis()
    is_log = isinstance(request, messages.LogSoftmax)
    if math.prod(x.shape[axis + 1 :]) == 1:
        kind = LogSoftmaxBackward if is_log else SoftmaxBackward
        return {"input": grad.owner.submit(kind(_as_rows(grad, axis), _as_rows(x, axis)))}
    g, shares = wide(grad), ops.softmax(wide(x), axis)
    if is_log:
        return {"input": g - shares * g.sum(axis, True)}
    return {"input": _through_softmax(g, shares, axis)}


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


@selective_rule(messages.LayerNorm, messages.RmsNorm)
def _trailing_norm(
    request: messages.LayerNorm | messages.RmsNorm, grad: Tensor, wrt: tuple[str, ...]
) -> Gradients:
    first, tensors = -len(request.normalized_shape), {**vars(request), "grad": grad}
    rows = {name: _as_rows(x, first) for name, x in tensors.items() if is_tensor(x)}
    backward: AffineBackward
    if isinstance(request, messages.LayerNorm):
        backward = LayerNormBackward(**rows, eps=request.eps, wrt=wrt)
    else:
        backward = RmsNormBackward(**rows, eps=request.epsilon(), wrt=wrt)
    return dict(zip(wrt, grad.owner.submit(backward), strict=True))


@rule(messages.GroupNorm)
def _group_norm(request: messages.GroupNorm, grad: Tensor) -> Gradients:
    """Everything comes from two sums over each plane, so nothing of the input's size is stored."""
    samples, channels, *rest = grad.shape
    groups, plane = (request.num_groups, channels // request.num_groups), math.prod(rest)
    g, x = (wide(ops.reshape(t, (samples, *groups, plane))) for t in (grad, request.input))
    mean = x.mean((2, 3), True)
    scale = ops.rsqrt(ops.var(x, (2, 3), correction=0, keepdim=True) + request.eps)
    by_bias, by_weight = g.sum(3, True), ops.sum(g * (x - mean) * scale, 3, True)
    slope = scale if request.weight is None else scale * wide(request.weight).reshape(*groups, 1)
    level, tilt = (ops.mean(one * slope / plane, 2, True) for one in (by_bias, by_weight))
    by_input = g * slope - level + (mean - x) * (tilt * scale)  # A shared `x - mean` is stored.
    return {"input": by_input.to(grad.dtype), "weight": by_weight.sum(0), "bias": by_bias.sum(0)}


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
