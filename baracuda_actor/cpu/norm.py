"""Twins of the norm family."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import GroupNorm, LayerNorm, LogSoftmax, RmsNorm, Softmax


@twin.register
def _softmax(request: Softmax) -> Any:
    x, axis = widened(request.input, request.dtype), request.axis()
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, np.float64, keepdims=True).astype(x.dtype)


@twin.register
def _log_softmax(request: LogSoftmax) -> Any:
    x, axis = widened(request.input, request.dtype), request.axis()
    below = x - x.max(axis, keepdims=True)
    return below - np.log(np.exp(below).sum(axis, np.float64, keepdims=True))


def _standardised(x: Array, axes: tuple[int, ...], eps: float) -> Any:
    centred = x - x.mean(axes, np.float64, keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + eps)


def _affine(result: Array, request: LayerNorm | GroupNorm) -> Array:
    if request.weight is not None:
        result *= widened(request.weight)
    if request.bias is not None:
        result += widened(request.bias)
    return result


@twin.register
def _layer_norm(request: LayerNorm) -> Any:
    x, axes = widened(request.input), tuple(range(-len(request.normalized_shape), 0))
    return _affine(_standardised(x, axes, request.eps), request)


@twin.register
def _group_norm(request: GroupNorm) -> Any:
    x = widened(request.input)
    groups = _standardised(x.reshape(len(x), request.num_groups, -1), (2,), request.eps)
    return np.moveaxis(_affine(np.moveaxis(groups.reshape(x.shape), 1, -1), request), -1, 1)


@twin.register
def _rms_norm(request: RmsNorm) -> Any:
    x, axes = widened(request.input), tuple(range(-len(request.normalized_shape), 0))
    result = x / np.sqrt(np.square(x).mean(axes, np.float64, keepdims=True) + request.epsilon())
    return result if request.weight is None else result * widened(request.weight)
