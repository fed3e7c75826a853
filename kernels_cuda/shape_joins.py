"""Plans the ops that make one tensor of several."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from baracuda_protocol import dtypes
from baracuda_protocol.layout import Layout
from baracuda_protocol.shape_joins import Joining
from kernels_cuda.assemble import (
    HEADERS,
    assemble,
    in_packs,
    lengthened,
    lies_across,
    rank_for,
    view_words,
)
from kernels_cuda.calls import Word
from kernels_cuda.geometry import coalesced, joined
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into
from kernels_cuda.plan import Buffer, Builder, planner

ROOM = 16
"""The pieces that a kernel takes among its parameters. More go in a table."""
TABLE_WORDS = 480
"""What one launch stores of a table, within 4 KiB of parameters."""


@planner.register
def _join(request: Joining, builder: Builder) -> None:
    (out,), axis = builder.results, request.axis()
    pieces = [builder.tensor(one) for one in request.pieces() if one.layout.size]
    is_plain = all(piece.dtype == out.dtype and not lies_across(piece.layout) for piece in pieces)
    if is_plain and not dtypes.packing_of(out.dtype):
        _join_at_once(builder, pieces, axis)
        return
    for piece, (start, end) in zip(pieces, _spans([x.layout for x in pieces], axis), strict=True):
        copy_into(builder, out.view(out.layout.narrow(axis, start, end - start)), piece)


def _spans(layouts: Sequence[Layout], axis: int) -> list[tuple[int, int]]:
    return list(pairwise(accumulate((one.shape[axis] for one in layouts), initial=0)))


def _join_at_once(builder: Builder, pieces: Sequence[Buffer], axis: int) -> None:
    layouts, axis = _simplified([piece.layout for piece in pieces], axis)
    pieces = in_packs(list(map(Buffer.view, pieces, layouts)))
    layouts = [piece.layout for piece in pieces]
    spans, shape = _spans(layouts, axis), list(layouts[0].shape)
    rank, shape[axis] = rank_for(len(shape)), spans[-1][1]
    table: list[Word] = []
    for piece, layout, span in zip(pieces, layouts, spans, strict=True):
        table += [*span, *view_words(piece, layout.strides)]
    if room := ROOM * (len(pieces) <= ROOM):
        table += [0] * (len(table) // len(pieces) * (room - len(pieces)))
    else:
        table = [stored_words(builder, table)]
    length, *others = {end - start for start, end in spans}
    along = lengthened([int(dim == axis) for dim in range(len(shape))], 0)
    words = [*along, len(pieces), 0 if others else length, *table]
    assemble(builder, shape, template("JoinRule", room, rank), words, layouts)


def _simplified(layouts: Sequence[Layout], axis: int) -> tuple[list[Layout], int]:
    """The pieces in as few dimensions as all of them allow, and the axis among those."""
    outers = _merged(layouts, range(axis))
    inners = _merged(layouts, range(axis + 1, layouts[0].ndim))
    tails = [joined(one.take([axis]), inner) for one, inner in zip(layouts, inners, strict=True)]
    shorter = [coalesced(tail)[0] for tail in tails]
    if all(x.ndim == inners[0].ndim and x.shape[1:] == inners[0].shape[1:] for x in shorter):
        tails = shorter
    return list(map(joined, outers, tails)), outers[0].ndim


def _merged(layouts: Sequence[Layout], dims: range) -> list[Layout]:
    """Those dimensions alone, of which none is left if they hold one element."""
    merged = coalesced(*(one.take(dims) for one in layouts))
    return merged if merged[0].size > 1 else [one.take([]) for one in merged]


def stored_words(builder: Builder, words: Sequence[Word]) -> Word:
    table, struct = builder.scratch((len(words),), "int64"), template("StoreWords", TABLE_WORDS)
    for first in range(0, len(words), TABLE_WORDS):
        own = words[first : first + TABLE_WORDS]
        filled = [table.pointer.moved(8 * first), len(own), *own, *[0] * (TABLE_WORDS - len(own))]
        builder.launch(HEADERS, struct, filled, blocks=1, threads=TABLE_WORDS)
    return table.pointer
