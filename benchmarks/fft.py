"""Large Fourier transforms."""

import asyncio
import multiprocessing
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

import baracuda_actor as ba
from baracuda_actor import ops
from benchmarks.contest import contest, randn
from benchmarks.row import Row

ROWS, CUBE = (16384, 4096), (256, 256, 256)
OTHER_ROWS = (16384, 4000)
"""A length that has no kernel of ours, and so goes to cuFFT."""
CASES = [
    ("fft", ROWS, {}, 0.97),
    ("ifft", ROWS, {}, 1.5),
    ("rfft", ROWS, {}, 0.97),
    ("irfft", (16384, 2049), {}, 0.97),
    ("ifft", OTHER_ROWS, {}, 0.97),
    ("rfft", OTHER_ROWS, {}, 0.97),
    ("fft", (4096, 16384), {"dim": 0}, 0.97),
    ("fft", (64, 1024, 1024), {"dim": 1}, 0.97),
    ("fft2", (16, 2048, 2048), {}, 0.97),
    ("ifftn", CUBE, {}, 0.97),
]
LENGTHS, KEPT_PLANS = range(2, 2002), 16
COMPILERS = 12


async def transform_each(gpu: ba.Service, lengths: Iterable[int]) -> None:
    x = await gpu.ones(LENGTHS.stop, dtype="complex64")
    for length in lengths:
        await ops.fft(x[:length])


def compile_share(number: int) -> None:
    async def plan() -> None:
        async with ba.Service("cuda") as gpu:
            await transform_each(gpu, LENGTHS[number::COMPILERS])

    asyncio.run(plan())


def compile_kernels() -> None:
    """Side by side, into the driver's cache on disk. One after another, cuFFT takes minutes."""
    with ProcessPoolExecutor(COMPILERS, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(compile_share, range(COMPILERS)))


async def plan_growth() -> Row:
    """The first half fills the cache of plans, and loads most of cuFFT's kernels."""
    compile_kernels()
    async with ba.Service("cuda", ba.Settings(fft_plan_cache_size=KEPT_PLANS)) as gpu:
        free = []
        for half in torch.randperm(len(LENGTHS)).add(LENGTHS.start).view(2, -1).tolist():
            await transform_each(gpu, half)
            free.append(torch.cuda.mem_get_info()[0])
    name = f"device memory that the last half of {len(LENGTHS)} FFT lengths adds"
    return Row(name, "MiB", (free[0] - free[1]) / 2**20)


async def rows() -> AsyncIterator[Row]:
    async with ba.Service("cuda") as gpu:
        for op, shape, options, target in CASES:
            dtype = "float32" if op == "rfft" else "complex64"
            x = randn(*shape, dtype=getattr(torch, dtype))
            if op == "irfft":  # PyTorch's result is undefined unless the input is Hermitian.
                x.imag[:, [0, -1]] = 0
            name = f"`{op}`, {dtype}, {' x '.join(map(str, shape))}"
            name += "".join(f", over dimension {dim}" for dim in options.values())
            ours, peer = (partial(getattr(module, op), **options) for module in (ops, torch.fft))
            yield await contest(gpu, name, ours, peer, [x], target)
    yield await plan_growth()
