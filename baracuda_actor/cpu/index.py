"""Twins of the index family."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import store, values
from baracuda_actor.cpu.elementwise import array_of
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import Embedding, IndexSelect, Request, WriteSlice
from baracuda_protocol.index import AssignAt, Select
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand


def _within(request: Request, indices: Array, low: int, high: Any) -> Array:
    outside = indices[(indices < low) | (indices >= high)]
    if outside.size:
        raise request.data_error(int(outside[0]))
    return indices


def _written(dest: Operand, window: Layout, value: Array) -> Array:
    """Stores only the part that changes. Storing the result over itself then costs nothing."""
    store(Operand(window, dest.handle), value)
    return values(dest)


@twin.register
def _embedding(request: Embedding) -> Any:
    table = values(request.weight)
    return table[_within(request, values(request.input), 0, len(table))]


@twin.register
def _index_select(request: IndexSelect) -> Any:
    count = request.slices()
    indices = values(request.index)
    _within(request, indices, -count if isinstance(request, Select) else 0, count)
    picked = np.atleast_1d(values(request.input)).take(indices, request.axis())
    return picked.reshape(request.infer()[0].shape)


@twin.register
def _assign_at(request: AssignAt) -> Any:
    count, step = request.input.shape[request.axis()], request.input.strides[request.axis()]
    index = int(_within(request, values(request.index), -count, count)) % count
    window = request.window()
    window = window._replace(offset=window.offset + index * step)
    return _written(request.input, window, array_of(request.value))


@twin.register
def _write_slice(request: WriteSlice) -> Any:
    if not request.src.layout.size:
        return values(request.dest)
    starts = np.ravel(values(request.start) if request.checks_data() else request.start)
    _within(request, starts, 0, np.take(request.choices(), request.dims()))
    return _written(request.dest, request.window(starts.tolist()), values(request.src))
