"""Twins of the norm family."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.twin import twin
from baracuda_protocol import LayerNorm, RmsNorm, Softmax


@twin.register
def _softmax(request: Softmax) -> Any:
    x, axis = widened(request.input, request.dtype), request.axis()
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, np.float64, keepdims=True).astype(x.dtype)


@twin.register
def _layer_norm(request: LayerNorm) -> Any:
    x, axes = widened(request.input), tuple(range(-len(request.normalized_shape), 0))
    centred = x - x.mean(axes, np.float64, keepdims=True)
    result = centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + request.eps)
    if request.weight is not None:
        result *= widened(request.weight)
    if request.bias is not None:
        result += widened(request.bias)
    return result


@twin.register
def _rms_norm(request: RmsNorm) -> Any:
    x, axes = widened(request.input), tuple(range(-len(request.normalized_shape), 0))
    result = x / np.sqrt(np.square(x).mean(axes, np.float64, keepdims=True) + request.epsilon())
    return result if request.weight is None else result * widened(request.weight)
