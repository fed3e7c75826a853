"""Plans `sparsemax`, over dense rows."""

from baracuda_protocol import Sparsemax, dtypes
from kernels_cuda.calls import Word
from kernels_cuda.geometry import as_rows, ceil_div, pack_width, power_of_two_above
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, dense, map_into
from kernels_cuda.plan import Buffer, Builder, planner

THREADS = 256
FEW_ITEMS, ITEMS = 8, 32
"""The values that a thread keeps. Short rows have few, so that several threads read one."""
MAX_SHORT = 128
GROUP_ITEMS = 16
ROW_THREADS = 512

_HEADER = "sparsemax.cuh"


@planner.register
def _sparsemax(request: Sparsemax, builder: Builder) -> None:
    both = builder.tensor(request.input), builder.results[0]
    given, out = (x.view(as_rows(x.layout, request.axis())) for x in both)
    source = dense(builder, given)
    to = out if out.layout.is_contiguous else builder.scratch(out.layout.shape, out.dtype)
    (_held if out.layout.shape[-1] <= THREADS * ITEMS else _by_groups)(builder, source, to)
    if to is not out:
        copy_into(builder, out, to)


def _width(source: Buffer) -> int:
    width = pack_width(source.dtype)
    return 1 if source.layout.shape[-1] % width else width


def _held(builder: Builder, source: Buffer, out: Buffer) -> None:
    length = source.layout.shape[-1]
    rows, items = source.layout.size // length, FEW_ITEMS if length <= MAX_SHORT else ITEMS
    lanes = power_of_two_above(ceil_div(length, items))
    builder.launch(
        [_HEADER],
        template("sparsemax::Held", source.dtype, _width(source), items, THREADS),
        [source.pointer, out.pointer, rows, length, lanes.bit_length() - 1],
        blocks=ceil_div(rows * lanes, THREADS),
        threads=THREADS,
        resident=4 if source.dtype.itemsize <= 4 else 2,
    )


def _by_groups(builder: Builder, source: Buffer, out: Buffer) -> None:
    (*batch, length), dtype = source.layout.shape, source.dtype
    rows, groups = source.layout.size // length, ceil_div(length, 32 * GROUP_ITEMS)
    group_peaks, peaks, thresholds = (
        builder.scratch((*batch, size), dtypes.widened(dtype)) for size in (groups, 1, 1)
    )
    words: list[Word] = [source.pointer, length, groups, group_peaks.pointer]
    struct = template("sparsemax::GroupPeaks", dtype, _width(source), GROUP_ITEMS, THREADS)
    blocks = ceil_div(32 * rows * groups, THREADS)
    builder.launch([_HEADER], struct, [*words, rows * groups], blocks=blocks, threads=THREADS)
    struct = template("sparsemax::Threshold", dtype, GROUP_ITEMS, ROW_THREADS)
    words += [peaks.pointer, thresholds.pointer]
    builder.launch([_HEADER], struct, words, blocks=rows, threads=ROW_THREADS)
    map_into(builder, out, "sparsemax::Excess", [source, peaks, thresholds], header=_HEADER)
