"""Measures baracuda-actor against PyTorch on the first GPU, and exits 1 if a target is missed."""

import argparse
import asyncio
import dataclasses
import importlib
import json
import multiprocessing
import os
import platform
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from baracuda_actor.backend import count_gpus
from benchmarks import report
from benchmarks.row import Row

GROUPS = ("requests", "responsiveness", "kernels", "transfers", "embeddings")


def measure(group: str) -> list[dict[str, Any]]:
    async def collect() -> list[dict[str, Any]]:
        module = importlib.import_module(f"benchmarks.{group}")
        return [dataclasses.asdict(row) async for row in module.rows()]

    return asyncio.run(collect())


def describe_machine() -> str:
    import torch

    return (
        f"{torch.cuda.get_device_name()}, {len(os.sched_getaffinity(0))} cores, "
        f"CUDA {torch.version.cuda}, Python {platform.python_version()}, PyTorch {torch.__version__}"
    )


def run(groups: list[str]) -> dict[str, Any]:
    """Each group has a new process, so that none inherits another's warm caches or threads."""
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        results = {group: pool.submit(measure, group).result() for group in groups}
        return {"machine": pool.submit(describe_machine).result(), "groups": results}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--json", type=Path, default=Path("benchmarks.json"), help="the results")
    parser.add_argument("--page", action="store_true", help=f"put that file in {report.PAGE.name}")
    options = parser.parse_args()
    if options.page:
        report.write_page(json.loads(options.json.read_text()))
        return 0
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()!r}; choose from {', '.join(GROUPS)}")
    if not count_gpus():
        parser.error("the benchmarks need a GPU, and a CUDA build of PyTorch")
    results = run(options.groups or list(GROUPS))
    options.json.write_text(json.dumps(results, indent=2) + "\n")
    print(report.table(results))
    return not all(Row(**row).met for group in results["groups"].values() for row in group)


if __name__ == "__main__":
    sys.exit(main())
