"""Runs groups of benchmarks. A group is a module with an async generator `rows`."""

import asyncio
import dataclasses
import importlib
import multiprocessing
import os
import platform
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

GROUPS = (
    "requests",
    "responsiveness",
    "bandwidth",
    "training",
    "attention",
    "attention_backward",
    "decode",
    "moe",
    "blas",
    "solver",
    "fft",
    "transfers",
    "pipelines",
    "train",
    "minilm",
    "gguf",
    "llm",
    "pool",
    "ray_calls",
    "embeddings",
    "soak",
)
NEED_NO_GPU = frozenset({"ray_calls"})
WITHOUT_TORCH = frozenset({"responsiveness", "pool", "soak"})
"""Its objects would lengthen their garbage collections. The others share one import of it."""


def measure(group: str) -> list[dict[str, Any]]:
    async def collect() -> list[dict[str, Any]]:
        module = importlib.import_module(f"benchmarks.{group}")
        found = []
        async for row in module.rows():
            print(f"{row.name}: {row.ours:.4g} {row.unit}", file=sys.stderr)
            found.append(dataclasses.asdict(row))
        return found

    return asyncio.run(collect())


def describe_machine(uses_gpu: bool) -> str:
    cores, python = len(os.sched_getaffinity(0)), platform.python_version()
    if not uses_gpu:
        return f"The CPU backend, {cores} cores, Python {python}"

    import torch

    return (
        f"{torch.cuda.get_device_name()}, {cores} cores, "
        f"CUDA {torch.version.cuda}, Python {python}, "
        f"PyTorch {torch.__version__}"
    )


def run(groups: list[str]) -> Iterator[dict[str, Any]]:
    """The results so far, after each group. If one fails, the others go on."""
    uses_gpu = not NEED_NO_GPU.issuperset(groups)
    machine = _apart(describe_machine, uses_gpu, has_torch=uses_gpu)
    found, failed = {}, []
    for group in groups:
        try:
            found[group] = _apart(measure, group, has_torch=group not in WITHOUT_TORCH)
        except Exception:
            traceback.print_exc()
            failed.append(group)
        yield {"machine": machine, "groups": found, "failed": failed}


def _apart(function: Callable[[Any], Any], argument: Any, *, has_torch: bool) -> Any:
    """In a new process, so that none inherits another's warm caches or threads."""
    multiprocessing.set_forkserver_preload(["torch"])
    context = multiprocessing.get_context("forkserver" if has_torch else "spawn")
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, argument).result()
