"""Plans the norm family: each op is its functor in the row skeleton."""

from collections.abc import Sequence
from functools import singledispatch
from math import prod

from baracuda_protocol import LayerNorm, RmsNorm, Softmax
from baracuda_protocol.layout import Layout
from baracuda_protocol.norm import RowNorm, TrailingNorm
from baracuda_protocol.operand import Operand
from kernels_cuda.calls import Word
from kernels_cuda.geometry import (
    ceil_div,
    coalesced,
    index_type,
    is_packable,
    joined,
    pack_width,
    power_of_two_above,
)
from kernels_cuda.kernel import template
from kernels_cuda.map import dense, map_source
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.source import Source

MAX_LANES = 1024
WARP = 32


@planner.register
def _row_norm(request: RowNorm, builder: Builder) -> None:
    source = Source.plain(builder.tensor(request.input), builder.results[0].dtype)
    normalize(request, builder, source)


@singledispatch
def normalize(request: RowNorm, builder: Builder, source: Source) -> None:
    """`source` stands for the request's input, converted to the dtype of the result."""
    raise NotImplementedError


@normalize.register
def _softmax(request: Softmax, builder: Builder, source: Source) -> None:
    def by_rows(layout: Layout) -> Layout:
        return layout.move_last(request.axis()) if layout.ndim else layout.insert(0)

    (out,) = builder.results
    _rewrite_rows(builder, out.view(by_rows(out.layout)), source.viewed(by_rows), "Softmax", [0])


@normalize.register
def _layer_norm(request: LayerNorm, builder: Builder, source: Source) -> None:
    _trailing_norm(request, builder, source, [request.weight, request.bias], float(request.eps))


@normalize.register
def _rms_norm(request: RmsNorm, builder: Builder, source: Source) -> None:
    _trailing_norm(request, builder, source, [request.weight], request.epsilon())


def _trailing_norm(
    request: TrailingNorm,
    builder: Builder,
    source: Source,
    affine: Sequence[Operand | None],
    eps: float,
) -> None:
    (out,), row = builder.results, request.normalized_shape
    target = out.view(Layout.dense((*out.layout.shape[: -len(row)], prod(row)), out.dtype))
    rows = [None if x is None else dense(builder, builder.tensor(x)) for x in affine]
    function = template(type(request).__name__, *((row or out).dtype for row in rows))
    members: list[Word] = [0 if row is None else row.pointer for row in rows]
    source = _reshaped(builder, source, target.layout)
    _rewrite_rows(builder, target, source, function, [*members, eps])


def _reshaped(builder: Builder, source: Source, like: Layout) -> Source:
    """The source under another shape, by way of scratch space if its strides do not allow that."""
    layouts = [layout.reshape(like.shape) for layout in source.layouts]
    if all(layouts):
        return source.over([*filter(None, layouts)])
    copy = builder.scratch(source.layouts[0].shape, like.dtype)
    map_source(builder, copy, source)
    return Source.plain(copy.view(like), like.dtype)


def _rewrite_rows(
    builder: Builder, out: Buffer, source: Source, function: str, members: Sequence[Word]
) -> None:
    """Applies a functor, made of the words `members`, along the last dimension."""
    size = out.layout.shape[-1]
    width = min(pack_width(out.dtype, *(layout.dtype for layout in source.moving())), 8)
    if not (source.suits_packs(width) and is_packable(out.layout, width)):
        width = 1
    packs = power_of_two_above(size // width)
    items = min(max(packs // WARP, 1), 4 if width > 1 else 8)
    lanes, items = (packs // items, items) if packs <= items * MAX_LANES else (MAX_LANES, 0)
    threads = lanes if lanes > WARP else 128

    layouts = [out.layout, *source.layouts]
    starts = coalesced(*(layout.take(range(layout.ndim - 1)) for layout in layouts))
    target, *inputs = map(joined, starts, (layout.take([-1]) for layout in layouts))
    reader, operands = source.over(inputs).spelled(width)
    words: list[Word] = [starts[0].size, size, target.strides[-1], *starts[0].shape]
    words += [out.pointer, *starts[0].strides, *operands, *members]
    mapping = (starts[0].ndim, width, lanes, items, index_type(*layouts))
    builder.launch(
        ["norm.cuh", *source.headers],
        template("Rows", function, reader, out.dtype, *mapping),
        words,
        blocks=ceil_div(starts[0].size, threads // lanes),
        threads=threads,
        preamble=source.preamble,
    )
