"""Plans the ops that give a copy of a tensor, changed at the places that an index names."""

from baracuda_protocol import IndexAdd, Scatter, ScatterAdd, dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.elementwise import is_tensor
from baracuda_protocol.layout import ALIGNMENT
from baracuda_protocol.operand import Operand
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div
from kernels_cuda.index_keyed import Keys, launch_keyed, put, put_in_order, with_dims
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, dense_copy, for_copying
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.source import Input, Rounded, Source, input_of

HEADER = "index_scatter.cuh"
TILE_THREADS = 512
TILE_BYTES = 32 * 1024
MAX_TILE_ENTRIES = 2**15
"""A row with more entries than this is worth several blocks."""


def sum_dtype(dtype: DType) -> DType:
    """What atomics add values of `dtype` in."""
    is_narrow = dtypes.is_exact(dtype) and dtype.itemsize < 4
    return dtypes.named("int32") if is_narrow else dtypes.widened(dtype)


def combine(builder: Builder, totals: Buffer, keys: Keys, source: Source, op: str = "Sum") -> None:
    has_packs = builder.is_hopper and op == "Sum" and dtypes.name_of(totals.dtype) == "float32"
    action: list[str | DType] = ["CombineSlices", f"Segment{op}", totals.dtype]
    launch_keyed(builder, keys, action, [keys.into(totals), source], 4 if has_packs else 1, HEADER)


@planner.register
def _scatter(request: Scatter, builder: Builder) -> None:
    out, old = with_dims(builder.results[0]), with_dims(builder.tensor(request.input))
    if not request.index.layout.size:
        copy_into(builder, out, old)
        return
    keys = Keys.of_elements(builder, builder.tensor(request.index), out, request.axis())
    if not is_tensor(request.src):
        copy_into(builder, out, old)
        put(builder, out, keys, _identity(input_of(request, builder, "src", out.dtype), keys))
        return
    bits, src = for_copying(out, _corner(builder, request.src, keys))
    if _suits_tiles(old, keys, src):
        _scatter_tiles(builder, template("LastEntry", src.dtype), 4, old, keys, src)
    else:
        copy_into(builder, out, old)
        put_in_order(builder, bits, keys, _identity(src, keys))


def _identity(value: Input, keys: Keys) -> Source:
    return Source.of("Identity", [value], keys.shape, HEADER)


def _corner(builder: Builder, src: Operand, keys: Keys) -> Buffer:
    whole = with_dims(builder.tensor(src))
    return whole.view(whole.layout._replace(shape=keys.shape))


@planner.register
def _scatter_add(request: ScatterAdd, builder: Builder) -> None:
    out, old = with_dims(builder.results[0]), with_dims(builder.tensor(request.input))
    if not request.index.layout.size:
        copy_into(builder, out, old)
        return
    keys = Keys.of_elements(builder, builder.tensor(request.index), out, request.axis())
    src, wide = _corner(builder, request.src, keys), sum_dtype(out.dtype)
    if _suits_tiles(old, keys, src):
        mode = template("SumOfEntries", out.dtype, wide)
        _scatter_tiles(builder, mode, wide.itemsize, old, keys, src)
    else:
        _add(builder, old, keys, _identity(Rounded(src, wide), keys))


@planner.register
def _index_add(request: IndexAdd, builder: Builder) -> None:
    old, index = with_dims(builder.tensor(request.input)), builder.tensor(request.index)
    keys = Keys.of_slices(builder, with_dims(index), old, request.axis())
    wide = sum_dtype(old.dtype)
    terms: list[Input] = [Rounded(builder.tensor(request.source), wide)]
    terms.append(builder.scalar("alpha", wide))
    _add(builder, old, keys, Source.of("TimesAlpha", terms, keys.shape, HEADER))


def _add(builder: Builder, old: Buffer, keys: Keys, terms: Source) -> None:
    out, wide = with_dims(builder.results[0]), sum_dtype(old.dtype)
    if wide == out.dtype:
        copy_into(builder, out, old)
        combine(builder, out, keys, terms)
    else:
        totals = dense_copy(builder, old, wide)
        combine(builder, totals, keys, terms)
        copy_into(builder, out, totals)


def _suits_tiles(old: Buffer, keys: Keys, src: Buffer) -> bool:
    """Each tile of a row reads all the row's keys, which must not outweigh the row itself."""
    (*rows, columns), (*own_rows, entries) = old.layout.shape, keys.shape
    is_dense = all(one.layout.is_contiguous for one in (old, keys.buffer, src))
    if not is_dense or keys.dims.start != len(rows) or rows != own_rows:
        return False
    rereads = (columns - 1) // (TILE_BYTES // 4)
    fits = entries <= MAX_TILE_ENTRIES and entries * rereads <= columns < 2**30
    return fits and old.layout.byte_offset % ALIGNMENT == 0


def _scatter_tiles(
    builder: Builder, mode: str, cell_size: int, old: Buffer, keys: Keys, src: Buffer
) -> None:
    (out,), columns, entries = builder.results, keys.slices, keys.shape[-1]
    cells, width = TILE_BYTES // cell_size, ALIGNMENT // out.dtype.itemsize
    tile = min(cells, columns * max(cells // max(columns, entries), 1))
    tile = max(tile - tile % width, width)
    words: list[Word] = [out.layout.size, tile, columns, entries, old.pointer]
    words += [keys.buffer.pointer, src.pointer, out.pointer, keys.status]
    struct = template("ScatterTile", mode, keys.buffer.dtype, cells)
    blocks = ceil_div(out.layout.size, tile)
    builder.launch([HEADER], struct, words, blocks=blocks, threads=TILE_THREADS)
