"""Chooses and plans a kernel for attention.

Halves with heads up to 256 go to the tensor cores, by Hopper's own kernel where that can take them.
"""

import math

from baracuda_protocol import ScaledDotProductAttention
from kernels_cuda.attention_problem import (
    BARRIER_BYTES,
    SLAB,
    TILE,
    Problem,
    depths_of,
    hopper_depths,
    in_packs,
    is_adjusted,
    map_of,
    mask_type,
    plain_bytes,
    plain_columns,
    portable_depth,
    problem_of,
    suits_hopper,
    suits_tensor_cores,
    written_in_packs,
)
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div
from kernels_cuda.kernel import template
from kernels_cuda.map import fill
from kernels_cuda.plan import Buffer, Builder, planner

MAX_TENSOR_CORE_DEPTH = 256
CACHED_BYTES = 24 * 2**20
"""The keys and values that Hopper's L2 cache can be counted on to hold."""
FEW_TILES = 128
"""So many can each have a multiprocessor, and need no handing out."""


@planner.register
def _attention(request: ScaledDotProductAttention, builder: Builder) -> None:
    tensors = [builder.tensor(x) for x in (request.query, request.key, request.value)]
    queries, keys = request.query.shape[-2], request.key.shape[-2]
    builder.flops += 2 * math.prod(request.batch_shape()) * queries * keys * sum(depths_of(request))
    if suits_tensor_cores(request, MAX_TENSOR_CORE_DEPTH):
        _on_tensor_cores(builder, request, [in_packs(builder, x) for x in tensors])
    else:
        _plain(builder, request, _problem(builder, request, tensors, builder.results[0]))


def _problem(
    builder: Builder, request: ScaledDotProductAttention, tensors: list[Buffer], output: Buffer
) -> Problem:
    lse = builder.results[1].pointer if request.return_lse else 0
    return problem_of(builder, request, tensors, output.pointer, lse)


def _on_tensor_cores(
    builder: Builder, request: ScaledDotProductAttention, tensors: list[Buffer]
) -> None:
    with written_in_packs(builder, builder.results[0]) as output:
        problem = _problem(builder, request, tensors, output)
        launch = _hopper if suits_hopper(builder, request, problem) else _portable
        launch(builder, request, problem)


def _tiles(request: ScaledDotProductAttention, rows: int) -> int:
    return math.prod(request.batch_shape()) * ceil_div(request.query.shape[-2], rows)


def _plain(builder: Builder, request: ScaledDotProductAttention, problem: Problem) -> None:
    dtype, value_depth = request.query.dtype, request.value.shape[-1]
    columns = plain_columns(value_depth)
    builder.launch(
        ["attention/plain.cuh"],
        template("PlainAttention", dtype, mask_type(request), problem.rank, columns // 16),
        problem.words,
        blocks=_tiles(request, TILE) * max(ceil_div(value_depth, columns), 1),
        threads=256,
        shared=plain_bytes(columns, dtype),
    )


def _portable(builder: Builder, request: ScaledDotProductAttention, problem: Problem) -> None:
    depth, adjusted = portable_depth(request), is_adjusted(request)
    # A second band halves the reads of shared memory, if the registers can hold it.
    bands = 2 if request.query.shape[-2] > TILE and depth <= (64 if adjusted else 128) else 1
    kinds = (request.query.dtype, mask_type(request), adjusted)
    builder.launch(
        ["attention/tensor_core.cuh"],
        template("TensorCoreAttention", *kinds, problem.rank, depth, bands),
        problem.words,
        blocks=_tiles(request, TILE * bands),
        threads=128,
        shared=(bands + 2) * TILE * (2 * depth + 16),
    )


def _hopper(builder: Builder, request: ScaledDotProductAttention, problem: Problem) -> None:
    depth, value_depth = depths = hopper_depths(request)
    adjusted = is_adjusted(request)
    # Small heads leave registers for a third group, which hides more of the exponentials.
    groups = 3 if max(depths) == SLAB and not adjusted else 2
    keys, query_stages = (128, 2) if max(depths) <= 128 else (64, 1)
    rows = 64 * groups
    maps = [
        map_of(builder, buffer, height)
        for buffer, height in zip(problem.matrices, (rows, keys, keys), strict=True)
    ]
    kinds = (request.query.dtype, mask_type(request), adjusted)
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
    cached = max(CACHED_BYTES // (2 * request.key.shape[-2] * sum(depths_of(request))), 1)
    together = cached * request.group_of(request.key)
    return [min(together, math.prod(request.batch_shape())), counter.pointer]
