"""Plans the backward of attention: a pass by queries, and then one by keys."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.attention import AttentionBackward
from kernels_cuda.attention_problem import (
    BARRIER_BYTES,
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
from kernels_cuda.map import dense, fill
from kernels_cuda.plan import Buffer, Builder, planner

MAX_TENSOR_CORE_DEPTH = 128
"""The registers hold the sums of two gradients."""
NOTES = (3, TILE)
"""What the first pass leaves for the second: three numbers for each query of a tile."""
NOTE_BYTES = 4 * math.prod(NOTES)


class Pass(NamedTuple):
    request: AttentionBackward
    problem: Problem
    by_keys: bool
    words: list[Word]

    def tiles(self, rows: int) -> int:
        held = self.request.key if self.by_keys else self.request.query
        return math.prod(self.request.batch_shape()) * ceil_div(held.shape[-2], rows)


@planner.register
def _gradients(request: AttentionBackward, builder: Builder) -> None:
    if not (request.query.shape[-2] and request.key.shape[-2]):
        for result in builder.results:
            fill(builder, result, 0)
        return
    given = request.query, request.key, request.value, request.output, request.grad
    tensors, results = list(map(builder.tensor, given)), builder.results
    builder.flops += 7 * request.lse.layout.size * request.key.shape[-2] * sum(depths_of(request))
    if not suits_tensor_cores(request, MAX_TENSOR_CORE_DEPTH):
        _both_passes(builder, request, tensors, results, _plain)
        return
    with ExitStack() as stack:
        results = [stack.enter_context(written_in_packs(builder, x)) for x in results]
        tensors = [in_packs(builder, x) for x in tensors]
        _both_passes(builder, request, tensors, results, _on_tensor_cores)


def _both_passes(
    builder: Builder,
    request: AttentionBackward,
    tensors: list[Buffer],
    results: list[Buffer],
    launch: Callable[[Builder, Pass], None],
) -> None:
    lse, grad_lse = (
        0 if x is None else dense(builder, builder.tensor(x)).pointer
        for x in (request.lse, request.grad_lse)
    )
    problem = problem_of(builder, request, tensors, 0, lse)
    tiles = math.prod(request.batch_shape()) * ceil_div(request.query.shape[-2], TILE)
    notes = builder.scratch((tiles, *NOTES), dtypes.widened(request.query.dtype))
    words, (query, key, value) = [*problem.words, grad_lse, notes.pointer], results
    launch(builder, Pass(request, problem, False, [*words, query.pointer, 0]))
    launch(builder, Pass(request, problem, True, [*words, key.pointer, value.pointer]))


def _plain(builder: Builder, one: Pass) -> None:
    dtype, width = one.request.query.dtype, max(depths_of(one.request)[: 1 + one.by_keys])
    columns = plain_columns(width)
    kinds = (dtype, mask_type(one.request), one.problem.rank, one.by_keys)
    builder.launch(
        ["attention/backward/plain.cuh"],
        template("PlainAttentionPass", *kinds, columns // 16),
        one.words,
        blocks=one.tiles(TILE) * max(ceil_div(width, columns), 1),
        threads=256,
        shared=plain_bytes(columns, dtype),
    )


def _on_tensor_cores(builder: Builder, one: Pass) -> None:
    (_hopper if suits_hopper(builder, one.request, one.problem) else _portable)(builder, one)


def _portable(builder: Builder, one: Pass) -> None:
    depth = portable_depth(one.request)
    kinds = (one.request.query.dtype, mask_type(one.request), is_adjusted(one.request))
    builder.launch(
        ["attention/backward/tensor_core.cuh"],
        template("TensorCoreAttentionPass", *kinds, one.problem.rank, one.by_keys, depth),
        one.words,
        blocks=one.tiles(TILE),
        threads=128,
        shared=5 * TILE * (2 * depth + 16) + 2 * NOTE_BYTES,
    )


def _hopper(builder: Builder, one: Pass) -> None:
    depths, adjusted, rows = hopper_depths(one.request), is_adjusted(one.request), 128
    # A longer step reads shared memory less, if the registers can hold it.
    step, stages = (TILE, 4) if one.by_keys or adjusted else (2 * TILE, 2)
    query, key, value, _, grad = one.problem.matrices
    held, walked = ((key, value), (query, grad)) if one.by_keys else ((query, grad), (key, value))
    kinds = (one.request.query.dtype, mask_type(one.request), adjusted, one.by_keys)
    builder.launch(
        ["attention/backward/hopper.cuh"],
        template("HopperAttentionPass", *kinds, *depths, step, stages),
        one.words,
        blocks=one.tiles(rows),
        threads=384,
        shared=2 * (rows + stages * step) * sum(depths) + stages * NOTE_BYTES + BARRIER_BYTES,
        resident=1,
        maps=[map_of(builder, x, rows) for x in held] + [map_of(builder, x, step) for x in walked],
    )
