"""Ops that memory limits, against a copy and against the better of eager and compiled PyTorch."""

import importlib
import math
import multiprocessing
import os
import pkgutil
import re
import statistics
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import torch
from torch._inductor import config as inductor

import baracuda_actor as ba
import benchmarks
from benchmarks.case import WIDE, Case
from benchmarks.contest import check_agreement, tensors_of, turns
from benchmarks.row import Row
from benchmarks.timing import in_turns, queued, synchronised

ROUND = 10_000
"""Microseconds. The lanes poll for longer than a call takes, so no round ends by waking them."""
SETTINGS = ba.Settings(poll_time=0.01)
COMPILERS = 8


def every_case(prefix: str = "cases_") -> list[tuple[Case, torch.dtype]]:
    """Those of the modules with that prefix, whose names match any pattern in `CASES`."""
    names = [one.name for one in pkgutil.iter_modules(benchmarks.__path__)]
    modules = [importlib.import_module(f"benchmarks.{x}") for x in names if x.startswith(prefix)]
    pairs = [(case, dtype) for one in modules for case in one.CASES for dtype in case.dtypes]
    return [pair for pair in pairs if re.search(os.environ.get("CASES", ""), name_of(*pair))]


def name_of(case: Case, dtype: torch.dtype) -> str:
    return f"{case.name}, {str(dtype).removeprefix('torch.')}"


def compiled(case: Case) -> Callable[..., Any]:
    """It tunes anew in each process, since those that fill the cache disturb each other."""
    torch.compiler.reset()
    inductor.autotune_local_cache, inductor.compile_threads = False, 1
    return torch.compile(lambda *inputs: case.peer(*inputs), dynamic=False)


def compile_peer(number: int) -> None:
    case, dtype = every_case()[number]
    if case.compiles:
        compiled(case)(*case.inputs(dtype))
        torch.cuda.empty_cache()


async def rounds_of(timer: Callable[[int], Any]) -> Callable[[], Any]:
    await timer(1)
    return partial(timer, math.ceil(ROUND / await timer(4)))


async def copy_rate() -> float:
    """Bytes read and written in a microsecond."""
    source = torch.randn(WIDE, dtype=torch.bfloat16, device="cuda")
    timer = await rounds_of(partial(synchronised, partial(torch.empty_like(source).copy_, source)))
    return 2 * source.nbytes / (await in_turns([timer], 9))[0]


async def measure(gpu: ba.Service, case: Case, dtype: torch.dtype) -> tuple[int, list[float]]:
    """The bytes that must move, and the times of ours, of eager PyTorch, and of any compiled."""
    inputs = case.inputs(dtype)
    my_turns, their_turns = await turns(gpu, inputs)
    results = [torch.from_dlpack(await x) for x in tensors_of(case.ours(*next(my_turns)))]
    expected = tensors_of((case.reference or case.peer)(*next(their_turns)))
    check_agreement(name_of(case, dtype), case.invariant(*results), case.invariant(*expected), 1e-2)
    moved = case.moved(*inputs) if case.moved else sum(x.nbytes for x in (*inputs, *results))
    timers = [partial(queued, gpu, lambda: case.ours(*next(my_turns)))]
    for peer in [case.peer, compiled(case)] if case.compiles else [case.peer]:
        timers.append(partial(synchronised, lambda peer=peer: peer(*next(their_turns))))
    return moved, await in_turns([await rounds_of(timer) for timer in timers], 3)


async def row_of(gpu: ba.Service, case: Case, dtype: torch.dtype, rate: float) -> tuple[Row, float]:
    """With how many times as fast as eager PyTorch it is."""
    moved, (ours, *peers) = await measure(gpu, case, dtype)
    torch.cuda.empty_cache()
    share = (moved / ours / rate, case.share)
    row = Row(name_of(case, dtype), "us", ours, min(peers), case.speedup, share=share)
    return row, peers[0] / ours


def compile_peers() -> None:
    """Side by side, into PyTorch's cache on disk."""
    with ProcessPoolExecutor(COMPILERS, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(compile_peer, range(len(every_case()))))


async def rows() -> AsyncIterator[Row]:
    compile_peers()
    cases, speedups = every_case(), []
    rate = await copy_rate()
    yield Row("PyTorch's copy, read plus written", "GB/s", rate / 1000, higher_is_better=True)
    async with ba.Service("cuda", SETTINGS) as gpu:
        for case, dtype in cases:
            row, speedup = await row_of(gpu, case, dtype, rate)
            speedups.append(speedup)
            yield row
    mean = statistics.geometric_mean(speedups)
    yield Row("the geometric mean of those, against eager", "x its speed", mean, None, 1.5, True)
