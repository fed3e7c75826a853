"""Run concurrent clients on all five actors, and check every result against NumPy."""

import argparse
import asyncio
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from baracuda_actor.cli.exercises import MAKERS, Exercise
from baracuda_actor.service import Service
from baracuda_protocol.errors import BaracudaError

CLIENTS = 32
SECONDS = 2.0
_TICK = 0.001


@dataclass
class _Tally:
    """The answers of one actor."""

    latencies: list[float] = field(default_factory=list)
    worst_error: float = 0.0
    wrong: int = 0


_Tallies = defaultdict[tuple[str, str], _Tally]
"""By actor and op."""


def run(options: argparse.Namespace) -> int:
    try:
        tallies = asyncio.run(_demonstrate(options.device))
    except* BaracudaError as errors:
        raise errors.exceptions[0] from None
    if faulty := [actor for (actor, _), tally in tallies.items() if tally.wrong]:
        print(f"baracuda: results from {', '.join(faulty)} differ from NumPy's", file=sys.stderr)
        return 1
    print("Every result matches NumPy.")
    return 0


async def _demonstrate(device: str) -> _Tallies:
    start = perf_counter()
    async with Service(device) as gpu:
        clients = [await _prepare(gpu, seed) for seed in range(CLIENTS)]
        print(f"Started and warmed up {gpu.device} in {perf_counter() - start:.1f} s.", flush=True)
        return await _measure(clients)


async def _prepare(gpu: Service, seed: int) -> list[Exercise]:
    """One client's exercises, each run once so that compiling and planning are not timed."""
    random = np.random.default_rng(seed)
    exercises = [await make(gpu, random) for make in MAKERS]
    for exercise in exercises:
        await exercise.error()
    # Clients begin at different actors, so that all five are busy at once.
    first = seed % len(exercises)
    return exercises[first:] + exercises[:first]


async def _measure(clients: list[list[Exercise]]) -> _Tallies:
    tallies: _Tallies = defaultdict(_Tally)
    start = perf_counter()
    async with asyncio.TaskGroup() as group:
        ticker = group.create_task(_lags(until=start + SECONDS))
        for exercises in clients:
            group.create_task(_client(exercises, tallies, until=start + SECONDS))
    seconds = perf_counter() - start
    _show_tallies(tallies)
    _show_totals(tallies, seconds, ticker.result())
    return tallies


async def _client(exercises: list[Exercise], tallies: _Tallies, until: float) -> None:
    while perf_counter() < until:
        for exercise in exercises:
            tally = tallies[exercise.actor.name, exercise.request.op_name()]
            start = perf_counter()
            error = await exercise.error()
            tally.latencies.append(perf_counter() - start)
            tally.worst_error = np.maximum(tally.worst_error, error)
            tally.wrong += not error <= exercise.tolerance  # So that NaN is wrong too.


async def _lags(until: float) -> list[float]:
    """How late the event loop wakes a task that sleeps for one tick at a time."""
    lags = []
    while (start := perf_counter()) < until:
        await asyncio.sleep(_TICK)
        lags.append(perf_counter() - start - _TICK)
    return lags


def _show_tallies(tallies: _Tallies) -> None:
    row = "{:<13}{:<30}{:>8}{:>11}{:>13}{:>7}".format
    print("\n" + row("actor", "op", "requests", "median ms", "worst error", "wrong"))
    for names, tally in tallies.items():
        count, median = f"{len(tally.latencies):,}", f"{np.median(tally.latencies) * 1e3:.2f}"
        print(row(*names, count, median, f"{tally.worst_error:.1e}", tally.wrong))


def _show_totals(tallies: _Tallies, seconds: float, lags: list[float]) -> None:
    total = sum(len(tally.latencies) for tally in tallies.values())
    print(
        f"\n{CLIENTS} clients made {total:,} requests in {seconds:.1f} s: "
        f"{total / seconds:,.0f} a second, each downloaded and checked."
    )
    median, high, worst = np.percentile(lags, [50, 99, 100]) * 1e3
    print(f"Loop lag: median {median:.2f} ms, 99th percentile {high:.2f} ms, worst {worst:.2f} ms.")
