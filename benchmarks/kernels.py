"""Large ops on random data. Each reads several times the size of L2, which is therefore cold."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import baracuda_actor as ba
from baracuda_actor import ops
from benchmarks.row import Row
from benchmarks.timing import check, queued, side_by_side, synchronised, twin_of

WIDE, HEADS = (32768, 8192), (4, 16, 4096, 128)


class Case(NamedTuple):
    name: str
    shapes: list[tuple[int, ...]]
    ours: Callable[..., Any]
    peer: Callable[..., Any]
    target: float | None = None
    dtype: torch.dtype = torch.bfloat16


def alike(
    name: str, shapes: list[tuple[int, ...]], op: str, *target: float, **options: Any
) -> Case:
    """An op that has one name and the same arguments in both."""
    peer = getattr(F, op, None) or getattr(torch, op)
    return Case(
        name, shapes, partial(getattr(ops, op), **options), partial(peer, **options), *target
    )


ATTENTION = "scaled_dot_product_attention"
CASES = [
    alike("`add`, bfloat16, 32768 x 8192", [WIDE] * 2, "add", 0.95),
    alike("the same, of a broadcast row", [WIDE, WIDE[1:]], "add"),
    alike("`sum` of those rows", [WIDE], "sum", dim=1),
    alike("`softmax` of those rows", [WIDE], "softmax", dim=1),
    alike("`layer_norm` of those rows", [WIDE], "layer_norm", normalized_shape=WIDE[1:]),
    alike("attention, bfloat16, 4 x 16 x 4096 x 128, against flash", [HEADS] * 3, ATTENTION, 0.75),
    alike("the same, causal", [HEADS] * 3, ATTENTION, is_causal=True),
]


async def measure(gpu: ba.Service, case: Case) -> Row:
    theirs = [torch.randn(shape, dtype=case.dtype, device="cuda") for shape in case.shapes]
    mine = [await twin_of(gpu, tensor) for tensor in theirs]
    await check(case.ours(*mine), case.peer(*theirs))
    ours = partial(queued, gpu, partial(case.ours, *mine))
    peer = partial(synchronised, partial(case.peer, *theirs))
    return Row(case.name, "us", *await side_by_side(ours, peer, rounds=6), case.target)


async def rows() -> AsyncIterator[Row]:
    async with ba.Service("cuda") as gpu:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            for case in CASES:
                yield await measure(gpu, case)
