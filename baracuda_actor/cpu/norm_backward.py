"""Twins of the backwards of softmax and the norms."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import widened
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import Softmax
from baracuda_protocol.norm_backward import (
    AffineBackward,
    LayerNormBackward,
    LogSoftmaxBackward,
    SoftmaxBackward,
)


def _sum(x: Array) -> Any:
    return x.sum(-1, np.float64, keepdims=True)


@twin.register
def _softmax(request: SoftmaxBackward) -> Any:
    g, shares = widened(request.grad), twin(Softmax(request.input, -1))
    return shares * (g - _sum(g * shares))


@twin.register
def _log_softmax(request: LogSoftmaxBackward) -> Any:
    g = widened(request.grad)
    return g - twin(Softmax(request.input, -1)) * _sum(g)


@twin.register
def _affine(request: AffineBackward) -> Any:
    x, grad, size = widened(request.input), widened(request.grad), request.input.shape[-1]
    g = grad if request.weight is None else grad * widened(request.weight)
    if isinstance(request, LayerNormBackward):
        x, g = x - _sum(x) / size, g - _sum(g) / size
    scale = 1 / np.sqrt(_sum(x * x) / size + request.eps)
    unit, rows = x * scale, tuple(range(x.ndim - 1))
    found = {
        "input": scale * (g - unit * _sum(g * unit) / size),
        "weight": (grad * unit).sum(rows),
        "bias": grad.sum(rows, np.float64),
    }
    results = [found[name] for name in request.wrt]
    return results if len(results) > 1 else results[0]
