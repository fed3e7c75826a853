"""Gradients of the ops that pick elements, by an index or by their order."""

import math
from typing import Any

import baracuda_protocol as messages
from baracuda_actor import ops
from baracuda_actor.gradients.elementwise import only
from baracuda_actor.gradients.reduce import product_of_others, shared_by_ties
from baracuda_actor.gradients.rules import (
    Gradients,
    again,
    arange,
    rule,
    stand_in,
    summed_at,
    wide,
    zeros,
)
from baracuda_actor.tensor import Tensor
from baracuda_protocol.elementwise import is_tensor
from baracuda_protocol.index import Select
from baracuda_protocol.index_backward import EmbeddingBackward
from baracuda_protocol.loss_classes import GatherTargets
from baracuda_protocol.sort import Ordering


@rule(messages.Sort, messages.Topk)
def _ordered(request: Ordering, grad: Tensor, _: None) -> Gradients:
    blank = zeros(request.rows().shape, grad)
    return {"input": ops.scatter(blank, request.axis(), again(request).indices, grad)}


@rule(messages.Gather)
def _gather(request: messages.Gather, grad: Tensor) -> Gradients:
    blank = zeros(request.input.shape, grad)
    return {"input": ops.scatter_add(blank, request.dim, request.index, grad)}


@rule(GatherTargets)
def _gather_targets(request: GatherTargets, grad: Tensor) -> Gradients:
    """One target for each sample is compared with the classes, which writes the gradient once."""
    shape, axis, classes = request.input.shape, request.axis(), request.slices()
    if grad.shape != (*shape[:axis], 1, *shape[axis + 1 :]) or classes > 2**31:
        return _gather(request, grad)
    places = grad.owner.submit(messages.Arange(0, classes, dtype="int32"))
    places = places.reshape(classes, *[1] * (len(shape) - axis - 1)).broadcast_to(shape)
    # Looking a target up is what finds a bad one.
    return {"input": only(places == again(request, input=places), grad)}


def _by_src(request: messages.Scatter | messages.ScatterAdd, grad: Tensor) -> Tensor | None:
    """The index may cover only a corner of `src`."""
    if not is_tensor(request.src) or not request.index.layout.size:
        return None
    picked = ops.gather(grad, request.dim, request.index)
    sizes = zip(request.src.shape, picked.shape or (1,), strict=False)
    margins = [margin for whole, part in reversed([*sizes]) for margin in (0, whole - part)]
    return ops.pad(picked.reshape(picked.shape or (1,)), margins) if any(margins) else picked


@rule(messages.Scatter)
def _scatter(request: messages.Scatter, grad: Tensor) -> Gradients:
    """As in PyTorch, an element that a repeated index overwrites still gets the gradient."""
    return {"input": again(request, input=grad, src=0), "src": _by_src(request, grad)}


@rule(messages.ScatterAdd)
def _scatter_add(request: messages.ScatterAdd, grad: Tensor) -> Gradients:
    return {"input": grad, "src": _by_src(request, grad)}


@rule(messages.IndexSelect)
def _index_select(request: messages.IndexSelect, grad: Tensor) -> Gradients:
    return {"input": summed_at(grad, request.axis(), request.index, request.slices())}


@rule(messages.IndexAdd)
def _index_add(request: messages.IndexAdd, grad: Tensor) -> Gradients:
    picked = ops.index_select(grad, request.dim, request.index)
    return {"input": grad, "source": wide(picked) * request.alpha}


@rule(Select)
def _select(request: Select, grad: Tensor) -> Gradients:
    """The indexed dimensions are taken as one."""
    index, axes, shape = ops.cast(request.index, "int64"), request.axes(), request.input.shape
    places: Any = 0
    for own, size in zip(index if request.stacked else [index], request.sizes(), strict=True):
        places = places * size + ops.where(own < 0, own + size, own)
    picked = grad.reshape(*shape[: axes.start], places.numel(), *shape[axes.stop :])
    return {"input": summed_at(picked, axes.start, places.flatten(), math.prod(request.sizes()))}


@rule(messages.Embedding)
def _embedding(request: messages.Embedding, grad: Tensor) -> Gradients:
    backward = EmbeddingBackward(grad, request.input, request.weight.shape[0], request.padding_idx)
    return {"weight": grad.owner.submit(backward)}


@rule(messages.SegmentReduce)
def _segment_reduce(request: messages.SegmentReduce, grad: Tensor) -> Gradients:
    def folded(rows: Tensor, op: str = "sum") -> Tensor:
        """Each row's own segment."""
        return ops.index_select(again(request, input=rows, op=op), 0, request.segment_ids)

    g, x = ops.index_select(wide(grad), 0, request.segment_ids), wide(request.input)
    if request.op == "sum":
        return {"input": g}
    if request.op == "mean":
        return {"input": g / folded(zeros((len(x), *[1] * (x.ndim - 1)), x) + 1)}
    if request.op == "prod":
        return {"input": g * product_of_others(x, folded, lambda rows: folded(rows, "prod"))}
    return {"input": shared_by_ties(g, x == folded(x, request.op), folded)}


def _bag_of_each(request: messages.EmbeddingBag, places: Tensor) -> Tensor:
    if request.offsets is None:
        return places // max(request.input.shape[1], 1)
    return ops.searchsorted(request.offsets, places, right=True) - 1


def _first_peaks(rows: Tensor, ids: Tensor, count: int) -> Tensor:
    """Of equal maxima, PyTorch gives the first the whole gradient."""
    peaks = ops.segment_reduce(rows, ids, count, "max")[ids]
    places = ops.cast(arange(len(rows), rows), "float64")[:, None]
    candidates = ops.where((rows == peaks) | ops.isnan(rows), places, math.inf)
    return only(places == ops.segment_reduce(candidates, ids, count, "min")[ids], rows)


@stand_in(messages.EmbeddingBag)
def _embedding_bag(request: messages.EmbeddingBag) -> Tensor:
    """Padding, and whatever lies past the last bag, goes into one more bag, which is dropped."""
    keys, bags = ops.reshape(request.input, -1), request.infer()[0].shape[0]
    ids = _bag_of_each(request, arange(len(keys), keys))
    ids = ops.where((keys == request.padding()) | (ids < 0), bags, ids)
    rows = ops.embedding(only(ids < bags, keys), wide(request.weight))
    if request.per_sample_weights is not None:
        rows = rows * wide(request.per_sample_weights).reshape(len(keys), 1)
    if request.mode == "max":
        rows = _first_peaks(rows, ids, bags + 1)
    return ops.segment_reduce(rows, ids, bags + 1, "mean" if request.mode == "mean" else "sum")[:-1]
