"""Gradients of the ops over sliding windows, in which `fold` and `unfold` undo each other."""

import math
from typing import Any

import baracuda_protocol as messages
from baracuda_actor import ops
from baracuda_actor.gradients.rules import Gradients, again, arange, rule, wide
from baracuda_actor.tensor import Tensor
from baracuda_protocol.vision_windows import LpPool


def _sliding(request: messages.Fold | messages.Unfold) -> tuple[Any, ...]:
    return request.kernel_size, request.dilation, request.padding, request.stride


@rule(messages.Fold)
def _fold(request: messages.Fold, grad: Tensor) -> Gradients:
    return {"input": ops.unfold(grad, *_sliding(request))}


@rule(messages.Unfold)
def _unfold(request: messages.Unfold, grad: Tensor) -> Gradients:
    return {"input": ops.fold(grad, request.lengths(), *_sliding(request))}


@rule(messages.LpPool1d, messages.LpPool2d)
def _lp_pool(request: LpPool, grad: Tensor) -> Gradients:
    """As in PyTorch, a window whose norm is 0 passes nothing on."""
    x, p = wide(request.input), request.norm_type
    if math.isinf(p):
        return {"input": ops.sign(x) * _folded(request, _at_peaks(request, wide(grad)))}
    norms = again(request, input=x)
    shares = ops.where(norms == 0, 0, wide(grad) / _power(norms, p - 1))
    columns = _as_columns(request, _scaled_to_whole_windows(request, shares))
    return {"input": _power(x, p - 1) * _folded(request, columns)}


def _power(x: Tensor, exponent: float) -> Tensor:
    return x if exponent == 1 else x**exponent


def _scaled_to_whole_windows(request: LpPool, shares: Tensor) -> Tensor:
    for later, axis in enumerate(reversed(request.axes())):
        if axis.after:
            inside = ops.minimum(
                axis.length - arange(axis.windows, shares) * axis.stride, axis.size
            )
            shares = shares * axis.size / inside.reshape(-1, *[1] * later)
    return shares


def _windows(request: LpPool) -> dict[str, Any]:
    _, sizes, strides, *_ = zip(*request.axes(), strict=True)
    return {"kernel_size": sizes, "stride": strides}


def _as_columns(request: LpPool, pooled: Tensor) -> Tensor:
    """A view in which each value fills its window's column, for a batch of single channels."""
    size, count = math.prod(axis.size for axis in request.axes()), math.prod(request.counts())
    rows = pooled.reshape(-1, 1, count)
    return rows.broadcast_to((rows.shape[0], size, count))


def _at_peaks(request: LpPool, grad: Tensor) -> Tensor:
    """Of equal peaks, PyTorch gives the first the whole gradient."""
    find, nothing = (ops.argmax, 0) if request.norm_type > 0 else (ops.argmin, math.inf)
    planes = ops.abs(ops.reshape(request.input, (-1, 1, *request.lengths())))
    margins = [margin for axis in reversed(request.axes()) for margin in (0, axis.after)]
    columns = ops.unfold(ops.pad(planes, margins, value=nothing), **_windows(request))
    is_peak = arange(columns.shape[1], grad)[:, None] == find(columns, 1, True)
    return ops.where(is_peak, _as_columns(request, grad), 0)


def _folded(request: LpPool, columns: Tensor) -> Tensor:
    padded = tuple(axis.padded for axis in request.axes())
    planes = ops.fold(columns, padded, **_windows(request))
    return planes.reshape(*request.batch(), request.channels(), *padded)[
        (..., *map(slice, request.lengths()))
    ]
