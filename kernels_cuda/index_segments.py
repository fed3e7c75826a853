"""Plans the ops that reduce each of many groups of rows to one row."""

from math import prod
from typing import NamedTuple

from baracuda_protocol import EmbeddingBag, SegmentReduce, dtypes
from baracuda_protocol.layout import Layout
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, is_packable, pack_width
from kernels_cuda.index_keyed import Keys
from kernels_cuda.index_scatter import combine
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, dense_copy, fill, map_into, reshaped
from kernels_cuda.plan import Buffer, Builder, Constant, planner
from kernels_cuda.source import Source

HEADER = "index_segments.cuh"
THREADS = 256
FULL_GRID = 2**18
"""Bags are split into parts until there are this many threads."""
MIN_PART = 16
"""The fewest rows, on average, that are worth a thread."""
NEIGHBOURS = 8
"""Narrow rows are split so that this many threads read neighbouring memory."""

_FUNCTORS = {"sum": "Sum", "mean": "Sum", "prod": "Prod", "max": "Max", "min": "Min"}
_NEUTRALS = {"Sum": 0.0, "Prod": 1.0, "Max": float("-inf"), "Min": float("inf")}


class _Bags(NamedTuple):
    """Runs of entries. An entry is the row of `table` that `keys` names, or that of its number."""

    table: Buffer
    entries: int
    offsets: Buffer | None = None
    """Without them, all bags have one length."""
    keys: Buffer | None = None
    padding: int = -1
    scales: Buffer | None = None
    tallies: Buffer | None = None
    """How many rows stand behind each, if they are the totals of parts."""


@planner.register
def _embedding_bag(request: EmbeddingBag, builder: Builder) -> None:
    offsets, keys, scales = (
        None if one is None else _in_order(builder, builder.tensor(one))
        for one in (request.offsets, request.input, request.per_sample_weights)
    )
    table, entries = builder.tensor(request.weight), request.input.layout.size
    _reduce(builder, request.mode, _Bags(table, entries, offsets, keys, request.padding(), scales))


@planner.register
def _segment_reduce(request: SegmentReduce, builder: Builder) -> None:
    rows, ids = builder.tensor(request.input), builder.tensor(request.segment_ids)
    if not ids.layout.size:
        fill(builder, builder.results[0], int(request.op == "prod"))
    elif request.sorted:
        starts = _starts(builder, _in_order(builder, ids), request.num_segments)
        matrix = reshaped(builder, rows, (ids.layout.size, prod(rows.layout.shape[1:])))
        _reduce(builder, request.op, _Bags(matrix, ids.layout.size, starts))
    else:
        _reduce_atomically(builder, request.op, rows, ids)


def _in_order(builder: Builder, buffer: Buffer) -> Buffer:
    return buffer if buffer.layout.is_contiguous else dense_copy(builder, buffer)


def _starts(builder: Builder, ids: Buffer, segments: int) -> Buffer:
    starts, count = builder.scratch((segments,), "int64"), ids.layout.size
    words: list[Word] = [ids.pointer, count, starts.pointer, segments, builder.status()]
    struct, blocks = template("SegmentStarts", ids.dtype), ceil_div(max(count, segments), THREADS)
    builder.launch([HEADER], struct, words, blocks=blocks, threads=THREADS)
    return starts


def _finish(op: str, averages: bool) -> str:
    return template("FinishSegment", f"Segment{_FUNCTORS[op]}", averages)


def _reduce(builder: Builder, op: str, bags: _Bags) -> None:
    (out,), table = builder.results, bags.table.layout
    count, columns, width = out.layout.shape[0], table.shape[1], pack_width(table.dtype)
    width = width if columns % width == 0 and is_packable(table, width) else 1
    packs = columns // width
    wanted = max(FULL_GRID // (count * packs), NEIGHBOURS // packs if bags.keys is None else 1)
    parts = max(min(wanted, bags.entries // count // MIN_PART), 1)
    tallies = None if parts == 1 else builder.scratch((count * parts,), "int64")
    if tallies is not None:
        out = builder.scratch((count * parts, columns), dtypes.widened(table.dtype))

    threads, offsets = count * parts * packs, bags.offsets
    words: list[Word] = [threads, count, parts, packs, _address(offsets)]
    words += [offsets.layout.size if offsets else 0, bags.entries, bags.entries // count]
    words += [_address(bags.keys), bags.padding, _address(bags.scales), _address(bags.tallies)]
    words += [bags.table.pointer, table.shape[0], *table.strides]
    words += [out.pointer, _address(tallies), builder.status()]
    key, offset = (one.dtype if one else "void" for one in (bags.keys, offsets))
    reading = (table.dtype, key, offset, bags.scales is not None, width)
    finish = _finish(op, op == "mean" and parts == 1)
    struct = template("Bags", f"Segment{_FUNCTORS[op]}", *reading, out.dtype, finish)
    builder.launch([HEADER], struct, words, blocks=ceil_div(threads, THREADS), threads=THREADS)
    if tallies is not None:
        _reduce(builder, op, _Bags(out, count * parts, tallies=tallies))


def _address(buffer: Buffer | None) -> Word:
    return 0 if buffer is None else buffer.pointer


def _reduce_atomically(builder: Builder, op: str, rows: Buffer, ids: Buffer) -> None:
    (out,), functor, wide = builder.results, _FUNCTORS[op], dtypes.widened(rows.dtype)
    totals = out if wide == out.dtype else builder.scratch(out.layout.shape, wide)
    fill(builder, totals, _NEUTRALS[functor])
    keys = Keys.of_slices(builder, ids, out, 0)
    combine(builder, totals, keys, Source.plain(rows, wide), functor)
    if op in ("mean", "max", "min"):
        counts = _counts(builder, ids, out.layout)
        map_into(builder, out, _finish(op, op == "mean"), [totals, counts], header=HEADER)
    elif totals is not out:
        copy_into(builder, out, totals)


def _counts(builder: Builder, ids: Buffer, result: Layout) -> Buffer:
    """The rows of each segment, ready to broadcast to the result."""
    counts = builder.scratch(result.shape[:1], "int64")
    fill(builder, counts, 0)
    ones = Source.of("Identity", [Constant.of(1, counts.dtype)], ids.layout.shape, HEADER)
    combine(builder, counts, Keys.of_slices(builder, ids, counts, 0), ones)
    return counts.view(Layout.dense(result.shape[:1] + (1,) * (result.ndim - 1), counts.dtype))
