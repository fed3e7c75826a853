"""What a subscript means, as messages to the owner of the tensor."""

import operator
from typing import Any

import numpy as np

from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.in_place import Assign
from baracuda_protocol.index import AssignAt, Select
from baracuda_protocol.operand import Operand
from baracuda_protocol.views import Subscript

_WHOLE = (None, None, None)


def read(tensor: Operand, index: Any) -> Any:
    """A view, or a copy if a tensor is part of the index."""
    view, place = _resolve(tensor, index)
    return view if place is None else view.owner.submit(Select(view, *place))


def write(tensor: Operand, index: Any, value: Operand | complex) -> None:
    view, place = _resolve(tensor, index)
    ndim = view.ndim - (place is not None)
    while isinstance(value, Operand) and value.ndim > ndim and value.shape[0] == 1:
        value = read(value, 0)
    view.owner.submit(Assign(view, value) if place is None else AssignAt(view, *place, value))


def _resolve(tensor: Operand, index: Any) -> tuple[Operand, tuple[int, Operand] | None]:
    """The view that leaves whole what a tensor indexes, with that dimension and that tensor."""
    given = index if isinstance(index, tuple) else (index,)
    items = tuple(map(_item, given))
    view = tensor.owner.submit(Subscript(tensor, items))
    places = [place for place, item in enumerate(given) if isinstance(item, Operand)]
    if not places:
        return view, None
    if len(places) > 1:
        raise InvalidRequestError("at most one item of an index can be a tensor")
    return view, (_dim_of(items, places[0]), given[places[0]])


def _dim_of(items: tuple[Any, ...], place: int) -> int:
    """The dimension of the view that an item gives. After `...` it is counted from the end."""
    if ... in items[:place]:
        return -sum(not isinstance(item, int) for item in items[place:])
    return sum(not isinstance(item, int) for item in items[:place])


def _item(item: Any) -> Any:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        return item.start, item.stop, item.step
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    if isinstance(item, Operand) and not item.ndim:
        return _WHOLE
    found = f"shape {item.shape}" if isinstance(item, Operand) else type(item).__name__
    raise InvalidRequestError(
        f"an index is made of integers, slices, None, ... and one 0-d tensor, not {found}; "
        "`ops.index_select` takes a tensor of indices"
    )
