"""Chooses and plans a kernel for attention.

Halves with heads up to 256 go to the tensor cores, by Hopper's own kernel where that can take them.
"""

import math
from typing import NamedTuple

from baracuda_protocol import ScaledDotProductAttention, dtypes
from baracuda_protocol.layout import Layout
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, coalesced, is_packable, joined, power_of_two_above
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, dense_copy, fill, padded_copy
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.tensor_maps import is_mappable

MAX_TENSOR_CORE_DEPTH = 256
TILE = 64
"""Keys in a step of a portable kernel, and queries in a plain block or in a band of each warp."""
SLAB = 64
"""The columns in a box of a tensor map, which Hopper's head sizes are padded to multiples of."""
SHORT = (64, 128)
"""With no more queries or keys than these, most of a block of Hopper's kernel would idle."""
CACHED_BYTES = 24 * 2**20
"""The keys and values that Hopper's L2 cache can be counted on to hold."""
FEW_TILES = 128
"""So many can each have a multiprocessor, and need no handing out."""
BARRIER_BYTES = 1024
MIN_LATE_SCALE = 2.0**-126
"""Scaling can wait until keys are hidden only if, as a float32, it leaves their -inf as it is."""


class Problem(NamedTuple):
    words: list[Word]
    """Those of the kernels' `Problem`."""
    matrices: list[Buffer]
    """The query, the key and the value, with each dimension of sequences, and one of heads."""

    @property
    def rank(self) -> int:
        return self.matrices[0].layout.ndim - 3


@planner.register
def _attention(request: ScaledDotProductAttention, builder: Builder) -> None:
    tensors = [builder.tensor(x) for x in (request.query, request.key, request.value)]
    queries, keys = request.query.shape[-2], request.key.shape[-2]
    builder.flops += 2 * math.prod(request.batch_shape()) * queries * keys * sum(_depths(request))
    is_half = dtypes.name_of(request.query.dtype) in dtypes.HALVES
    if is_half and min(_depths(request)) > 0 and max(_depths(request)) <= MAX_TENSOR_CORE_DEPTH:
        _on_tensor_cores(builder, request, [_in_packs(builder, x) for x in tensors])
    else:
        _plain(builder, request, _problem(builder, request, tensors, builder.results[0]))


def _on_tensor_cores(
    builder: Builder, request: ScaledDotProductAttention, tensors: list[Buffer]
) -> None:
    output = builder.results[0]
    *rows, depth = output.layout.shape
    padded = (
        builder.scratch((*rows, tensors[2].layout.shape[-1]), output.dtype) if depth % 8 else output
    )
    problem = _problem(builder, request, tensors, padded)
    is_long = request.query.shape[-2] > SHORT[0] and request.key.shape[-2] > SHORT[1]
    can_map = problem.rank == 1 and all(is_mappable(_stored(x).layout) for x in problem.matrices)
    (_hopper if builder.is_hopper and is_long and can_map else _portable)(builder, request, problem)
    if depth % 8:
        copy_into(builder, output, padded.view(padded.layout.narrow(len(rows), 0, depth)))


def _depths(request: ScaledDotProductAttention) -> tuple[int, int]:
    return request.key.shape[-1], request.value.shape[-1]


def _mask_type(request: ScaledDotProductAttention) -> str | dtypes.DType:
    return "NoMask" if request.attn_mask is None else request.attn_mask.dtype


def _is_adjusted(request: ScaledDotProductAttention) -> bool:
    biased = request.attn_mask is not None or request.alibi_slopes is not None
    return biased or request.score_scale() < MIN_LATE_SCALE


def _tiles(request: ScaledDotProductAttention, rows: int) -> int:
    return math.prod(request.batch_shape()) * ceil_div(request.query.shape[-2], rows)


