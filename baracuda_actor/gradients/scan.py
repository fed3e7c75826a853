"""Gradients of scans, which mostly are scans in the other direction."""

import math

import baracuda_protocol as messages
from baracuda_actor import ops
from baracuda_actor.gradients.elementwise import only
from baracuda_actor.gradients.rules import Gradients, again, rule, wide, zeros
from baracuda_actor.tensor import Tensor
from baracuda_protocol.scan import Scan


def _sums_back(request: Scan, terms: Tensor) -> Tensor:
    return ops.cumsum(terms, request.dim, reverse=not request.reverse)


@rule(messages.Cumsum)
def _cumsum(request: Scan, grad: Tensor) -> Gradients:
    return {"input": _sums_back(request, grad)}


@rule(messages.Cumprod)
def _cumprod(request: Scan, grad: Tensor) -> Gradients:
    """Past a row's first zero nothing has a gradient, and that zero's is as if it were 1."""
    g, x = wide(grad), wide(ops.cast(request.input, request.result_dtype()))
    met = ops.cumsum(x == 0, request.dim, reverse=request.reverse)
    is_before, is_first = met == 0, (met == 1) & (x == 0)
    terms = g * ops.cumprod(ops.where(is_first, 1, x), request.dim, reverse=request.reverse)
    before = _sums_back(request, only(is_before, terms)) / x
    return {"input": ops.where(is_before, before, only(is_first, _sums_back(request, terms)))}


@rule(messages.Cummax, messages.Cummin)
def _running_peak(request: Scan, grad: Tensor, _: None) -> Gradients:
    places = again(request).indices
    return {"input": ops.scatter_add(zeros(grad.shape, grad), request.dim, places, grad)}


@rule(messages.Logcumsumexp)
def _logcumsumexp(request: Scan, grad: Tensor) -> Gradients:
    """Summed as logarithms, so that nothing overflows, and so each sign by itself."""
    g, x = wide(grad), wide(request.input)
    result = again(request, input=x)

    def positive_part(g: Tensor) -> Tensor:
        logs = ops.where(g <= 0, -math.inf, ops.log(g) - result)
        return ops.exp(x + again(request, input=logs, reverse=not request.reverse))

    return {"input": positive_part(g) - positive_part(-g)}
