"""Plans `searchsorted`."""

from baracuda_protocol import Searchsorted
from baracuda_protocol.dtypes import DType
from baracuda_protocol.operand import Operand
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, index_type
from kernels_cuda.kernel import template
from kernels_cuda.map import as_bits, dense_copy, fill, map_into
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.sort.rows import flip_of, keys_of

THREADS = 256
ITEMS = 4
MAX_LEVELS = 12
"""The steps of a search that shared memory serves."""
MAX_ROUNDS = 16
MIN_BLOCKS = 2048
"""A block uses its tree for more rounds of values only while this many blocks are left."""

_HEADERS = ["sort/search.cuh"]


@planner.register
def _searchsorted(request: Searchsorted, builder: Builder) -> None:
    (out,), dtype = builder.results, request.common_dtype()
    if not request.sorted_sequence.layout.size:
        fill(builder, out, 0)
        return
    sequence = _contiguous(builder, builder.tensor(request.sorted_sequence), dtype)
    if request.sorter is not None:
        sequence = _permuted(builder, sequence, builder.tensor(request.sorter))
    if isinstance(request.input, Operand):
        sought = _contiguous(builder, builder.tensor(request.input), dtype)
    else:
        sought = builder.scratch((), dtype)
        map_into(builder, sought, "Identity", [builder.scalar("input", dtype)])
    _search(builder, sequence, sought, request.is_right())


def _contiguous(builder: Builder, buffer: Buffer, dtype: DType) -> Buffer:
    is_usable = buffer.layout.is_contiguous and buffer.dtype == dtype
    return buffer if is_usable else dense_copy(builder, buffer, dtype)


def _permuted(builder: Builder, sequence: Buffer, sorter: Buffer) -> Buffer:
    sorter, layout = _contiguous(builder, sorter, sorter.dtype), sequence.layout
    out = builder.scratch(layout.shape, layout.dtype)
    pointers = [sequence.pointer, sorter.pointer, out.pointer, builder.status()]
    builder.launch(
        _HEADERS,
        template("sorting::Permute", as_bits(out).dtype, sorter.dtype, THREADS),
        [layout.size, layout.shape[-1], *pointers],
        blocks=ceil_div(layout.size, THREADS),
        threads=THREADS,
    )
    return out


def _search(builder: Builder, sequence: Buffer, sought: Buffer, is_right: bool) -> None:
    (out,), length = builder.results, sequence.layout.shape[-1]
    rows = sequence.layout.size // length
    each = sought.layout.size // rows
    words: list[Word] = [flip_of(sought.dtype), sequence.pointer, length, int(is_right)]
    words += [sought.pointer, each, out.pointer]
    types = (keys_of(sought.dtype), index_type(sequence.layout, sought.layout), out.dtype, THREADS)
    if each < THREADS * ITEMS:
        struct, blocks = template("sorting::SearchEach", *types), ceil_div(rows * each, THREADS)
        words.append(rows * each)
    else:
        batches = ceil_div(each, THREADS * ITEMS)
        rounds = max(1, min(MAX_ROUNDS, batches, rows * batches // MIN_BLOCKS))
        levels = min(MAX_LEVELS, length.bit_length(), (rounds * THREADS * ITEMS).bit_length() - 2)
        struct = template("sorting::SearchTree", *types, ITEMS, MAX_LEVELS)
        blocks = rows * ceil_div(batches, rounds)
        words += [blocks // rows, rounds, levels, ceil_div(length + 1, 2**levels)]
    builder.launch(_HEADERS, struct, words, blocks=blocks, threads=THREADS)
