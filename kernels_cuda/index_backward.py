"""Plans the backward of `embedding`, which adds rows by atomics."""

from baracuda_protocol import dtypes
from baracuda_protocol.index_backward import EmbeddingBackward
from baracuda_protocol.layout import Layout
from kernels_cuda.index_keyed import Keys, put, take, with_dims
from kernels_cuda.index_scatter import HEADER, combine
from kernels_cuda.map import copy_into, dense_copy, fill
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.source import Position, Rounded, Source

MIN_SPARSITY = 2
"""With this many rows for each index, halves are summed only in the rows that are named."""


@planner.register
def _embedding_backward(request: EmbeddingBackward, builder: Builder) -> None:
    (out,), index, grad = builder.results, *map(builder.tensor, (request.input, request.grad))
    wide = dtypes.widened(out.dtype)
    if wide == out.dtype or not index.layout.size:
        _sum_rows(builder, out, index, grad)
    elif request.rows >= MIN_SPARSITY * index.layout.size:
        _sum_named_rows(builder, out, index, grad)
    else:
        _sum_rows(builder, totals := builder.scratch(out.layout.shape, wide), index, grad)
        copy_into(builder, out, totals)
    if request.padding_idx is not None:
        fill(builder, out.view(out.layout.narrow(0, request.padding_idx % request.rows, 1)), 0)


def _sum_rows(builder: Builder, totals: Buffer, index: Buffer, grad: Buffer) -> None:
    fill(builder, totals, 0)
    keys = Keys.of_slices(builder, index, totals, 0)
    terms = Source.of("Identity", [Rounded(grad, totals.dtype)], keys.shape, HEADER)
    combine(builder, totals, keys, terms)


def _sum_named_rows(builder: Builder, out: Buffer, index: Buffer, grad: Buffer) -> None:
    """Each row that is named gets the slot of one of its indices. The others share one of zeros."""
    (rows, columns), index = out.layout.shape, with_dims(index)
    count, order = index.layout.size, Layout.dense(index.layout.shape, index.dtype)
    slots, own_slots = builder.scratch((rows,), "int64"), builder.scratch(order.shape, "int64")
    keys = Keys.of_slices(builder, index, slots, 0)
    fill(builder, slots, count)
    put(builder, slots, keys, Source.of("Identity", [Position(order.strides)], keys.shape, HEADER))
    take(builder, own_slots, slots, keys)
    totals = builder.scratch((count + 1, columns), dtypes.widened(out.dtype))
    _sum_rows(builder, totals, own_slots, grad)
    rounded = dense_copy(builder, totals, out.dtype)
    take(builder, out, rounded, Keys.of_slices(builder, slots, rounded, 0))
