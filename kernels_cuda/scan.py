"""Plans the scan family: each op is its functor in one of two skeletons."""

import math
from typing import NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import Layout
from baracuda_protocol.scan import Scan
from kernels_cuda.calls import Word
from kernels_cuda.folding import Fold, in_packs
from kernels_cuda.geometry import (
    THREADS_TO_FILL_DEVICE,
    as_rows,
    ceil_div,
    coalesced,
    index_type,
    is_packable,
    joined,
    pack_width,
    power_of_two_above,
)
from kernels_cuda.kernel import template
from kernels_cuda.map import fill
from kernels_cuda.plan import Builder, planner
from kernels_cuda.source import Source

THREADS = 256
HELD_BYTES = 128
MAX_ITEMS = 8
SHORT_ROW = 16
MIN_COLUMNS = 8
MIN_CHUNK = 32
POSTING_WORDS = 4


class Task(NamedTuple):
    """What both skeletons take. The target and the source have the scanned dimension last."""

    function: str
    fold: Fold
    index_type: str
    source: Source
    target: Layout
    stored: str | DType
    pointers: tuple[Word, Word]
    """Of the values, and of their indices or else null."""
    reverse: bool

    def starts(self) -> list[Layout]:
        """The other dimensions of the target, and then of each input."""
        layouts = self.target, *self.source.layouts
        return coalesced(*(layout.take(range(layout.ndim - 1)) for layout in layouts))

    def steps(self) -> list[Layout]:
        return [layout.take([-1]) for layout in (self.target, *self.source.layouts)]

    def width(self, target: Layout, source: Source) -> int:
        widest = dtypes.named("int64") if self.pointers[1] else self.fold.dtype
        width = min(pack_width(target.dtype, widest, *(x.dtype for x in source.moving())), 8)
        return width if source.suits_packs(width) and is_packable(target, width) else 1

    def struct(self, skeleton: str, reader: str, rank: int, width: int, last: int) -> str:
        types = (self.function, reader, self.fold.state(self.index_type), self.stored)
        return template(skeleton, *types, rank, width, self.reverse, last, self.index_type)


@planner.register
def _scan(request: Scan, builder: Builder) -> None:
    (out, *indices), axis = builder.results, request.axis()
    source = Source.plain(builder.tensor(request.input), out.dtype).viewed(
        lambda x: as_rows(x, axis)
    )
    fold = Fold(type(request).__name__, dtypes.widened(out.dtype))
    index, target = index_type(out.layout, *source.layouts), as_rows(out.layout, axis)
    pointers = out.pointer, indices[0].pointer if indices else 0
    task = Task(fold.function, fold, index, source, target, out.dtype, pointers, request.reverse)
    has_columns = math.prod(out.layout.shape[axis + 1 :]) >= MIN_COLUMNS
    (_scan_columns if has_columns else _scan_rows)(builder, task)


def _scan_rows(builder: Builder, task: Task) -> None:
    starts = task.starts()
    target, *inputs = map(joined, starts, task.steps())
    source, rows, size = task.source.over(inputs), starts[0].size, target.shape[-1]
    width = task.width(target, source)
    items = min(HELD_BYTES // (width * task.fold.dtype.itemsize), MAX_ITEMS)
    if size // width <= SHORT_ROW:
        items = 1  # A few threads with one pack each read a short row in a longer run.
    lanes = min(power_of_two_above(ceil_div(size // width, items)), THREADS)
    tiles = ceil_div(size // width, items * lanes)
    board = _board(builder, rows * tiles) if tiles > 1 else 0
    reader, operands = source.spelled(width)
    words: list[Word] = [rows, size, lanes.bit_length() - 1, tiles, board]
    builder.launch(
        ["scan.cuh"],
        task.struct("Scan", reader, starts[0].ndim, width, items),
        [*words, *starts[0].shape, *task.pointers, *target.strides, *operands],
        blocks=ceil_div(rows, THREADS // lanes) * tiles,
        threads=THREADS,
    )


def _board(builder: Builder, tiles: int) -> Word:
    fill(builder, board := builder.scratch((tiles, POSTING_WORDS), "int64"), 0)
    return board.pointer


def _scan_columns(builder: Builder, task: Task) -> None:
    starts = task.starts()
    target, *inputs = map(joined, task.steps(), starts)
    source, size = task.source.over(inputs), target.shape[0]
    width = task.width(target, source)
    packs, (reader, operands) = in_packs(starts[0], width), source.spelled(width)
    chunk_size = max(ceil_div(size, max(THREADS_TO_FILL_DEVICE // packs.size, 1)), MIN_CHUNK)
    chunks = ceil_div(size, chunk_size)

    def launch(states: Word, *, totals: bool) -> None:
        words: list[Word] = [packs.size, size, chunk_size, states, *packs.shape]
        builder.launch(
            ["scan.cuh"],
            task.struct("ScanColumns", reader, packs.ndim, width, totals),
            [*words, *task.pointers, *target.strides, *operands],
            blocks=ceil_div(packs.size * chunks, THREADS),
            threads=THREADS,
        )

    if chunks == 1:
        launch(0, totals=False)
        return
    states = task.fold.states(builder, (chunks, starts[0].size), task.index_type, source)
    states, start = states.viewed(lambda layout: layout.swap(0, 1)), states.start()
    launch(start, totals=True)
    function, state = template("Carrying", task.function), task.fold.state(task.index_type)
    carries = function, task.fold, task.index_type, states, states.layouts[0], state, (start, 0)
    _scan_rows(builder, Task(*carries, reverse=False))
    launch(start, totals=False)
