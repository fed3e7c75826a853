"""Gradients of matrix products."""

import math

import baracuda_protocol as messages
from baracuda_actor import ops
from baracuda_actor.gradients.rules import POINTWISE, Gradients, again, rule, wide
from baracuda_actor.tensor import Tensor
from baracuda_protocol.blas import function_of
from baracuda_protocol.layout import broadcast_shapes
from baracuda_protocol.operand import Operand


def _rows(x: Operand) -> Tensor:
    """Every vector of the last dimension, as one matrix."""
    return ops.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


@rule(messages.Matmul)
def _matmul(request: messages.Matmul, grad: Tensor) -> Gradients:
    a, b, tf32 = request.input, request.other, request.tf32
    left = ops.reshape(a, a.shape if a.ndim > 1 else (1, *a.shape))
    right = ops.reshape(b, b.shape if b.ndim > 1 else (*b.shape, 1))
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    g = grad.reshape(*batch, left.shape[-2], right.shape[-1])
    by_left = ops.matmul(g, right.mT, tf32=tf32)
    if right.ndim == 2:  # One product then sums over the batch too.
        left, g = _rows(left), _rows(g)
    return {"input": by_left, "other": ops.matmul(left.mT, g, tf32=tf32)}


@rule(messages.Linear)
def _linear(request: messages.Linear, grad: Tensor) -> Gradients:
    if request.activation:
        before = wide(again(request, activation=None))
        grad = ops.cast(POINTWISE[function_of(request.activation)](wide(grad), before), grad.dtype)
    x, weight, tf32 = _rows(request.input), _rows(request.weight), request.tf32
    g = grad.reshape(len(x), len(weight))
    by_input, by_weight = ops.matmul(g, weight, tf32=tf32), ops.matmul(g.mT, x, tf32=tf32)
    return {"input": by_input, "weight": by_weight, "bias": wide(grad)}
