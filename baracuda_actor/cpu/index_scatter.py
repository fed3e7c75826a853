"""Twins of the ops that send elements, or rows, to the places that an index names."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import convert, values, widened
from baracuda_actor.cpu.elementwise import array_of
from baracuda_actor.cpu.index import from_dim, places_of, put
from baracuda_actor.cpu.twin import twin, within
from baracuda_actor.staging import Array
from baracuda_protocol import EmbeddingBag, IndexAdd, Scatter, ScatterAdd, SegmentReduce, dtypes
from baracuda_protocol.index_backward import EmbeddingBackward
from baracuda_protocol.index_segments import DISORDERED

_REDUCERS: dict[str, tuple[np.ufunc, float]] = {
    "sum": (np.add, 0),
    "mean": (np.add, 0),
    "prod": (np.multiply, 1),
    "max": (np.maximum, -np.inf),
    "min": (np.minimum, np.inf),
}


def _beside(request: Scatter | ScatterAdd, src: Array) -> Array:
    """The corner of the source that the index covers."""
    shape = request.index.shape or (1,)
    return np.broadcast_to(src[tuple(map(slice, shape))] if src.ndim else src, shape)


@twin.register
def _scatter(request: Scatter) -> Any:
    result = values(request.input).copy()
    if request.index.layout.size:
        places = [x.ravel() for x in np.broadcast_arrays(*places_of(request))]
        src = _beside(request, convert(array_of(request.src), result.dtype))
        put(np.atleast_1d(result), places, src.ravel())
    return result


@twin.register
def _scatter_add(request: ScatterAdd) -> Any:
    result = widened(request.input).copy()
    if request.index.layout.size:
        np.add.at(np.atleast_1d(result), places_of(request), _beside(request, widened(request.src)))
    return result


@twin.register
def _index_add(request: IndexAdd) -> Any:
    result = widened(request.input).copy()
    indices = within(request, values(request.index), 0, request.slices()).ravel()
    terms = widened(request.source) * convert(np.asarray(request.alpha), result.dtype)
    np.add.at(np.atleast_1d(result), from_dim(request.axis(), indices), terms)
    return result


@twin.register
def _embedding_backward(request: EmbeddingBackward) -> Any:
    grad, keys = widened(request.grad), within(request, values(request.input), 0, request.rows)
    totals = np.zeros((request.rows, grad.shape[-1]), grad.dtype)
    np.add.at(totals, keys, grad)
    if request.padding_idx is not None:
        totals[request.padding_idx] = 0
    return totals


def _reduced(rows: Array, ids: Array, segments: int, op: str) -> Array:
    combine, neutral = _REDUCERS[op]
    totals = np.full((segments, *rows.shape[1:]), neutral, rows.dtype)
    combine.at(totals, ids, rows)
    counts = np.bincount(ids, minlength=segments).reshape(-1, *[1] * (rows.ndim - 1))
    return np.where(counts, totals / counts if op == "mean" else totals, op == "prod")


@twin.register
def _segment_reduce(request: SegmentReduce) -> Any:
    ids = within(request, values(request.segment_ids), 0, request.num_segments)
    if request.sorted and (np.diff(ids) < 0).any():
        raise request.data_error(DISORDERED)
    return _reduced(widened(request.input), ids, request.num_segments, request.op)


def _bag_lengths(request: EmbeddingBag) -> Array:
    if request.offsets is None:
        bags, length = request.input.shape
        return np.full(bags, length)
    bounds = np.append(values(request.offsets), request.input.shape[0])
    if bounds[0] or (bounds[1:] < bounds[:-1]).any():
        raise request.data_error(DISORDERED)
    return np.diff(bounds[: len(bounds) - request.include_last_offset])


@twin.register
def _embedding_bag(request: EmbeddingBag) -> Any:
    table, lengths = values(request.weight), _bag_lengths(request)
    bags = np.repeat(np.arange(len(lengths)), lengths)
    keys = within(request, values(request.input).ravel()[: len(bags)], 0, len(table))
    rows = convert(table[keys], dtypes.widened(table.dtype))
    if request.per_sample_weights is not None:
        rows = rows * widened(request.per_sample_weights).reshape(-1, 1)[: len(bags)]
    kept = keys != request.padding()
    return _reduced(rows[kept], bags[kept], len(lengths), request.mode)
