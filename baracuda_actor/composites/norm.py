"""Composites of the norm family."""

import math
from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_actor.composites.steps import widened
from baracuda_protocol import InstanceNorm, Normalize
from baracuda_protocol.norm_channels import ChannelNorm


@compose.register
def _normalize(request: Normalize) -> Any:
    x, p = request.input, request.p
    if p == math.inf:
        norms = ops.vector_norm(widened(x), p, request.dim, keepdim=True)
    elif p == 2:
        norms = ops.sqrt(ops.sum(ops.square(widened(x)), request.dim, keepdim=True))
    else:
        norms = ops.sum(abs(widened(x)) ** p, request.dim, keepdim=True) ** (1 / p)
    return ops.cast(ops.div(x, ops.maximum(norms, request.eps)), x.dtype)


@compose.register
def _channel_norm(request: ChannelNorm) -> Any:
    x, dims = request.input, request.measured_dims()
    if dims is not None and not x.layout.size:
        return ops.clone(x)
    if dims is None:
        return _standardised(request, request.running_mean, request.running_var)
    if isinstance(request, InstanceNorm):
        result = ops.group_norm(x, x.shape[1], request.weight, request.bias, request.eps)
        if request.running_mean is not None:
            mean, variance = ops.mean(widened(x), dims), ops.var(widened(x), dims)
            _track(request, ops.mean(mean, 0), ops.mean(variance, 0))
        return result
    mean, variance = ops.mean(widened(x), dims), ops.var(widened(x), dims, correction=0)
    result, count = _standardised(request, mean, variance), x.layout.size // x.shape[1]
    if request.running_mean is not None:
        _track(request, mean, variance * (count / (count - 1)))
    return result


def _standardised(request: ChannelNorm, mean: Any, variance: Any) -> Any:
    def by_channel(vector: Any) -> Any:
        return widened(vector[(..., *[None] * (request.input.ndim - 2))])

    scale = 1 / ops.sqrt(by_channel(variance) + request.eps)
    if request.weight is not None:
        scale = scale * by_channel(request.weight)
    result = (widened(request.input) - by_channel(mean)) * scale
    if request.bias is not None:
        result = result + by_channel(request.bias)
    return ops.cast(result, request.input.dtype)


def _track(request: ChannelNorm, mean: Any, variance: Any) -> None:
    pairs: list[Any] = [(request.running_mean, mean), (request.running_var, variance)]
    for running, latest in pairs:
        running[:] = widened(running) * (1 - request.momentum) + latest * request.momentum
