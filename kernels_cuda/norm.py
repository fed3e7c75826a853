"""Plans the norm family: each op is its functor in the row skeleton."""

from collections.abc import Sequence

from baracuda_protocol import LayerNorm, Softmax
from baracuda_protocol.layout import Layout
from kernels_cuda.calls import Word
from kernels_cuda.geometry import (
    ceil_div,
    coalesced,
    index_type,
    is_packable,
    pack_width,
    power_of_two_above,
)
from kernels_cuda.kernel import template
from kernels_cuda.map import dense, dense_copy
from kernels_cuda.plan import Buffer, Builder, planner

MAX_LANES = 1024
WARP = 32


@planner.register
def _softmax(request: Softmax, builder: Builder) -> None:
    def by_rows(buffer: Buffer) -> Buffer:
        layout = buffer.layout
        return buffer.view(layout.move_last(request.axis()) if layout.ndim else layout.insert(0))

    source, (out,) = builder.tensor(request.input), builder.results
    _rewrite_rows(builder, by_rows(out), by_rows(source), "Softmax", [0])


@planner.register
def _layer_norm(request: LayerNorm, builder: Builder) -> None:
    source, (out,) = builder.tensor(request.input), builder.results
    outer = source.layout.shape[: -len(request.normalized_shape)]
    shape = (*outer, Layout.dense(request.normalized_shape, out.dtype).size)
    rows = source.layout.reshape(shape)
    if rows is None:
        source, rows = dense_copy(builder, source), Layout.dense(shape, source.dtype)
    affine = [
        None if x is None else dense(builder, builder.tensor(x))
        for x in (request.weight, request.bias)
    ]
    function = template("LayerNorm", *(out.dtype if row is None else row.dtype for row in affine))
    members: list[Word] = [0 if row is None else row.pointer for row in affine]
    target = out.view(Layout.dense(shape, out.dtype))
    _rewrite_rows(builder, target, source.view(rows), function, [*members, float(request.eps)])


def _rewrite_rows(
    builder: Builder, out: Buffer, source: Buffer, function: str, members: Sequence[Word]
) -> None:
    """Applies a functor, made of the words `members`, along the last dimension."""
    layouts, size = (source.layout, out.layout), out.layout.shape[-1]
    width = min(pack_width(source.dtype, out.dtype), 8)
    if size % width or not all(is_packable(layout, width) for layout in layouts):
        width = 1
    packs = power_of_two_above(size // width)
    items = min(max(packs // WARP, 1), 4 if width > 1 else 8)
    lanes, items = (packs // items, items) if packs <= items * MAX_LANES else (MAX_LANES, 0)
    threads = lanes if lanes > WARP else 128

    starts, ends = coalesced(*(layout.take(range(layout.ndim - 1)) for layout in layouts))
    words: list[Word] = [starts.size, size, *(layout.strides[-1] for layout in layouts)]
    words += [*starts.shape, source.pointer, *starts.strides, out.pointer, *ends.strides, *members]
    mapping = (starts.ndim, width, lanes, items, index_type(*layouts))
    struct = template("Rows", function, source.dtype, out.dtype, *mapping)
    blocks = ceil_div(starts.size, threads // lanes)
    builder.launch(["norm.cuh"], struct, words, blocks=blocks, threads=threads)
