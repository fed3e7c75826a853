"""Starts daemons and scripts, and watches workers from outside."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np

from tests.pool.worker_setup import PATH_SIZE
from tests.runtime.support import ROOT
from tests.waiting import PATIENCE, until


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def children():
    """Zombies too."""
    return set(Path(f"/proc/self/task/{os.getpid()}/children").read_text().split())


def descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


async def pids_of(pool):
    """Once every worker is ready."""

    async def all_ready():
        pids = [worker.pid for worker in (await pool.status()).workers]
        return all(pid and is_running(pid) for pid in pids) and pids

    return await until(all_ready)


async def kill(pool, pid):
    """Returns once the pool has noticed."""

    async def is_noticed():
        return pid not in [worker.pid for worker in (await pool.status()).workers]

    os.kill(pid, signal.SIGKILL)
    await until(is_noticed)


class Gate:
    """Holds the calls of the deployments whose names start with "held", if given its `key`."""

    def __init__(self, folder):
        self._entered, self._open = folder / "entered", folder / "open"
        self._entered.touch()
        self.key = np.frombuffer(bytes(folder).ljust(PATH_SIZE, b"\0"), np.uint8)

    def pids(self):
        return list(map(int, self._entered.read_text().split()))

    async def entered(self, count=1):
        """Gives the process of the call that was that many to enter."""
        await until(lambda: len(self.pids()) >= count)
        return self.pids()[count - 1]

    def open(self):
        self._open.touch()


@contextlib.contextmanager
def socket_folder():
    """Pytest's own folders can be too deep for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextlib.contextmanager
def python(*arguments, cwd=ROOT, **options):
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=cwd, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def script(source, *arguments, **options):
    return python("-c", textwrap.dedent(source), *arguments, **options)


def first_line(process):
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return line


@contextlib.contextmanager
def daemon(device, *arguments, **options):
    command = ("-m", "baracuda_actor", "serve", "--device", device, *arguments)
    with python(*command, **options) as process:
        assert first_line(process).startswith("Serving on ")
        yield process


async def ordinary_program(gpu, folder):
    """It is not told whether `gpu` is a service, a pool's session or a daemon's."""
    weights = await gpu.upload([[1, 2], [3, 4]], "float32")
    x = np.array([1, 1], np.float32)
    step = gpu.pipeline(lambda x: x @ weights)
    await step.save(folder / "step", x)
    await gpu.deploy("pipeline", step, x)
    await gpu.deploy("function", lambda x, by: {"y": x * by}, (x, 1.0))
    await gpu.deploy("batched", gpu.batched(lambda rows: rows @ weights, max_batch_size=2), x)
    await gpu.deploy("file", folder / "step")
    await gpu.share("weights", weights)
    with gpu.deadline(PATIENCE):
        results = [await gpu.deployed(name)(x) for name in ("pipeline", "batched", "file")]
        results.append((await gpu.deployed("function")(x, 3.0))["y"])
        results += [y async for y in gpu.deployed("pipeline").map([x, 2 * x])]
        results.append(await (await gpu.shared("weights") + 1)[0].numpy())
    await gpu.share("weights", None)
    return [result.tolist() for result in results]


ORDINARY_RESULTS = [[4, 6], [4, 6], [4, 6], [3, 3], [4, 6], [8, 12], [2, 3]]
