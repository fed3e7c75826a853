"""Twins of the ops that sort and search."""

from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import convert, values, widened
from baracuda_actor.cpu.elementwise import array_of
from baracuda_actor.cpu.twin import twin, within
from baracuda_actor.staging import Array
from baracuda_protocol import Argsort, Histc, Searchsorted, dtypes
from baracuda_protocol.operand import Operand
from baracuda_protocol.sort import Ordering


def _stable_order(rows: Array, axis: int, descending: bool) -> Array:
    if not descending:
        return np.argsort(rows, axis, stable=True)
    backwards = np.argsort(np.flip(rows, axis), axis, stable=True)
    return np.asarray(rows.shape[axis] - 1 - np.flip(backwards, axis))


@twin.register
def _ordering(request: Ordering) -> Any:
    rows, axis = request.rows(), request.axis()
    if not rows.ndim:
        return 0 if isinstance(request, Argsort) else (values(rows), 0)
    order = _stable_order(widened(rows), axis, request.is_descending())
    if isinstance(request, Argsort):
        return order
    order = order.take(range(request.kept()), axis)
    return np.take_along_axis(values(rows), order, axis), order


@twin.register
def _searchsorted(request: Searchsorted) -> Any:
    dtype = request.common_dtype()
    rows = widened(request.sorted_sequence, dtype)
    if request.sorter is not None:
        sorter = within(request, values(request.sorter), 0, rows.shape[-1])
        rows = np.take_along_axis(rows, sorter, -1)
    given = values(request.input) if isinstance(request.input, Operand) else array_of(request.input)
    sought = convert(given, dtype).astype(dtypes.widened(dtype))
    places = np.empty(sought.shape, np.int64)
    for row in np.ndindex(rows.shape[:-1]):
        places[row] = rows[row].searchsorted(sought[row], "right" if request.is_right() else "left")
    return places


@twin.register
def _histc(request: Histc) -> Any:
    x = values(request.input).ravel()
    if not x.size:
        return 0
    real = x.dtype.type
    low, high = (x.min(), x.max()) if request.checks_data() else map(real, request.limits())
    if not (np.isfinite(low) and np.isfinite(high)):
        raise request.data_error(1)
    if low == high:
        low, high = low - 1, high + 1
    places = (x[(low <= x) & (x <= high)] - low) * real(request.bins) / (high - low)
    # Where adding 1 changed nothing, the values still belong in the middle.
    places = np.nan_to_num(places.astype(np.float64), nan=request.bins // 2)
    return np.bincount(places.clip(0, request.bins - 1).astype(np.int64), minlength=request.bins)
