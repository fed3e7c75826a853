"""Plans the elementwise skeleton, which other families also use to copy, fill and scale."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import ALIGNMENT, Layout, Shape
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, coalesced, index_type, is_packable, pack_width
from kernels_cuda.kernel import element_type, template
from kernels_cuda.plan import Buffer, Builder, Constant

THREADS = 256
SINGLES = 4


class Rounded(NamedTuple):
    """A tensor that is converted to `dtype` as it is read."""

    buffer: Buffer
    dtype: DType


class Position(NamedTuple):
    """Gives each element `base` plus the sum of its indices times `weights`."""

    weights: Shape
    base: Word = 0


Input: TypeAlias = Buffer | Rounded | Constant | Position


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
    if not out.layout.size:
        return
    sources = [Rounded(x, x.dtype) if isinstance(x, Buffer) else x for x in inputs]
    order = sorted(range(out.layout.ndim), key=lambda d: -abs(out.layout.strides[d]))
    spread = [out.layout, *(_layout_of(source, out.layout.shape) for source in sources)]
    target, *layouts = coalesced(*(layout.take(order) for layout in spread))
    width = _width(target, [x.buffer.dtype for x in sources if isinstance(x, Rounded)])

    *outer, columns = target.shape
    packs = target.size // columns * ceil_div(columns, width)
    words: list[Word] = [packs, columns, *outer, ceil_div(columns, width)]
    words += [out.pointer, *target.strides]
    readers = []
    for number, (source, layout) in enumerate(zip(sources, layouts, strict=True)):
        reader, operand = _reader(source, layout, width)
        readers.append(template("Input", number, reader))
        words += operand
    stored = element_type(out.dtype, target.offset)
    rounded = stored if result in (None, out.dtype) else result
    index = index_type(target, *layouts)
    struct = template("Map", function, target.ndim, width, index, rounded, stored, *readers)
    blocks = ceil_div(packs, THREADS if width > 1 else THREADS * SINGLES)
    builder.launch(
        ["map.cuh", header], struct, words, blocks=blocks, threads=THREADS, preamble=preamble
    )


def _layout_of(source: Rounded | Constant | Position, shape: Shape) -> Layout:
    if isinstance(source, Rounded):
        return source.buffer.layout.broadcast_to(shape)
    strides = source.weights if isinstance(source, Position) else (0,) * len(shape)
    return Layout(shape, strides, dtypes.named("int64"))


def _width(target: Layout, others: list[DType]) -> int:
    if any(dtypes.bits(dtype) == 4 for dtype in (target.dtype, *others)):
        return 1
    width = pack_width(target.dtype, *others)
    return width if is_packable(target, width) else 1


def _reader(
    source: Rounded | Constant | Position, layout: Layout, width: int
) -> tuple[str, list[Word]]:
    if isinstance(source, Position):
        return "FromPosition", [source.base, *layout.strides]
    if isinstance(source, Constant):
        padding = [0] * (layout.ndim - 1)
        return template("FromConstant", source.stored, source.dtype), [*source.words, *padding]
    if width > 1 and is_packable(layout, width):
        access = "Packed"
    else:
        access = "Repeated" if width > 1 and layout.strides[-1] == 0 else "Scattered"
    stored = element_type(layout.dtype, layout.offset)
    reader = template("FromTensor", stored, source.dtype, f"Access::{access}")
    return reader, [source.buffer.pointer, *layout.strides]


def copy_into(builder: Builder, out: Buffer, source: Buffer) -> None:
    """Broadcasts and converts. Between equal dtypes it moves bits, so that fewer kernels serve."""
    if out.dtype == source.dtype and dtypes.bits(out.dtype) > 4:
        out, source = _as_bits(out), _as_bits(source)
    map_into(builder, out, "Identity", [source])


def _as_bits(buffer: Buffer) -> Buffer:
    names = {1: "uint8", 2: "uint16", 4: "uint32", 8: "int64", 16: "complex128"}
    return buffer.view(buffer.layout._replace(dtype=dtypes.named(names[buffer.dtype.itemsize])))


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


def padded_copy(builder: Builder, source: Buffer, columns: int, dtype: DType) -> Buffer:
    """A row-major copy whose last dimension is cut, or padded with zeros, to `columns`."""
    *outer, old = source.layout.shape
    copy, last, kept = builder.scratch((*outer, columns), dtype), len(outer), min(old, columns)
    fill(builder, copy.view(copy.layout.narrow(last, kept, columns - kept)), 0)
    front = copy.view(copy.layout.narrow(last, 0, kept))
    copy_into(builder, front, source.view(source.layout.narrow(last, 0, kept)))
    return copy
