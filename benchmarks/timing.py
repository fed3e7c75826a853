"""What the groups that compare with PyTorch share."""

import statistics
import time
from collections.abc import Awaitable, Callable, Sequence

import ml_dtypes
import numpy as np
import torch

import baracuda_actor as ba

Measure = Callable[[], Awaitable[float]]

REPEATS = 100


async def in_turns(measures: Sequence[Measure], rounds: int) -> list[float]:
    """The median of each, after a warm-up. They take turns, so drift in the clocks hits all."""
    figures: dict[Measure, list[float]] = {measure: [] for measure in measures}
    for turn in range(rounds + 1):
        for measure in measures if turn % 2 else reversed(measures):
            figures[measure].append(await measure())
    return [statistics.median(figures[measure][1:]) for measure in measures]


async def side_by_side(ours: Measure, peer: Measure, rounds: int) -> list[float]:
    return await in_turns([ours, peer], rounds)


async def queued(gpu: ba.Service, submit: Callable[[], object], repeats: int = REPEATS) -> float:
    """The microseconds that each of many calls takes, when none is waited for but the last."""
    start = time.perf_counter()
    for _ in range(repeats):
        submit()
    await gpu.synchronize()
    return (time.perf_counter() - start) / repeats * 1e6


async def synchronised(launch: Callable[[], object], repeats: int = REPEATS) -> float:
    """The same for PyTorch."""
    start = time.perf_counter()
    for _ in range(repeats):
        launch()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats * 1e6


async def twin_of(gpu: ba.Service, tensor: torch.Tensor) -> ba.Tensor:
    host = tensor.cpu()
    if host.dtype == torch.bfloat16:
        return await gpu.upload(host.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return await gpu.upload(host.numpy())


async def check(ours: ba.Tensor, theirs: torch.Tensor, tolerance: float = 0) -> None:
    """Compares the whole result, to a few roundings of its dtype, or of the one it came through."""
    host = await ours.numpy()
    bits = torch.from_numpy(host.view(np.uint8)).cuda()
    wide = torch.promote_types(theirs.dtype, torch.float32)
    difference = bits.view(theirs.dtype).to(wide) - theirs.to(wide)
    error = (
        torch.linalg.vector_norm(difference) / torch.linalg.vector_norm(theirs.to(wide))
    ).item()
    if not error <= (tolerance or (1e-2 if theirs.element_size() == 2 else 1e-5)):
        raise AssertionError(f"the result differs from PyTorch's by {error:.2g} of its size")
