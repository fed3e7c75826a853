"""Gradients of reductions."""

import math
from collections.abc import Callable

import baracuda_protocol as messages
from baracuda_actor import ops
from baracuda_actor.gradients.elementwise import only, unless
from baracuda_actor.gradients.rules import Gradients, again, rule, wide
from baracuda_actor.tensor import Tensor
from baracuda_protocol.backward import gradient_dtype
from baracuda_protocol.layout import Shape
from baracuda_protocol.reduce import Deviation, Reduction


def _kept(request: Reduction, grad: Tensor) -> Tensor:
    """With the reduced dimensions back, at size 1."""
    dims, sizes = request.reduced_dims(), enumerate(request.operand.shape)
    return grad.reshape([1 if dim in dims else size for dim, size in sizes])


def _terms(request: Reduction, grad: Tensor) -> tuple[Tensor, Tensor, Shape]:
    x = ops.cast(request.operand, request.read_dtype())
    return wide(_kept(request, grad)), wide(x), request.reduced_dims()


def shared_by_ties(g: Tensor, is_peak: Tensor, total: Callable[[Tensor], Tensor]) -> Tensor:
    marks = ops.cast(is_peak, g.dtype)
    return g / total(marks) * marks


def product_of_others(
    x: Tensor, total: Callable[[Tensor], Tensor], product: Callable[[Tensor], Tensor]
) -> Tensor:
    """The two functions fold each element's group. Zeros are counted, and never divided by."""
    is_zero, factors = ops.cast(x == 0, x.dtype), ops.where(x == 0, 1, x)
    return only(total(is_zero) == is_zero, product(factors) / factors)


@rule(messages.Sum)
def _sum(request: Reduction, grad: Tensor) -> Gradients:
    own = ops.cast(grad, gradient_dtype(request.operand.dtype))
    return {"input": _kept(request, own).broadcast_to(request.operand.shape)}


@rule(messages.Mean)
def _mean(request: messages.Mean, grad: Tensor) -> Gradients:
    return _sum(request, wide(grad) / request.divisor())


@rule(messages.Prod)
def _prod(request: Reduction, grad: Tensor) -> Gradients:
    g, x, dims = _terms(request, grad)
    others = product_of_others(x, lambda t: t.sum(dims, True), lambda t: t.prod(dims, True))
    return {"input": g * others}


@rule(messages.Amax, messages.Amin)
def _peak(request: Reduction, grad: Tensor) -> Gradients:
    g, x, dims = _terms(request, grad)
    is_peak = x == wide(_kept(request, again(request)))
    return {"input": shared_by_ties(g, is_peak, lambda t: t.sum(dims, True))}


@rule(messages.Var)
def _var(request: Deviation, grad: Tensor) -> Gradients:
    g, x, dims = _terms(request, grad)
    return {"input": 2 * g / request.divisor() * (x - x.mean(dims, True))}


@rule(messages.Std)
def _std(request: Deviation, grad: Tensor) -> Gradients:
    deviation = again(request, input=wide(request.input))
    return _var(request, unless(deviation == 0, wide(grad) / (2 * deviation)))


@rule(messages.Logsumexp)
def _logsumexp(request: Reduction, grad: Tensor) -> Gradients:
    g, x, dims = _terms(request, grad)
    return {"input": g * ops.exp(x - x.logsumexp(dims, True))}


@rule(messages.VectorNorm)
def _vector_norm(request: messages.VectorNorm, grad: Tensor) -> Gradients:
    g, x, dims = _terms(request, grad)
    if request.ord == 1:
        return {"x": g * ops.sign(x)}
    norm = ops.vector_norm(x, request.ord, dims, True)
    if request.ord == math.inf:
        is_peak = (abs(x) == norm) | ops.isnan(x)
        return {"x": ops.sign(x) * shared_by_ties(g, is_peak, lambda t: t.sum(dims, True))}
    return {"x": g * unless(norm == 0, x / norm)}
