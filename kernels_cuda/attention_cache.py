"""Plans the ops of a key-value cache. No plan depends on the lengths, and none copies a cache."""

from typing import NamedTuple

from baracuda_protocol import DecodeAttention, KvCacheAppend, dtypes
from baracuda_protocol.attention_cache import Cached
from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import ALIGNMENT, Layout
from baracuda_protocol.operand import Operand
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, index_type, is_packable, power_of_two_above
from kernels_cuda.kernel import template
from kernels_cuda.map import bits_dtype, dense_copy
from kernels_cuda.plan import Buffer, Builder, planner

BLOCKS = 264
"""The blocks that long sequences are split into: as many as an H100 runs at once."""
MIN_KEYS = 128
"""A block with fewer keys than this would spend longer on starting and combining."""
MAX_SPLIT_SEQUENCES = 256
"""Every block reads all the lengths. More sequences than this fill the device unsplit."""
TILE = 16
"""Keys in a warp's step: 16 or 32."""
STAGES = 3
"""The steps that each warp has in shared memory or on their way there."""
WARPS = 4
"""In a block, at a head size of 128. Other sizes keep its shared memory the same."""
PLAIN_WARPS = 8
PLAIN_COLUMNS = 128
APPEND_THREADS = 256
SMALL_APPEND_BYTES = 2**22


class _Attender(NamedTuple):
    """A kernel that attends to a part of a sequence, for `rows` query heads."""

    header: str
    struct: str
    rows: int
    warps: int
    shared: int


