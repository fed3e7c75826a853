"""Runs groups of benchmarks. A group is a module with an async generator `rows`."""

import asyncio
import dataclasses
import importlib
import multiprocessing
import os
import platform
from concurrent.futures import ProcessPoolExecutor
from typing import Any

GROUPS = (
    "requests",
    "responsiveness",
    "kernels",
    "transfers",
    "pipelines",
    "minilm",
    "pool",
    "embeddings",
    "soak",
)


def measure(group: str) -> list[dict[str, Any]]:
    async def collect() -> list[dict[str, Any]]:
        module = importlib.import_module(f"benchmarks.{group}")
        return [dataclasses.asdict(row) async for row in module.rows()]

    return asyncio.run(collect())


def describe_machine() -> str:
    import torch

    return (
        f"{torch.cuda.get_device_name()}, {len(os.sched_getaffinity(0))} cores, "
        f"CUDA {torch.version.cuda}, Python {platform.python_version()}, "
        f"PyTorch {torch.__version__}"
    )


def run(groups: list[str]) -> dict[str, Any]:
    """Each group has a new process, so that none inherits another's warm caches or threads."""
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        results = {group: pool.submit(measure, group).result() for group in groups}
        return {"machine": pool.submit(describe_machine).result(), "groups": results}
