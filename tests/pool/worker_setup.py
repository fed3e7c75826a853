"""What the tests' workers run before they serve."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import baracuda_actor as ba
from baracuda_actor import ops
from tests import latch

SETUP = f"{__name__}:setup"
PATH_SIZE = 256

known_kernel = ba.elementwise("a + 2 * b", "a", "b", cpu=lambda a, b: a + 2 * b)


def wait_at_gate(path):
    """Notes its process in the folder whose path it gets, and waits for a file called open."""
    folder = Path(
        bytes(path.tolist()[0] if path.ndim > 1 else path.tolist()).rstrip(b"\0").decode()
    )
    with (folder / "entered").open("a") as entered:
        entered.write(f"{os.getpid()}\n")
    end = time.monotonic() + latch.TIME_LIMIT
    while not (folder / "open").exists() and time.monotonic() < end:
        time.sleep(0.005)
    return path.copy()


async def setup(gpu):
    if gpu.device != "cpu":
        import cupy  # noqa: F401  A function's first call would, and might be taken for a hang.
    pid = await gpu.upload(os.getpid(), "int64")
    count, index = gpu.zeros((), dtype="int64"), gpu.zeros(4)
    gate = gpu.function(wait_at_gate, out=lambda path: path)
    path = np.zeros(PATH_SIZE, np.uint8)

    def held_count(path):
        nonlocal count
        count += ops.sum(gate(path)) * 0 + 1
        return count

    def held_batch(paths, numbers):
        return numbers + 100 * numbers.shape[0] + ops.sum(gate(paths)) * 0

    await gpu.deploy("pid", lambda n: pid + n, 0)
    await gpu.deploy("held", lambda path: pid + ops.sum(gate(path)) * 0, path)
    await gpu.deploy("held count", held_count, path)
    await gpu.deploy("search", lambda query: ops.sum(index * query), np.zeros(4, np.float32))
    await gpu.share("index", index)
    await gpu.deploy("held batch", gpu.batched(held_batch, max_batch_size=4, max_delay=60))


async def with_torch(gpu):
    import torch

    from examples import torch_module

    torch.manual_seed(0)
    model = await torch_module.serve(gpu, torch_module.classifier(), torch_module.CLASSES)
    await gpu.deploy("classify", torch_module.probabilities(gpu, model))


async def with_a_child(gpu):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
    await gpu.share("child", await gpu.upload(child.pid))


async def raising(gpu):
    raise KeyError("no such weights")


async def exiting(gpu):
    os._exit(7)
