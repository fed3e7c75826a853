"""What a subscript means, as messages to the owner of the tensor."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from baracuda_protocol import Cast, Clone, Empty, Full, Permute, Where, dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.in_place import Assign
from baracuda_protocol.index import AssignAt, Select
from baracuda_protocol.layout import broadcast_shapes
from baracuda_protocol.mistakes import kind_of
from baracuda_protocol.operand import Operand
from baracuda_protocol.views import Subscript

_WHOLE = (None, None, None)


class _Picks(NamedTuple):
    """The tensors of a subscript, as `Select` and `AssignAt` take them."""

    dim: int
    keys: Operand
    stacked: bool


def read(tensor: Operand, index: Any) -> Any:
    """A view, or a copy if a tensor is part of the index."""
    view, picks = _resolve(tensor, index)
    return view if picks is None else view.owner.submit(_select(view, picks))


def write(tensor: Operand, index: Any, value: Operand | complex) -> None:
    if _is_mask(index) and not (isinstance(value, Operand) and value.ndim):
        _fill_masked(tensor, index, value)
        return
    view, picks = _resolve(tensor, index)
    ndim = len(view.shape if picks is None else _select(view, picks).picked_shape())
    while isinstance(value, Operand) and value.ndim > ndim and value.shape[0] == 1:
        value = read(value, 0)
    if picks is None:
        view.owner.submit(Assign(view, value))
        return
    keys, value = _apart_from(view, picks.keys), _apart_from(view, value)
    view.owner.submit(AssignAt(view, picks.dim, keys, value, stacked=picks.stacked))


def _select(view: Operand, picks: _Picks) -> Select:
    return Select(view, picks.dim, picks.keys, stacked=picks.stacked)


def _apart_from(view: Operand, source: Any) -> Any:
    """Other writes may read the very elements that they replace, but this one moves them."""
    is_same = isinstance(source, Operand) and source.layout == view.layout
    is_same = is_same and source.owner is view.owner and source.handle.shares_storage(view.handle)
    return view.owner.submit(Clone(source)) if is_same else source


def _is_mask(item: Any) -> bool:
    return isinstance(item, Operand) and dtypes.name_of(item.dtype) in dtypes.BOOL


def _fill_masked(tensor: Operand, mask: Operand, value: Operand | complex) -> None:
    if mask.shape != tensor.shape[: mask.ndim]:
        raise InvalidRequestError(f"a mask of shape {mask.shape} does not fit {tensor.shape}")
    submit, dtype = tensor.owner.submit, tensor.dtype
    fill = submit(
        Cast(value, dtype) if isinstance(value, Operand) else Full((), value, dtype=dtype)
    )
    spread = read(mask, (..., *[None] * (tensor.ndim - mask.ndim)))
    submit(Assign(tensor, submit(Where(spread, fill, tensor))))


def _resolve(tensor: Operand, index: Any) -> tuple[Operand, _Picks | None]:
    """The view that leaves whole, and side by side, the dimensions that tensors index."""
    given = index if isinstance(index, tuple) else (index,)
    items = tuple(map(_item, given))
    view = tensor.owner.submit(Subscript(tensor, items))
    places = [place for place, item in enumerate(given) if isinstance(item, Operand)]
    if not places:
        return view, None
    dims = [_dim_of(items, place) % view.ndim for place in places]
    # As in NumPy, integers count among the tensors, whose dimensions go first if they are parted.
    among = [place for place, item in enumerate(items) if place in places or isinstance(item, int)]
    is_parted = among[-1] - among[0] >= len(among)
    if is_parted:
        order = [*dims, *(d for d in range(view.ndim) if d not in dims)]
        view = view.owner.submit(Permute(view, order))
    keys = _stacked(view, [given[p] for p in places]) if len(places) > 1 else given[places[0]]
    return view, _Picks(0 if is_parted else dims[0], keys, len(places) > 1)


def _stacked(view: Operand, indices: Sequence[Operand]) -> Any:
    shape = broadcast_shapes(*(one.shape for one in indices))
    stack = view.owner.submit(Empty((len(indices), *shape), dtype="int64"))
    for place, one in enumerate(indices):
        write(stack, place, one)
    return stack


def _dim_of(items: tuple[Any, ...], place: int) -> int:
    """The dimension of the view that an item gives. After `...` it is counted from the end."""
    if ... in items[:place]:
        return -sum(not isinstance(item, int) for item in items[place:])
    return sum(not isinstance(item, int) for item in items[:place])


def _bound(value: Any) -> int | None:
    """A traced number refuses to be an index in its own words."""
    if value is None:
        return None
    if not hasattr(value, "__index__"):
        raise InvalidRequestError(
            f"a slice is made of integers, not {type(value).__name__}; for places that live on the "
            "device, index by an integer tensor or use `ops.write_slice`"
        )
    return operator.index(value)


def _item(item: Any) -> Any:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        return _bound(item.start), _bound(item.stop), _bound(item.step)
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return operator.index(item)
    if _is_mask(item):
        raise InvalidRequestError(
            "a boolean mask works only as in `x[mask] = number`, since the shape of `x[mask]` "
            "depends on its values; use `ops.where`, `ops.masked_fill` or `ops.nonzero`"
        )
    if isinstance(item, Operand):
        dtypes.require(item.dtype, dtypes.INDICES, "index")
        return _WHOLE
    raise InvalidRequestError(
        "an index is made of integers, slices, None, ... and integer tensors, not "
        f"{kind_of(item)}; `await gpu.upload(indices)` makes a tensor"
    )
