"""Twins of the index family."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import convert, store, values
from baracuda_actor.cpu.elementwise import array_of
from baracuda_actor.cpu.gguf import dequantized
from baracuda_actor.cpu.twin import twin, within
from baracuda_actor.staging import Array
from baracuda_protocol import Embedding, Gather, IndexSelect, WriteSlice, dtypes
from baracuda_protocol.index import AlongDim, AssignAt, Select
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand


def _written(dest: Operand, window: Layout, value: Array) -> Array:
    """Stores only the part that changes. Storing the result over itself then costs nothing."""
    store(Operand(window, dest.handle), value)
    return values(dest)


@twin.register
def _embedding(request: Embedding) -> Any:
    table = values(request.weight)
    rows = table[within(request, values(request.input), 0, len(table)), ...]
    return dequantized(rows) if dtypes.packing_of(table.dtype) else rows


@twin.register
def _index_select(request: IndexSelect) -> Any:
    indices = within(request, values(request.index), 0, request.slices())
    picked = np.atleast_1d(values(request.input)).take(indices, request.axis())
    return picked.reshape(request.selected_shape())


def places_of(request: AlongDim) -> tuple[Array, ...]:
    """The subscript of the elements that each element of the index names."""
    indices = np.atleast_1d(within(request, values(request.index), 0, request.slices()))
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[request.axis()] = indices
    return tuple(places)


@twin.register
def _gather(request: Gather) -> Any:
    return np.atleast_1d(values(request.input))[places_of(request)].reshape(request.index.shape)


def put(array: Array, places: Sequence[Array], slices: Array) -> None:
    """`array[places] = slices` for vectors, where the last repeat wins. NumPy leaves that open."""
    flat = np.ravel_multi_index(tuple(places), array.shape[: len(places)])
    last = len(flat) - 1 - np.unique(flat[::-1], return_index=True)[1]
    array[tuple(x[last] for x in places)] = slices[last]


def from_dim(dim: int, *indices: Array) -> Any:
    """The subscript that leaves the dimensions before `dim` whole."""
    return (*[slice(None)] * dim, *indices)


def _subscript(request: Select | AssignAt) -> list[Array]:
    index = values(request.index)
    pairs = zip(index if request.stacked else [index], request.sizes(), strict=True)
    return [within(request, np.asarray(x), -n, n).astype(np.int64) % max(n, 1) for x, n in pairs]


@twin.register
def _select(request: Select) -> Any:
    return values(request.input)[from_dim(request.axes().start, *_subscript(request))]


@twin.register
def _assign_at(request: AssignAt) -> Any:
    array, indices, first = values(request.input), _subscript(request), request.axes().start
    new = np.broadcast_to(convert(array_of(request.value), array.dtype), request.picked_shape())
    # With the indexed dimensions in front, each index names one whole slice.
    target = np.moveaxis(array, request.axes(), range(len(indices)))
    keys = range(first, first + np.ndim(indices[0]))
    slices = np.moveaxis(new, keys, range(len(keys)))
    slices = slices.reshape(np.size(indices[0]), *target.shape[len(indices) :])
    put(target, [np.ravel(x) for x in indices], slices)
    return array


@twin.register
def _write_slice(request: WriteSlice) -> Any:
    if not request.src.layout.size:
        return values(request.dest)
    starts = np.ravel(values(request.start) if request.checks_data() else request.start)
    within(request, starts, 0, np.take(request.choices(), request.dims()))
    return _written(request.dest, request.window(starts.tolist()), values(request.src))
