"""Whole steps against eager PyTorch: a language model's loss, and that of `examples/train.py`."""

from collections.abc import AsyncIterator, Callable
from functools import partial

import torch
import torch.nn.functional as F

import baracuda_actor as ba
from baracuda_actor import ops
from benchmarks import train_peer
from benchmarks.contest import check_agreement, randn
from benchmarks.row import Row
from benchmarks.timing import queued, side_by_side, synchronised
from examples import train

SAMPLES, FEATURES, CLASSES = 8192, 4096, 131072
WIDTH, BATCH_SIZE, RATE = 64, 16, 3e-3
"""The example's defaults."""
CHECKED_STEPS = 5


def our_loss(x: ba.Tensor, weight: ba.Tensor, target: ba.Tensor) -> tuple[ba.Tensor, ...]:
    value, grads = ba.value_and_grad(lambda both: ops.linear_cross_entropy(*both, target))(
        (x, weight)
    )
    return value, *grads


def their_loss(
    x: torch.Tensor, weight: torch.Tensor, target: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    both = [one.detach().requires_grad_() for one in (x, weight)]
    value = F.cross_entropy(F.linear(*both), target)
    return value.detach(), *torch.autograd.grad(value, both)


async def compared(gpu: ba.Service, ours: Callable, peer: Callable, repeats: int) -> list[float]:
    timers = partial(queued, gpu, ours, repeats), partial(synchronised, peer, repeats)
    return await side_by_side(*timers, rounds=6)


async def large_loss(gpu: ba.Service) -> list[Row]:
    """A pipeline keeps its working memory, so what is in use after a call was the peak."""
    x, weight = (randn(rows, FEATURES, dtype=torch.bfloat16) for rows in (SAMPLES, CLASSES))
    theirs = x, weight.mul_(FEATURES**-0.5), torch.randint(CLASSES, (SAMPLES,), device="cuda")
    mine = [await gpu.from_dlpack(one) for one in theirs]
    ours, peer = partial(gpu.pipeline(our_loss), *mine), partial(their_loss, *theirs)

    torch.cuda.reset_peak_memory_stats()
    before = gpu.statistics().memory_used, torch.cuda.memory_allocated()
    results, expected = [await one for one in ours()], peer()
    peaks = gpu.statistics().memory_used, torch.cuda.max_memory_allocated()
    given = sum(one.nbytes for one in expected)
    needed = [(peak - start - given) / 2**20 for peak, start in zip(peaks, before, strict=True)]

    name = f"`linear_cross_entropy` with gradients, {SAMPLES} x {FEATURES} x {CLASSES}, bfloat16"
    for result, wanted in zip(results, expected, strict=True):
        check_agreement(name, torch.from_dlpack(result), wanted, 2e-2)
    return [
        Row(name, "us", *await compared(gpu, ours, peer, 5), 0.9),
        Row("its peak memory, beyond inputs and gradients", "MiB", *needed, 3),
    ]


async def training_step(gpu: ba.Service) -> Row:
    windows = torch.randint(train.BYTES, (BATCH_SIZE, train.CONTEXT + 1), device="cuda")
    weights = {name: await gpu.upload(x) for name, x in train.initial_weights(WIDTH).items()}
    ours = partial(train.trainer(gpu, weights, RATE), await gpu.from_dlpack(windows))
    peer = partial(train_peer.trainer(WIDTH, RATE, "cuda"), windows)
    name = "a training step of `examples/train.py`, float32"
    for _ in range(CHECKED_STEPS):
        check_agreement(name, torch.from_dlpack(await ours()), peer(), 1e-3)
    return Row(name, "us", *await compared(gpu, ours, peer, 100), 2)


async def rows() -> AsyncIterator[Row]:
    async with ba.Service("cuda") as gpu:
        for row in await large_loss(gpu):
            yield row
        yield await training_step(gpu)
