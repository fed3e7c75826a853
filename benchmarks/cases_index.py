"""Gathers, scatters and bags. A row that an index names counts once for each time it is named."""

from typing import Any

import torch
import torch.nn.functional as F

from baracuda_actor import ops
from benchmarks.case import BOTH, WIDE, Case, Inputs, normal

SEGMENTS = 16384
FLOAT32 = (torch.float32,)


def below(limit: int, *shape: int) -> torch.Tensor:
    return torch.randint(limit, shape, device="cuda")


def table(shape: tuple[int, int], dim: int, *keys: int) -> Inputs:
    """A matrix, and indices along one of its dimensions."""
    return lambda dtype: [*normal(shape)(dtype), below(shape[dim], *keys)]


def permuted(shape: tuple[int, int]) -> Inputs:
    return lambda dtype: [*normal(shape)(dtype), torch.randperm(shape[0], device="cuda")]


def with_source(inputs: Inputs, shape: tuple[int, ...]) -> Inputs:
    return lambda dtype: [*inputs(dtype), *normal(shape)(dtype)]


def distinct_columns(shape: tuple[int, int], count: int) -> Inputs:
    """None repeats within a row, since PyTorch would let any of them win."""

    def columns() -> torch.Tensor:
        return torch.rand(shape, device="cuda").argsort(1)[:, :count].contiguous()

    return lambda dtype: [*normal(shape)(dtype), columns()]


def segmented(rows: int, columns: int, *, is_sorted: bool) -> Inputs:
    def inputs(dtype: torch.dtype) -> list[torch.Tensor]:
        ids = below(SEGMENTS, rows)
        return [*normal((rows, columns))(dtype), ids.sort().values if is_sorted else ids]

    return inputs


def named_bytes(matrix: torch.Tensor, keys: torch.Tensor) -> int:
    return keys.numel() * matrix[0].nbytes


def lookup(name: str, inputs: Inputs, **more: Any) -> Case:
    return Case(
        f"`embedding`, {name}",
        inputs,
        lambda weight, keys: ops.embedding(keys, weight),
        lambda weight, keys: F.embedding(keys, weight),
        moved=lambda weight, keys: 2 * named_bytes(weight, keys) + keys.nbytes,
        **more,
    )


def along(op: str, dim: int, name: str, inputs: Inputs, **more: Any) -> Case:
    ours, peer = getattr(ops, op), getattr(torch, op)
    return Case(
        f"`{op}`, {name}",
        inputs,
        lambda x, *rest: ours(x, dim, *rest),
        lambda x, *rest: peer(x, dim, *rest),
        **more,
    )


def bags(name: str, inputs: Inputs) -> Case:
    return Case(
        f"`embedding_bag`, {name}",
        inputs,
        lambda weight, keys: ops.embedding_bag(keys, weight, mode="sum"),
        lambda weight, keys: F.embedding_bag(keys, weight, mode="sum"),
        FLOAT32,
        moved=lambda w, keys: named_bytes(w, keys) + named_bytes(w, keys[:, 0]) + keys.nbytes,
        compiles=False,
    )


def segment_sum(name: str, *, is_sorted: bool) -> Case:
    return Case(
        f"`segment_reduce`, {name}",
        segmented(2**19, 256, is_sorted=is_sorted),
        lambda rows, ids: ops.segment_reduce(rows, ids, SEGMENTS, "sum", is_sorted),
        lambda rows, ids: rows.new_zeros(SEGMENTS, rows.shape[1]).index_add_(0, ids, rows),
        FLOAT32,
    )


def assign_rows(x: Any, keys: Any, rows: Any) -> Any:
    x[keys] = rows
    return x


SQUARE, NARROW = (8192, 8192), (8192, 1024)
CASES = [
    lookup("32768 rows of 8192", permuted(WIDE), dtypes=BOTH, share=0.8),
    lookup("4M rows of 64", table((2**22, 64), 0, 2**22)),
    along("index_select", 1, "4096 of 8192 columns", table(SQUARE, 1, 4096)),
    along("gather", 1, "within rows", table(SQUARE, 1, *SQUARE)),
    along("scatter", 1, "within rows", with_source(distinct_columns(SQUARE, 1024), NARROW)),
    along("scatter_add", 1, "within rows", with_source(table(SQUARE, 1, *NARROW), NARROW)),
    along(
        "scatter_add",
        0,
        "across rows",
        with_source(table(NARROW, 0, 16384, 1024), (16384, 1024)),
        dtypes=FLOAT32,
    ),
    along(
        "index_add",
        0,
        "65536 rows into 16384",
        with_source(table((16384, 1024), 0, 65536), (65536, 1024)),
        dtypes=BOTH,
    ),
    Case(
        "`x[rows] = values`",
        with_source(permuted((32768, 4096)), (32768, 4096)),
        assign_rows,
        assign_rows,
        moved=lambda x, keys, rows: 2 * rows.nbytes + keys.nbytes,
        reference=lambda x, keys, rows: x.index_put((keys,), rows),
    ),
    bags("16384 bags of 64", table((2**21, 128), 0, 16384, 64)),
    bags("64 bags of 8192", table((2**21, 128), 0, 64, 8192)),
    segment_sum("sorted", is_sorted=True),
    segment_sum("unsorted", is_sorted=False),
]