def _plain(builder: Builder, request: ScaledDotProductAttention, problem: Problem) -> None:
    dtype, value_depth = request.query.dtype, request.value.shape[-1]
    columns = 64 if value_depth <= 64 else 128
    builder.launch(
        ["attention/plain.cuh"],
        template("PlainAttention", dtype, _mask_type(request), problem.rank, columns // 16),
        problem.words,
        blocks=_tiles(request, TILE) * max(ceil_div(value_depth, columns), 1),
        threads=256,
        shared=(TILE * (2 * 17 + TILE + 1) + 16 * (columns + 1)) * dtypes.widened(dtype).itemsize,
    )


def _portable(builder: Builder, request: ScaledDotProductAttention, problem: Problem) -> None:
    depth, adjusted = max(power_of_two_above(max(_depths(request))), 32), _is_adjusted(request)
    # A second band halves the reads of shared memory, if the registers can hold it.
    bands = 2 if request.query.shape[-2] > TILE and depth <= (64 if adjusted else 128) else 1
    kinds = (request.query.dtype, _mask_type(request), adjusted)
    builder.launch(
        ["attention/tensor_core.cuh"],
        template("TensorCoreAttention", *kinds, problem.rank, depth, bands),
        problem.words,
        blocks=_tiles(request, TILE * bands),
        threads=128,
        shared=(bands + 2) * TILE * (2 * depth + 16),
    )


def _hopper(builder: Builder, request: ScaledDotProductAttention, problem: Problem) -> None:
    depth, value_depth = depths = [ceil_div(size, SLAB) * SLAB for size in _depths(request)]
    adjusted = _is_adjusted(request)
    # Small heads leave registers for a third group, which hides more of the exponentials.
    groups = 3 if max(depths) == SLAB and not adjusted else 2
    keys, query_stages = (128, 2) if max(depths) <= 128 else (64, 1)
    rows = 64 * groups
    maps = [
        builder.tensor_map(_stored(buffer), (1, 1, height, SLAB), swizzle=2 * SLAB)
        for buffer, height in zip(problem.matrices, (rows, keys, keys), strict=True)
    ]
    kinds = (request.query.dtype, _mask_type(request), adjusted)
    tile_bytes = 2 * (query_stages * rows * depth + 2 * keys * (depth + value_depth))
    builder.launch(
        ["attention/hopper.cuh"],
        template("HopperAttention", *kinds, *depths, groups, keys, query_stages),
        [*problem.words, *_schedule(builder, request, _tiles(request, rows))],
        blocks=_tiles(request, rows),
        threads=128 * (1 + groups),
        shared=tile_bytes + BARRIER_BYTES,
        resident=1,
        maps=maps,
        persistent=True,
    )


def _schedule(builder: Builder, request: ScaledDotProductAttention, tiles: int) -> list[Word]:
    """A counter hands out tiles of uneven work, among as many heads as stay in the cache."""
    is_even = not request.is_causal and request.window is None and request.kv_lengths is None
    if is_even or tiles <= FEW_TILES:
        return [1, 0]
    fill(builder, counter := builder.scratch((), "int32"), 0)
    cached = max(CACHED_BYTES // (2 * request.key.shape[-2] * sum(_depths(request))), 1)
    together = cached * request.group_of(request.key)
    return [min(together, math.prod(request.batch_shape())), counter.pointer]


def _stored(matrices: Buffer) -> Buffer:
    """Without the repeats of any sequence or head that is broadcast."""
    shape, strides = matrices.layout.shape, matrices.layout.strides
    outer = (
        size if step else min(size, 1) for size, step in zip(shape[:-2], strides, strict=False)
    )
    return matrices.view(matrices.layout._replace(shape=(*outer, *shape[-2:])))


def _in_packs(builder: Builder, buffer: Buffer) -> Buffer:
    """The tensor cores' tiles are fetched in aligned packs of 8."""
    depth = buffer.layout.shape[-1]
    if depth % 8 == 0 and is_packable(buffer.layout, 8):
        return buffer
    return padded_copy(builder, buffer, ceil_div(depth, 8) * 8, buffer.dtype)


def _problem(
    builder: Builder, request: ScaledDotProductAttention, tensors: list[Buffer], output: Buffer
) -> Problem:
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
    words += [output.layout.shape[-1], *request.reach(), request.causal_align == "bottom_right"]
    words += [lengths is not None and lengths.dtype.itemsize == 8, float(request.score_scale())]
    for buffer, layout, sequence, group in zip(buffers, layouts, sequences, groups, strict=True):
        head, row, column = layout.strides[-3:]
        words += [0 if buffer is None else buffer.pointer, *sequence.strides]
        words += [head, group, row, column]
    words += [output.pointer, builder.results[1].pointer if request.return_lse else 0]
    words += [0 if lengths is None else builder.status()]
    matrices = [
        buffer.view(joined(sequence, layout.take(range(len(outer), layout.ndim))))
        for buffer, layout, sequence in zip(tensors, layouts, sequences, strict=False)
    ]
    return Problem(words, matrices)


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
