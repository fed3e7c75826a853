"""What the plans of attention and of its backward share: the problem, and which kernels fit it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.attention import Attending
from baracuda_protocol.fused import FusedAttention
from baracuda_protocol.layout import Layout
from kernels_cuda.calls import TensorMap, Word
from kernels_cuda.geometry import ceil_div, coalesced, is_packable, joined, power_of_two_above
from kernels_cuda.map import copy_into, dense_copy, padded_copy
from kernels_cuda.plan import Buffer, Builder
from kernels_cuda.tensor_maps import is_mappable

TILE = 64
"""Keys in a step of a portable kernel, and queries in a plain block or in a band of each warp."""
SLAB = 64
"""The columns in a box of a tensor map, which Hopper's head sizes are padded to multiples of."""
SHORT = (64, 128)
"""With no more queries or keys than these, most of a block of Hopper's kernel would idle."""
BARRIER_BYTES = 1024
MIN_LATE_SCALE = 2.0**-126
"""Scaling can wait until keys are hidden only if, as a float32, it leaves their -inf as it is."""


class Problem(NamedTuple):
    words: list[Word]
    """Those of the kernels' `Problem`, and then a `PerHead` for each further tensor."""
    matrices: list[Buffer]
    """The tensors, with each dimension of sequences, and one of heads."""

    @property
    def rank(self) -> int:
        return self.matrices[0].layout.ndim - 3


def depths_of(request: Attending) -> tuple[int, int]:
    return request.key.shape[-1], request.value.shape[-1]


def mask_type(request: Attending) -> str | dtypes.DType:
    return "NoMask" if request.attn_mask is None else request.attn_mask.dtype


def is_adjusted(request: Attending) -> bool:
    biased = request.attn_mask is not None or request.alibi_slopes is not None
    return biased or request.score_scale() < MIN_LATE_SCALE


def suits_tensor_cores(request: Attending, deepest: int) -> bool:
    is_half = dtypes.name_of(request.query.dtype) in dtypes.HALVES
    return is_half and min(depths_of(request)) > 0 and max(depths_of(request)) <= deepest


def suits_hopper(builder: Builder, request: Attending, problem: Problem) -> bool:
    is_long = request.query.shape[-2] > SHORT[0] and request.key.shape[-2] > SHORT[1]
    can_map = problem.rank == 1 and all(is_mappable(_stored(x).layout) for x in problem.matrices)
    return builder.is_hopper and is_long and can_map


def portable_depth(request: Attending) -> int:
    return max(power_of_two_above(max(depths_of(request))), 32)


def hopper_depths(request: Attending) -> list[int]:
    return [ceil_div(size, SLAB) * SLAB for size in depths_of(request)]


def map_of(builder: Builder, matrices: Buffer, height: int) -> TensorMap:
    return builder.tensor_map(_stored(matrices), (1, 1, height, SLAB), swizzle=2 * SLAB)


def plain_columns(width: int) -> int:
    """Those of a result that a plain block gives."""
    return 64 if width <= 64 else 128


def plain_bytes(columns: int, dtype: dtypes.DType) -> int:
    """The size of `PlainTiles::Shared`."""
    return (TILE * (2 * 17 + TILE + 1) + 16 * (columns + 1)) * dtypes.widened(dtype).itemsize


def _stored(matrices: Buffer) -> Buffer:
    """Without the repeats of any sequence or head that is broadcast."""
    shape, strides = matrices.layout.shape, matrices.layout.strides
    outer = (
        size if step else min(size, 1) for size, step in zip(shape[:-2], strides, strict=False)
    )
    return matrices.view(matrices.layout._replace(shape=(*outer, *shape[-2:])))


def in_packs(builder: Builder, buffer: Buffer) -> Buffer:
    """The tensor cores' tiles are fetched in aligned packs of 8."""
    depth = buffer.layout.shape[-1]
    if depth % 8 == 0 and is_packable(buffer.layout, 8):
        return buffer
    return padded_copy(builder, buffer, ceil_div(depth, 8) * 8, buffer.dtype)


@contextmanager
def written_in_packs(builder: Builder, result: Buffer) -> Iterator[Buffer]:
    """Where launches within the block are to put a result, in rows of whole packs of 8."""
    *rows, depth = result.layout.shape
    if depth % 8 == 0:
        yield result
        return
    yield (padded := builder.scratch((*rows, ceil_div(depth, 8) * 8), result.dtype))
    copy_into(builder, result, padded.view(padded.layout.narrow(len(rows), 0, depth)))


def problem_of(
    builder: Builder, request: Attending, tensors: Sequence[Buffer], output: Word, lse: Word
) -> Problem:
    """Any tensors after the query, the key and the value have the shape of the output."""
    *outer, heads = request.batch_shape() or (1,)
    buffers = [*tensors, *_options(builder, request)]
    groups = [1, request.group_of(request.key), request.group_of(request.value)]
    groups += [1] * (len(buffers) - 3)
    layouts = [
        _spread(buffer, (*outer, heads // group))
        for buffer, group in zip(buffers, groups, strict=True)
    ]
    sequences = coalesced(*(layout.take(range(len(outer))) for layout in layouts))

    lengths = request.kv_lengths
    (keys, depth), value_depth = tensors[1].layout.shape[-2:], tensors[2].layout.shape[-1]
    words: list[Word] = [*sequences[0].shape, heads, request.query.shape[-2], keys]
    words += [depth, value_depth, *request.reach(), request.causal_align == "bottom_right"]
    words += [lengths is not None and lengths.dtype.itemsize == 8, float(request.score_scale())]
    per_head: list[list[Word]] = []
    for buffer, layout, sequence, group in zip(buffers, layouts, sequences, groups, strict=True):
        head, row, column = layout.strides[-3:]
        start = 0 if buffer is None else buffer.pointer
        per_head.append([start, *sequence.strides, head, group, row, column])
    inputs, further, options = per_head[:3], per_head[3:-3], per_head[-3:]
    status = 0 if lengths is None else builder.status()
    joined_heads = heads if isinstance(request, FusedAttention) else 1
    words += chain(*inputs, *options, [output, joined_heads, lse, status], *further)
    matrices = [
        buffer.view(joined(sequence, layout.take(range(len(outer), layout.ndim))))
        for buffer, layout, sequence in zip(tensors, layouts, sequences, strict=False)
    ]
    return Problem(words, matrices)


def _options(builder: Builder, request: Attending) -> list[Buffer | None]:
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
