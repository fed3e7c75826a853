"""Twins of the ops that pick out the elements that pass a test."""

from math import prod
from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import values, widened
from baracuda_actor.cpu.twin import twin
from baracuda_protocol import Nonzero, UniqueConsecutive
from baracuda_protocol.selection import TILE, MarkedIndices


@twin.register
def _nonzero(request: Nonzero) -> Any:
    passed = np.ravel(widened(request.input) != 0)
    tiles = np.pad(passed, (0, -passed.size % TILE)).reshape(-1, TILE)
    counts = tiles.sum(axis=1)
    marks = np.packbits(tiles, bitorder="little").view(np.uint32)
    return marks, counts.cumsum() - counts, counts.sum()


@twin.register
def _marked_indices(request: MarkedIndices) -> Any:
    bits = np.unpackbits(values(request.marks).view(np.uint8), bitorder="little")
    # A client may send marks that do not go with the shape and the count.
    places = np.resize(np.flatnonzero(bits[: prod(request.shape)]), request.count)
    indices = np.unravel_index(places, request.shape or (1,))
    if request.as_tuple:
        return indices if len(indices) > 1 else indices[0]
    return np.stack(indices, axis=1)


@twin.register
def _unique_consecutive(request: UniqueConsecutive) -> Any:
    array, axis = widened(request.input), request.axis()
    items = array.ravel() if axis is None else np.moveaxis(array, axis, 0)
    is_first = np.ones(len(items), bool)
    is_first[1:] = (items[1:] != items[:-1]).any(axis=tuple(range(1, items.ndim)))
    kept, inverse, starts, _ = (layout.shape for layout in request.infer())
    # Resizing fills what follows the runs, and drops what was not asked for.
    return (
        np.resize(items[is_first], kept) if axis is None else values(request.input),
        np.resize(is_first.cumsum() - 1, inverse),
        np.resize(np.flatnonzero(np.append(is_first, True)), starts),
        is_first.sum(),
    )
