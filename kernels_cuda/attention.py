"""Plans attention: tensor cores for halves with heads up to 256, and a plain kernel otherwise."""

import math

from baracuda_protocol import ScaledDotProductAttention, dtypes
from baracuda_protocol.layout import Layout
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, coalesced, is_packable, power_of_two_above
from kernels_cuda.kernel import template
from kernels_cuda.map import dense_copy, padded_copy
from kernels_cuda.plan import Buffer, Builder, planner

MAX_TENSOR_CORE_DEPTH = 256
TILE = 64
"""Keys in a step of either kernel, and queries in a plain block or in a band of each warp."""


@planner.register
def _attention(request: ScaledDotProductAttention, builder: Builder) -> None:
    tensors = [builder.tensor(x) for x in (request.query, request.key, request.value)]
    dtype, depths = request.query.dtype, (request.key.shape[-1], request.value.shape[-1])
    matrices, queries = math.prod(request.batch_shape()), request.query.shape[-2]
    builder.flops += 2 * matrices * queries * request.key.shape[-2] * sum(depths)
    mask = "NoMask" if request.attn_mask is None else request.attn_mask.dtype

    if dtypes.name_of(dtype) in dtypes.HALVES and max(depths) <= MAX_TENSOR_CORE_DEPTH:
        rank, words = _problem(builder, request, [_in_packs(builder, x) for x in tensors])
        depth = max(power_of_two_above(max(depths)), 32)
        biased = request.attn_mask is not None or request.alibi_slopes is not None
        adjusted = biased or request.score_scale() <= 0
        # A second band halves the reads of shared memory, if the registers can hold it.
        bands = 2 if queries > TILE and depth <= (64 if adjusted else 128) else 1
        builder.launch(
            ["attention/tensor_core.cuh"],
            template("TensorCoreAttention", dtype, mask, adjusted, rank, depth, bands),
            words,
            blocks=matrices * ceil_div(queries, TILE * bands),
            threads=128,
            shared=(bands + 2) * TILE * (2 * depth + 16),
        )
        return
    rank, words = _problem(builder, request, tensors)
    columns = 64 if depths[1] <= 64 else 128
    builder.launch(
        ["attention/plain.cuh"],
        template("PlainAttention", dtype, mask, rank, columns // 16),
        words,
        blocks=matrices * ceil_div(queries, TILE) * max(ceil_div(depths[1], columns), 1),
        threads=256,
        shared=(TILE * (2 * 17 + TILE + 1) + 16 * (columns + 1)) * dtypes.widened(dtype).itemsize,
    )


def _in_packs(builder: Builder, buffer: Buffer) -> Buffer:
    """The tensor cores' tiles are fetched in aligned packs of 8."""
    depth = buffer.layout.shape[-1]
    if depth % 8 == 0 and is_packable(buffer.layout, 8):
        return buffer
    return padded_copy(builder, buffer, ceil_div(depth, 8) * 8, buffer.dtype)


def _problem(
    builder: Builder, request: ScaledDotProductAttention, tensors: list[Buffer]
) -> tuple[int, list[Word]]:
    """The rank and the words of the kernels' `Problem`."""
    *outer, heads = request.batch_shape() or (1,)
    groups = [1, request.group_of(request.key), request.group_of(request.value), 1, 1, 1]
    buffers = [*tensors, *_options(builder, request)]
    layouts = [
        _spread(buffer, (*outer, heads // group))
        for buffer, group in zip(buffers, groups, strict=True)
    ]
    sequences = coalesced(*(layout.take(range(len(outer))) for layout in layouts))

    lengths = request.kv_lengths
    words: list[Word] = [
        *sequences[0].shape,
        heads,
        request.query.shape[-2],
        *request.key.shape[-2:],
    ]
    words += [request.value.shape[-1], *request.reach(), request.causal_align == "bottom_right"]
    words += [lengths is not None and lengths.dtype.itemsize == 8, float(request.score_scale())]
    for buffer, layout, sequence, group in zip(buffers, layouts, sequences, groups, strict=True):
        head, row, column = layout.strides[-3:]
        words += [0 if buffer is None else buffer.pointer, *sequence.strides]
        words += [head, group, row, column]
    output, *lse = builder.results
    words += [output.pointer, lse[0].pointer if lse else 0]
    words += [0 if lengths is None else builder.status()]
    return sequences[0].ndim, words


def _options(builder: Builder, request: ScaledDotProductAttention) -> list[Buffer | None]:
    """The mask, the lengths and the slopes, each with two last dimensions as the scores have."""
    batch = request.batch_shape()
    mask, lengths, slopes = (
        None if tensor is None else builder.tensor(tensor)
        for tensor in (request.attn_mask, request.kv_lengths, request.alibi_slopes)
    )
    if mask is not None:
        scores = (*batch, request.query.shape[-2], request.key.shape[-2])
        mask = mask.view(mask.layout.broadcast_to(scores))
    if lengths is not None:
        lengths = _extended(lengths, len(batch) + 2)
    if slopes is not None:
        wide = dtypes.widened(request.query.dtype)
        slopes = slopes if slopes.dtype == wide else dense_copy(builder, slopes, wide)
        slopes = _extended(slopes, slopes.layout.ndim + 2)
    return [mask, lengths, slopes]


def _extended(buffer: Buffer, rank: int) -> Buffer:
    layout = buffer.layout
    while layout.ndim < rank:
        layout = layout.insert(layout.ndim)
    return buffer.view(layout)


def _spread(buffer: Buffer | None, batch: tuple[int, ...]) -> Layout:
    layout = Layout.dense((1, 1), dtypes.named("bool")) if buffer is None else buffer.layout
    return layout.broadcast_to((*batch, *layout.shape[-2:]))
