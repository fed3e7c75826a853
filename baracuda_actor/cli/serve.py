"""Runs a pool of workers for the clients of a Unix socket, until SIGTERM or Ctrl-C drains it."""

import argparse
import asyncio
import contextlib
import logging
import signal
import sys
from pathlib import Path

import pydantic

from baracuda_actor.pool.daemon import Daemon, listening
from baracuda_actor.pool.pool import Pool
from baracuda_actor.pool.settings import PoolSettings
from baracuda_actor.remote.connecting import socket_path
from baracuda_actor.settings import Settings
from baracuda_protocol.encoding import first_problem
from baracuda_protocol.errors import InvalidRequestError, WorkerLostError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("socket", nargs="?", type=Path, help="its path (default: as for `ba.connect()`)")
    add("--device", action="append", help="once for each (default: every GPU, or the CPU)")
    add("--workers-per-device", type=int, default=1, metavar="N", help="default: %(default)s")
    add("--setup", metavar="MODULE:FUNCTION", help="an `async def setup(gpu)` for each worker")
    add("--allow-kernels", action="store_true", help="compile and run clients' own CUDA C++")
    add("--settings", default="{}", metavar="JSON", help="fields of `Settings`, for each worker")
    add("--pool-settings", default="{}", metavar="JSON", help="fields of `PoolSettings`")


def run(options: argparse.Namespace) -> int:
    try:
        settings = Settings.model_validate_json(options.settings)
        limits = PoolSettings.model_validate_json(options.pool_settings)
    except pydantic.ValidationError as error:
        raise InvalidRequestError(f"{error.title}: {first_problem(error)}") from None
    devices, workers = options.device or "auto", options.workers_per_device
    pool = Pool(devices, workers, setup=options.setup, settings=settings, pool_settings=limits)
    pool._allows_kernels = options.allow_kernels
    pool._farewell = WorkerLostError("the daemon has shut down")
    sys.path.insert(0, "")  # A setup module may lie in the working folder.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    asyncio.run(_serve(pool, socket_path(options.socket)))
    return 0


async def _serve(pool: Pool, path: Path) -> None:
    """The first signal ends the serving, and a second cuts the draining short."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, task.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        try:
            with listening(path) as listener:
                supervisor, _ = (await pool.start())._parts()
                with contextlib.closing(Daemon(supervisor, listener)):
                    devices = [one.device for one in (await pool.status()).workers]
                    print(f"Serving on {path}, with workers on {', '.join(devices)}", flush=True)
                    await supervisor.outlast_workers()
        finally:
            await pool.aclose()
