"""Plans the index family."""

from baracuda_protocol import Embedding, IndexSelect, WriteSlice, dtypes
from baracuda_protocol.index import AssignAt, Select
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from kernels_cuda.calls import Word
from kernels_cuda.geometry import (
    ceil_div,
    coalesced,
    index_type,
    is_packable,
    joined,
    pack_width,
)
from kernels_cuda.kernel import template
from kernels_cuda.map import THREADS, as_bits, copy_into, for_copying, mapping_of
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.source import Input, Rounded, Source


@planner.register
def _embedding(request: Embedding, builder: Builder) -> None:
    _gather(builder, builder.tensor(request.weight), 0, builder.tensor(request.input))


@planner.register
def _index_select(request: IndexSelect, builder: Builder) -> None:
    table, keys = builder.tensor(request.input), builder.tensor(request.index)
    table = table if request.input.ndim else table.view(table.layout.insert(0))
    _gather(builder, table, request.axis(), keys, wraps=isinstance(request, Select))


def _gather(builder: Builder, table: Buffer, dim: int, keys: Buffer, wraps: bool = False) -> None:
    """The result has the dimensions of `keys` in place of the table's `dim`."""
    table, (out,) = as_bits(table), builder.results
    places, first = coalesced(*_spread(keys.layout, table.layout, dim))
    *outer, columns = first.shape
    step, width = table.layout.strides[dim], pack_width(table.dtype)
    every_slice = joined(table.layout.take([dim]), first)
    if places.strides[-1] or columns % width or not is_packable(every_slice, width):
        width = 1
    packs = out.layout.size // width
    words: list[Word] = [packs, table.layout.shape[dim], step, *outer, columns // width]
    words += [keys.pointer, *places.strides, table.pointer, *first.strides]
    words += [out.pointer, builder.status()]
    mapping = (first.ndim, width, index_type(places, first))
    struct = template("Gather", table.dtype, keys.dtype, wraps, *mapping)
    builder.launch(["index.cuh"], struct, words, blocks=ceil_div(packs, THREADS), threads=THREADS)


def _spread(keys: Layout, table: Layout, dim: int) -> tuple[Layout, Layout]:
    """The keys, and the first slice of the table, each repeated to the shape of the result."""
    shape = (*table.shape[:dim], *keys.shape, *table.shape[dim + 1 :])
    before, after = table.strides[:dim], table.strides[dim + 1 :]
    return (
        keys._replace(shape=shape, strides=(0,) * len(before) + keys.strides + (0,) * len(after)),
        table._replace(shape=shape, strides=before + (0,) * keys.ndim + after),
    )


@planner.register
def _write_slice(request: WriteSlice, builder: Builder) -> None:
    dest, src = for_copying(builder.results[0], builder.tensor(request.src))
    if isinstance(request.start, tuple):
        copy_into(builder, dest.view(request.window(request.start)._replace(dtype=dest.dtype)), src)
    elif src.layout.size:
        moves = dest.layout._replace(shape=request.choices()).take(request.dims())
        window = dest.view(dest.layout._replace(shape=src.layout.shape))
        _write_shifted(builder, window, src, moves, _starts(builder, request.start))


@planner.register
def _assign_at(request: AssignAt, builder: Builder) -> None:
    (dest,) = builder.results
    value: Input
    if isinstance(request.value, Operand):
        dest, value = for_copying(dest, builder.tensor(request.value))
    else:
        value = builder.scalar("value", dest.dtype)
    window = dest.view(request.window()._replace(dtype=dest.dtype))
    moves, starts = dest.layout.take([request.axis()]), _starts(builder, request.index)
    _write_shifted(builder, window, value, moves, starts, wraps=True)


def _starts(builder: Builder, start: Operand | int) -> Input:
    wide = dtypes.named("int64")
    if not isinstance(start, Operand):
        return builder.scalar("start", wide)
    (row,) = coalesced(start.layout)
    return Rounded(builder.tensor(start).view(row), wide)


def _write_shifted(
    builder: Builder,
    window: Buffer,
    value: Input,
    moves: Layout,
    starts: Input,
    wraps: bool = False,
) -> None:
    """Stores `value` in `window`, moved by the element of `moves` whose indices are `starts`."""
    source = Source.of("Identity", [value], window.layout.shape, "index.cuh")
    mapping = mapping_of(window, source, moves=moves)
    reader, operands = Source.of("Identity", [starts], (moves.ndim,), "index.cuh").spelled(1)
    # A start that is a number was checked when it was submitted.
    status = builder.status() if isinstance(starts, Rounded) else 0
    builder.launch(
        source.headers,
        template("Shifted", mapping.struct, reader, wraps, moves.ndim),
        [*mapping.words, *operands, *moves.shape, *moves.strides, status],
        blocks=mapping.blocks,
        threads=THREADS,
    )
