"""One op against its PyTorch twin, on the same random tensors."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

import baracuda_actor as ba
from benchmarks.row import Row
from benchmarks.timing import queued, side_by_side, synchronised

COLD = 2**28
"""Smaller inputs take turns with copies of them, up to so many bytes, which keeps L2 cold."""
ROUND = 150_000
"""The microseconds that a round aims at, beside which waking from its last wait is little."""


def randn(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def tensors_of(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


def error_of(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    wide = torch.promote_types(theirs.dtype, torch.float32)
    difference = torch.linalg.vector_norm(ours.to(wide) - theirs.to(wide))
    return (difference / torch.linalg.vector_norm(theirs.to(wide))).item()


def check_agreement(name: str, ours: torch.Tensor, theirs: torch.Tensor, tolerance: float) -> None:
    if not (error := error_of(ours, theirs)) <= tolerance:
        raise AssertionError(
            f"{name}: the result differs from PyTorch's by {error:.2g} of its size"
        )


async def turns(gpu: ba.Service, inputs: Sequence[torch.Tensor]) -> list[Iterator[Any]]:
    """Endless inputs for us, and the same for PyTorch."""
    copies = min(math.ceil(COLD / max(sum(x.nbytes for x in inputs), 1)), 16)
    theirs = [inputs, *([x.clone() for x in inputs] for _ in range(copies - 1))]
    mine = [[await gpu.from_dlpack(x) for x in each] for each in theirs]
    return [itertools.cycle(mine), itertools.cycle(theirs)]


async def contest(
    gpu: ba.Service,
    name: str,
    ours: Callable[..., Any],
    peer: Callable[..., Any],
    inputs: Sequence[torch.Tensor],
    target: float | None = 0.97,
    *,
    tolerance: float = 1e-5,
    invariant: Callable[..., torch.Tensor] = lambda *results: results[0],
) -> Row:
    """`invariant` makes, of the results, the tensor on which both must agree."""
    my_turns, their_turns = await turns(gpu, inputs)
    results = [torch.from_dlpack(await x) for x in tensors_of(ours(*next(my_turns)))]
    expected = tensors_of(peer(*next(their_turns)))
    check_agreement(name, invariant(*results), invariant(*expected), tolerance)
    time_ours = partial(queued, gpu, lambda: ours(*next(my_turns)))
    time_peer = partial(synchronised, lambda: peer(*next(their_turns)))
    once = await time_ours(1), await time_peer(1)
    if max(once) < ROUND / 30:
        once = await time_ours(30), await time_peer(30)
    if max(once) > 6 * ROUND:
        return Row(name, "us", *once, target)
    counts = [math.ceil(ROUND / each) for each in once]
    timers = partial(time_ours, counts[0]), partial(time_peer, counts[1])
    return Row(name, "us", *await side_by_side(*timers, 6 if max(once) < ROUND else 2), target)
