"""Plans the elementwise skeleton, which other families also use to copy, fill and scale."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import ALIGNMENT, Layout, Shape
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, coalesced, index_type, is_packable, joined, pack_width
from kernels_cuda.kernel import element_type, template
from kernels_cuda.plan import Buffer, Builder, Constant
from kernels_cuda.source import Input, Source

THREADS = 256
SINGLES = 4
FUSED_PACKS = 2
"""A fused pack of narrow values takes long to compute, so memory needs more loads in flight."""
MIN_PACKS = 2**18
"""Fewer than this do not fill the device, even at one for each thread."""
TILE = 32
SQUARES = 16
MAX_SQUARE = 8
MIN_TILED = 2**16
"""A smaller transpose is served by the cache, whichever way it is read."""


class Mapping(NamedTuple):
    struct: str
    words: list[Word]
    blocks: int


def map_into(
    builder: Builder,
    out: Buffer,
    function: str,
    inputs: Sequence[Input],
    *,
    header: str = "elementwise.cuh",
    result: DType | None = None,
    preamble: str = "",
) -> None:
    """`out = function(*inputs)`, with the inputs broadcast and the result rounded to `result`."""
    if out.layout.size:
        source = Source.of(function, inputs, out.layout.shape, header, preamble)
        map_source(builder, out, source, result)


def map_source(builder: Builder, out: Buffer, source: Source, result: DType | None = None) -> None:
    """Stores a source of the shape of `out`, which has elements, rounded to `result` first."""
    tiled = tiling_of(out, source, result)
    struct, words, blocks = tiled or mapping_of(out, source, result)
    headers = ["tiled.cuh" if tiled else "map.cuh", *source.headers]
    builder.launch(headers, struct, words, blocks=blocks, threads=THREADS, preamble=source.preamble)


def mapping_of(
    out: Buffer, source: Source, result: DType | None = None, moves: Layout | None = None
) -> Mapping:
    """The launch for `map_source`. It still holds if `out` is moved to any element of `moves`."""
    target, *layouts = _in_stored_order(out, source)
    reach = target if moves is None else joined(moves, target)
    source = source.over(layouts)
    width = _width(reach, source)
    reader, operands = source.spelled(width)

    *outer, columns = target.shape
    packs = target.size // columns * ceil_div(columns, width)
    words: list[Word] = [packs, columns, *outer, ceil_div(columns, width)]
    stored = element_type(out.dtype, target.offset)
    rounded = stored if result is None or result == out.dtype else result
    is_long = packs >= MIN_PACKS and not columns % width and bool(source.preamble) and width > 4
    count = SINGLES if width == 1 else FUSED_PACKS if is_long else 1
    index = index_type(reach, *layouts)
    return Mapping(
        template("Map", reader, target.ndim, width, count, index, rounded, stored),
        [*words, out.pointer, *target.strides, *operands],
        ceil_div(packs, THREADS * count),
    )


def _in_stored_order(out: Buffer, source: Source) -> list[Layout]:
    order = sorted(range(out.layout.ndim), key=lambda d: -abs(out.layout.strides[d]))
    return coalesced(*(x.take(order) for x in (out.layout, *source.layouts)))


def tiling_of(out: Buffer, source: Source, result: DType | None) -> Mapping | None:
    """The launch for a large source with one tensor, if that lies across the output."""
    if out.layout.size < MIN_TILED or len(source.tensors()) != 1:
        return None
    target, *layouts = _in_stored_order(out, source)
    (tensor,), last = source.over(layouts).tensors(), target.ndim - 1
    along = tensor.strides.index(1) if 1 in tensor.strides else last
    is_whole = min(dtypes.bits(tensor.dtype), dtypes.bits(out.dtype)) > 4
    if along == last or not is_whole or abs(tensor.strides[last]) <= 1:
        return None
    order = [*(d for d in range(last) if d != along), along, last]
    target, *layouts = (x.take(order) for x in (target, *layouts))
    *outer, rows, columns = target.shape
    if min(rows, columns) < TILE // 2:
        return None
    types = (index_type(target, *layouts), out.dtype if result is None else result, out.dtype)
    turned = source.over([layout.swap(last - 1, last) for layout in layouts])
    width = min(ALIGNMENT // max(tensor.dtype.itemsize, out.dtype.itemsize), MAX_SQUARE)
    is_even = columns % width == 0 and turned.suits_packs(width) and is_packable(target, width)
    if width > 1 and is_even and min(rows, columns) >= 4 * width:
        (reader, operands), side = turned.spelled(width), SQUARES * width
        struct = template("Turned", reader, target.ndim, *types, width)
    else:
        (reader, operands), side = source.over(layouts).spelled(1), TILE
        struct = template("Tiled", reader, target.ndim, *types)
    tiles = [*outer, ceil_div(rows, side), ceil_div(columns, side)]
    words: list[Word] = [rows, columns, *tiles, out.pointer, *target.strides, *operands]
    return Mapping(struct, words, math.prod(tiles))


def _width(target: Layout, source: Source) -> int:
    if any(dtypes.bits(layout.dtype) == 4 for layout in (target, *source.tensors())):
        return 1
    width = pack_width(*(layout.dtype for layout in (target, *source.moving())))
    # A pack of two stores would leave each of them half of every sector.
    width = min(width, ALIGNMENT // target.dtype.itemsize)
    return width if is_packable(target, width) else 1


def copy_into(builder: Builder, out: Buffer, source: Buffer) -> None:
    """Broadcasts and converts."""
    if dtypes.packing_of(out.dtype):
        out, source = _as_bytes(out), _as_bytes(source)
    out, source = for_copying(out, source)
    map_into(builder, out, "Identity", [source])


def _as_bytes(buffer: Buffer) -> Buffer:
    (shape, strides, _, offset), size = buffer.layout, buffer.dtype.itemsize
    steps = (*(size * stride for stride in strides), 1)
    return buffer.view(Layout((*shape, size), steps, bits_dtype(1), size * offset))


def for_copying(out: Buffer, source: Buffer) -> tuple[Buffer, Buffer]:
    """Between equal dtypes a copy moves bits, so that fewer kernels serve."""
    is_plain = out.dtype == source.dtype and dtypes.bits(out.dtype) > 4
    return (as_bits(out), as_bits(source)) if is_plain else (out, source)


def bits_dtype(size: int) -> DType:
    """The one that stands for any element of so many bytes."""
    return dtypes.named({1: "uint8", 2: "uint16", 4: "uint32", 8: "int64", 16: "complex128"}[size])


def as_bits(buffer: Buffer) -> Buffer:
    return buffer.view(buffer.layout._replace(dtype=bits_dtype(buffer.dtype.itemsize)))


def fill(builder: Builder, out: Buffer, value: float) -> None:
    map_into(builder, out, "Identity", [Constant.of(value, out.dtype)])


def dense_copy(builder: Builder, source: Buffer, dtype: DType | None = None) -> Buffer:
    """A row-major copy in scratch space."""
    copy = builder.scratch(source.layout.shape, source.dtype if dtype is None else dtype)
    copy_into(builder, copy, source)
    return copy


def dense(builder: Builder, source: Buffer) -> Buffer:
    """The buffer if it is row-major and aligned to 16 bytes, or else a copy that is."""
    usable = source.layout.is_contiguous and source.layout.byte_offset % ALIGNMENT == 0
    return source if usable else dense_copy(builder, source)


def reshaped(builder: Builder, source: Buffer, shape: Shape) -> Buffer:
    """A view if the strides allow one, or else a copy."""
    if (layout := source.layout.reshape(shape)) is not None:
        return source.view(layout)
    return dense_copy(builder, source).view(Layout.dense(shape, source.dtype))


def padded_copy(builder: Builder, source: Buffer, columns: int, dtype: DType) -> Buffer:
    """A row-major copy whose last dimension is cut, or padded with zeros, to `columns`."""
    *outer, old = source.layout.shape
    copy, last, kept = builder.scratch((*outer, columns), dtype), len(outer), min(old, columns)
    fill(builder, copy.view(copy.layout.narrow(last, kept, columns - kept)), 0)
    front = copy.view(copy.layout.narrow(last, 0, kept))
    copy_into(builder, front, source.view(source.layout.narrow(last, 0, kept)))
    return copy
