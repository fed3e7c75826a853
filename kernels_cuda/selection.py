"""Plans the selecting skeleton, and the ops that pick out the elements that pass a test."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from baracuda_protocol import Nonzero, UniqueConsecutive, dtypes
from baracuda_protocol.layout import Layout
from baracuda_protocol.selection import TILE, MarkedIndices, marking
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, index_type
from kernels_cuda.kernel import template
from kernels_cuda.map import as_bits, copy_into, dense, fill
from kernels_cuda.plan import Buffer, Builder, planner

HEADERS = ("selection.cuh",)
THREADS = TILE // 32
SUMMING_THREADS = 1024


class Marks(NamedTuple):
    """A bit for each element, and the count of those that are set before each tile."""

    bits: Buffer
    offsets: Buffer

    def find(self, builder: Builder, test: str, source: Buffer, total: Buffer) -> None:
        """Marks and counts what passes the test, in a dense and aligned source."""
        tiles = self.offsets.layout.size
        counts = builder.scratch((tiles,), "int32")
        # A test compares only for equality, which is the same for all integers of one size.
        source = as_bits(source) if dtypes.is_exact(source.dtype) else source
        words: list[Word] = [source.layout.size, source.pointer, self.bits.pointer, counts.pointer]
        struct = template("MarkTiles", test, source.dtype)
        builder.launch(HEADERS, struct, words, blocks=tiles, threads=THREADS)
        words = [tiles, counts.pointer, self.offsets.pointer, total.pointer]
        builder.launch(HEADERS, "OffsetTiles", words, blocks=1, threads=SUMMING_THREADS)

    def read(self, builder: Builder, struct: str, words: Sequence[Word]) -> None:
        """Launches a kernel whose parameters start with `TileMarks`."""
        words = [self.bits.pointer, self.offsets.pointer, *words]
        builder.launch(HEADERS, struct, words, blocks=self.offsets.layout.size, threads=THREADS)


@planner.register
def _nonzero(request: Nonzero, builder: Builder) -> None:
    bits, offsets, total = builder.results
    source = dense(builder, builder.tensor(request.input))
    Marks(bits, offsets).find(builder, "MarkNonzero", source, total)


@planner.register
def _marked_indices(request: MarkedIndices, builder: Builder) -> None:
    shape, first = request.shape or (1,), builder.results[0]
    rank = len(shape)
    if request.as_tuple:
        width, step, outs = 1, 1, [out.pointer for out in builder.results]
    else:
        width, step = 2 - rank % 2, rank
        outs = [first.pointer.moved(8 * dim) for dim in range(0, rank, width)]
    sink = template("EmitIndices", rank, width, index_type(Layout.dense(shape, first.dtype)))
    marks = Marks(builder.tensor(request.marks), builder.tensor(request.offsets))
    marks.read(builder, template("EmitMarked", sink), [request.count, step, *shape, *outs])


@planner.register
def _unique_consecutive(request: UniqueConsecutive, builder: Builder) -> None:
    values, inverse, starts, total = builder.results
    source, axis = builder.tensor(request.input), request.axis()
    if axis is None:
        test, source = "MarkChange", dense(builder, source)
    else:
        copy_into(builder, values, source)
        test, source = "MarkNonzero", _changed_slices(builder, values, axis)
    size = source.layout.size
    marks = Marks(*(builder.scratch(one.shape, one.dtype) for one in marking(size)))
    marks.find(builder, test, source, total)
    outs = [values.pointer if axis is None else 0, starts.pointer if starts.layout.size else 0]
    sink = template("EmitRuns", as_bits(source).dtype)
    marks.read(builder, template("EmitMarked", sink), [source.pointer, *outs])
    if inverse.layout.size:
        marks.read(builder, "RankByMarks", [size, inverse.pointer])
    if starts.layout.size:
        words: list[Word] = [starts.pointer, total.pointer, size]
        builder.launch(HEADERS, "EndRuns", words, blocks=1, threads=1)


def _changed_slices(builder: Builder, source: Buffer, axis: int) -> Buffer:
    shape, size = source.layout.shape, source.layout.size
    flags = builder.scratch((shape[axis],), "bool")
    fill(builder, flags, 0)
    sizes = [prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])]
    struct = template("FlagChangedSlices", source.dtype, index_type(source.layout))
    words: list[Word] = [size, *sizes, source.pointer, flags.pointer]
    builder.launch(HEADERS, struct, words, blocks=ceil_div(size, THREADS), threads=THREADS)
    return flags
