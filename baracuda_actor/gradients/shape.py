"""Gradients of views, and of the ops that copy elements to other places."""

from itertools import accumulate
from typing import Any

import baracuda_protocol as messages
from baracuda_actor import ops
from baracuda_actor.gradients.rules import Gradients, again, arange, rule, summed_at, wide, zeros
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Layout, Operand
from baracuda_protocol.layout import resolve_dim, resolve_dims
from baracuda_protocol.limits import MAX_OPERANDS
from baracuda_protocol.shape_joins import Joining
from baracuda_protocol.views import Subscript, View


@rule(messages.Clone, messages.Contiguous, messages.BroadcastTo)
@rule(messages.Reshape, messages.Squeeze, messages.Unsqueeze)
def _in_order(request: messages.Request, grad: Tensor) -> Gradients:
    return {"input": grad}


@rule(messages.Transpose, messages.Flip, messages.Tril, messages.Triu)
def _own_adjoint(request: messages.Request, grad: Tensor) -> Gradients:
    return {"input": again(request, input=grad)}


@rule(messages.Permute)
def _permute(request: messages.Permute, grad: Tensor) -> Gradients:
    dims = resolve_dims(request.dims, grad.ndim)
    return {"input": ops.permute(grad, sorted(range(grad.ndim), key=dims.__getitem__))}


@rule(messages.Narrow, messages.Diagonal, Subscript)
def _part(request: View, grad: Tensor) -> Gradients:
    """Of a view that shows no element twice."""
    whole = Layout.dense(request.tensors()[0].shape, grad.dtype)
    part = request.over([Operand(whole, None)]).view()
    if part.is_contiguous and part.size == whole.size:
        return {"input": grad}
    result = zeros(whole.shape, grad)
    again(request, input=result)[...] = grad
    return {"input": result}


@rule(messages.SlidingWindow)
def _sliding_window(request: messages.SlidingWindow, grad: Tensor) -> Gradients:
    shape = request.input.shape
    if not shape:
        return {"input": grad}
    dim = resolve_dim(request.dimension, len(shape))
    places = ops.sliding_window(arange(shape[dim], grad), 0, request.size, request.step)
    windows = grad.permute(*range(dim + 1), -1, *range(dim + 1, len(shape))).flatten(dim, dim + 1)
    return {"input": summed_at(windows, dim, places.flatten(), shape[dim])}


@rule(messages.Split)
def _split(request: messages.Split, *grads: Tensor | None) -> Gradients:
    some = next(grad for grad in grads if grad is not None)
    zero = zeros((), some)
    pieces = [
        zero.broadcast_to(view.shape) if grad is None else grad
        for view, grad in zip(request.views(), grads, strict=True)
    ]
    while len(pieces) > 1:
        starts = range(0, len(pieces), MAX_OPERANDS)
        pieces = [ops.cat(pieces[at : at + MAX_OPERANDS], request.dim) for at in starts]
    return {"tensor": pieces[0]}


@rule(messages.Cat, messages.Stack)
def _joined(request: Joining, grad: Tensor) -> Gradients:
    tensors = {name: x for name, x in vars(request).items() if isinstance(x, Operand)}
    full = {name: x for name, x in tensors.items() if x.layout.size}
    axis, is_stack = request.axis(), isinstance(request, messages.Stack)
    sizes = [1 if is_stack else x.shape[axis] for x in full.values()]
    spans = zip(full, accumulate(sizes, initial=0), sizes, strict=False)
    return dict.fromkeys(tensors) | {name: grad.narrow(axis, *span) for name, *span in spans}


@rule(messages.Roll)
def _roll(request: messages.Roll, grad: Tensor) -> Gradients:
    return {"input": ops.roll(grad, [-shift for shift in request.shifts], request.dims)}


@rule(messages.DiagEmbed)
def _diag_embed(request: messages.DiagEmbed, grad: Tensor) -> Gradients:
    return {"input": ops.diagonal(grad, request.offset, request.dim1, request.dim2)}


@rule(messages.Repeat)
def _repeat(request: messages.Repeat, grad: Tensor) -> Gradients:
    """One dimension at a time, since all at once could double the rank."""
    if not grad.layout.size:
        return {"input": None}
    total, after = wide(grad), grad.layout.size
    for size, count in zip(grad.shape, request.repeats, strict=True):
        if count > 1:
            total = total.reshape(-1, count, after // count).sum(1)
        after //= size
    return {"input": total}


@rule(messages.Pad)
def _pad(request: messages.Pad, grad: Tensor) -> Gradients:
    if request.mode == "constant":
        return {"input": ops.pad(grad, [-margin for margin in request.pad])}
    total: Any = wide(grad)
    for place, margins in enumerate(zip(request.pad[::2], request.pad[1::2], strict=True)):
        size = request.input.shape[dim := grad.ndim - 1 - place]
        total = summed_at(total, dim, ops.pad(arange(size, grad), margins, request.mode), size)
    return {"input": total}