@planner.register
def _decode(request: DecodeAttention, builder: Builder) -> None:
    query, key, value = map(builder.tensor, (request.query, request.key_cache, request.value_cache))
    (sequences, heads, *_, depth), kv_heads = query.layout.shape, key.layout.shape[1]
    builder.flops += 2 * sequences * heads * request.capacity() * (depth + value.layout.shape[-1])
    if _suits_tensor_cores(key) and _suits_tensor_cores(value):
        attender = _on_tensor_cores(request)
        query = query if is_packable(query.layout, 2) else dense_copy(builder, query)
    else:
        attender = _plain(request)
    query = query.view(query.layout.take([0, 1, -1]).insert(2))
    across = kv_heads * ceil_div(heads // kv_heads, attender.rows)
    budget, slots = _slots(sequences, request.capacity(), across)
    destination = _destination(builder, slots if budget else 0)

    words: list[Word] = [sequences, kv_heads, heads // kv_heads, request.capacity(), depth]
    words += [budget, MIN_KEYS, float(request.score_scale()), *heads_words(query, key, value)]
    words += [*_per_sequence(builder, request.lengths), *_page_table(builder, request)]
    builder.launch(
        [attender.header],
        attender.struct,
        [*words, *destination, builder.status()],
        blocks=slots * across,
        threads=32 * attender.warps,
        shared=attender.shared,
    )
    if budget:
        builder.launch(
            ["decode/combine.cuh"],
            template("CombineSplits", query.dtype),
            destination,
            blocks=sequences * heads * ceil_div(value.layout.shape[-1], PLAIN_COLUMNS),
            threads=32 * PLAIN_WARPS,
            shared=_results_size(query.dtype, PLAIN_WARPS, PLAIN_COLUMNS),
        )


def _suits_tensor_cores(cache: Buffer) -> bool:
    depth = cache.layout.shape[-1]
    fits = dtypes.name_of(cache.dtype) in dtypes.HALVES and depth <= 256 and depth % 8 == 0
    return fits and cache.layout.size > 0 and is_packable(cache.layout, 8)


def _on_tensor_cores(request: DecodeAttention) -> _Attender:
    dtype, widest = request.query.dtype, max(request.query.shape[-1], request.value_cache.shape[-1])
    depth = max(power_of_two_above(widest), 64)
    warps = max(WARPS * 128 // depth, 1)
    struct = template("TensorCoreDecode", dtype, _entry_type(request), depth, TILE, warps, STAGES)
    rings = warps * STAGES * 2 * TILE * depth * dtype.itemsize
    shared = max(rings, _results_size(dtype, warps * 16, depth))
    return _Attender("decode/halves.cuh", struct, 16, warps, shared)


def _plain(request: DecodeAttention) -> _Attender:
    struct = template("PlainDecode", request.query.dtype, _entry_type(request))
    shared = _results_size(request.query.dtype, PLAIN_WARPS, PLAIN_COLUMNS)
    return _Attender("decode/plain.cuh", struct, 1, PLAIN_WARPS, shared)


def _results_size(dtype: DType, rows: int, columns: int) -> int:
    """The bytes of a `WarpResults` that has so many rows for all its warps."""
    return rows * (columns + 10) * dtypes.widened(dtype).itemsize


def _slots(sequences: int, capacity: int, across: int) -> tuple[int, int]:
    """The slots that are shared out by length, or 0, and the most that any lengths can take."""
    budget, most = BLOCKS // across, capacity // MIN_KEYS
    if min(budget, most) < 2 or sequences > MAX_SPLIT_SEQUENCES:
        return 0, sequences
    return budget, min(budget + sequences - 1, sequences * most)


def _destination(builder: Builder, slots: int) -> list[Word]:
    (output,) = builder.results
    sequences, heads, *_, depth = output.layout.shape
    words: list[Word] = [heads, depth, pitch := ceil_div(depth, 4) * 4, output.pointer]
    if not slots:
        return [*words, 0, 0, 0]
    wide = dtypes.widened(output.dtype)
    words += [builder.scratch((slots, heads, size), wide).pointer for size in (pitch, 2)]
    return [*words, builder.scratch((sequences, 2), "int32").pointer]


@planner.register
def _append(request: KvCacheAppend, builder: Builder) -> None:
    buffers = [builder.tensor(tensor) for tensor in request.tensors()[:4]]
    if request.page_table is not None:
        # A source that is laid out as a cache may be that, whose pages the table then moves.
        caches = [cache.layout for cache in buffers[:2]]
        buffers[2:] = [dense_copy(builder, x) if x.layout in caches else x for x in buffers[2:]]
    (*rows, depth), value_depth = request.key.shape, request.value.shape[-1]
    size = request.key.dtype.itemsize
    width = ALIGNMENT // size
    if not all(x.layout.shape[-1] % width == 0 and is_packable(x.layout, width) for x in buffers):
        width = 1
    packs = Layout.dense((*rows, max(depth, value_depth) // width), request.key.dtype)
    words = [*_checked_room(builder, request), packs.size, *packs.shape, depth, value_depth]
    builder.launch(
        ["decode/append.cuh"],
        template("Append", bits_dtype(size), width, _entry_type(request), index_type(packs)),
        [*words, *heads_words(*buffers)],
        blocks=max(ceil_div(packs.size, APPEND_THREADS), 1),
        threads=APPEND_THREADS,
    )


def _checked_room(builder: Builder, request: KvCacheAppend) -> list[Word]:
    """The words of a `Room`. Much to check, or many blocks to check it, is worth a launch."""
    sequences, _, tokens, _ = request.key.shape
    is_paged = request.page_table is not None and tokens > 0
    pages = ceil_div(tokens - 1, request.key_cache.shape[2]) + 1 if is_paged else 1
    words: list[Word] = [sequences, tokens, pages, request.capacity()]
    words += [*_per_sequence(builder, request.offsets), *_page_table(builder, request)]
    words += [builder.status()]
    if sequences * pages <= APPEND_THREADS and request.key.layout.nbytes <= SMALL_APPEND_BYTES:
        return [*words, 0]
    words += [builder.scratch((), "int32").pointer]
    struct = template("CheckRoom", _entry_type(request))
    builder.launch(["decode/append.cuh"], struct, words, blocks=1, threads=APPEND_THREADS)
    return words


def heads_words(*buffers: Buffer) -> list[Word]:
    """A `Heads` for each."""
    words: list[Word] = []
    for buffer in buffers:
        words += [buffer.pointer, *buffer.layout.strides]
    return words


def _per_sequence(builder: Builder, counts: Operand) -> list[Word]:
    return [builder.tensor(counts).pointer, *counts.strides, counts.dtype.itemsize == 8]


def _entry_type(request: Cached) -> DType | str:
    return "NoPages" if request.page_table is None else request.page_table.dtype


def _page_table(builder: Builder, request: Cached) -> list[Word]:
    if (table := request.page_table) is None:
        return [0] * 5
    pages, _, page_size, _ = request.key_cache.shape
    return [builder.tensor(table).pointer, *table.strides, max(page_size, 1), pages]
