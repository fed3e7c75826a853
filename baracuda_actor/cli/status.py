"""Prints a daemon's workers, queues and memory. It exits 1 unless every worker is ready."""

import argparse
import asyncio
import contextlib
from pathlib import Path

import anyio

from baracuda_actor.remote.connecting import DaemonClient, socket_path
from baracuda_protocol.errors import DeadlineError
from baracuda_protocol.wire.messages import PoolStatus, WorkerStatus

_PATIENCE = 5.0
_HEADINGS = ("worker", "device", "state", "generation", "pid", "clients", "memory", "queues")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("socket", nargs="?", type=Path, help="default: as for `serve`")
    parser.add_argument("--json", action="store_true", help="print JSON instead")


def run(options: argparse.Namespace) -> int:
    status = asyncio.run(_ask(socket_path(options.socket)))
    print(status.model_dump_json(indent=2) if options.json else _table(status))
    return int(any(worker.state != "ready" for worker in status.workers))


async def _ask(path: Path) -> PoolStatus:
    with contextlib.closing(DaemonClient(path, 0)) as daemon, anyio.move_on_after(_PATIENCE):
        return await daemon.status()
    raise DeadlineError(f"the daemon at {path} is not answering; it may still be starting")


def _cells(worker: WorkerStatus) -> list[str]:
    memory = f"{worker.memory_used / 2**20:,.0f} of {worker.memory_limit / 2**20:,.0f} MiB"
    queues = ", ".join(f"{name} {depth}" for name, depth in worker.queues.items() if depth)
    live = [worker.pid, worker.clients, memory, queues or "empty"] if worker.pid else ["-"] * 4
    return list(map(str, [worker.worker, worker.device, worker.state, worker.generation, *live]))


def _table(status: PoolStatus) -> str:
    rows = [_HEADINGS, *map(_cells, status.workers)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += [
        f"worker {x.worker} was last lost as: {x.problem}" for x in status.workers if x.problem
    ]
    lines.append(f"deployments: {', '.join(status.deployments) or 'none'}")
    lines.append(f"shared tensors: {', '.join(status.shared) or 'none'}")
    return "\n".join(lines)
