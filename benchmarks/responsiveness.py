"""What the service costs the program around it. These have bounds rather than a peer."""

import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import numpy as np

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_protocol import Add
from benchmarks.row import Row
from tests.latch import Latches

TICK = 0.001
HELD = 0.4
IMPORT = (
    "import time; t = time.perf_counter(); import baracuda_actor; print(time.perf_counter() - t)"
)


def import_time() -> float:
    command = [sys.executable, "-c", IMPORT]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(5))


async def worst_lateness(work: Callable[[], Awaitable[None]]) -> float:
    task, worst = asyncio.ensure_future(work()), 0.0
    while not task.done():
        due = time.perf_counter() + TICK
        await asyncio.sleep(TICK)
        worst = max(worst, time.perf_counter() - due)
    await task
    return worst * 1e3


async def lateness_in_cold_work(gpu: ba.Service, latches: Latches) -> dict[str, float]:
    """Each step is the first of its kind in the process, and starts beside a held stream."""
    rng = np.random.default_rng(0)
    host = rng.integers(0, 256, 2**30, np.uint8)
    matrix = await gpu.upload(rng.standard_normal((1021, 1021), np.float32))
    kept: dict[str, object] = {}

    async def compile_() -> None:
        await ops.gelu(matrix)

    async def fft() -> None:
        await ops.rfft(matrix)

    async def eigh() -> None:
        await ops.eigh(matrix).eigenvalues

    async def up_and_down() -> None:
        tensor = kept["tensor"] = await gpu.upload(host)
        kept["array"] = await tensor.numpy()

    async def drop() -> None:
        del kept["tensor"]
        await asyncio.sleep(0.05)

    lateness = {}
    for step in (compile_, fft, eigh, up_and_down, drop):
        latch = latches.hold(gpu.attention, HELD)
        await latch.entered()
        lateness[step.__name__] = await worst_lateness(step)
        latch.open()
        await latch.result
    np.testing.assert_array_equal(kept["array"], host)
    return lateness


async def time_of_posted_work(gpu: ba.Service, latches: Latches, *, busy: bool) -> float:
    """From opening a latch until the device reaches the end of 1,000 requests behind it."""
    weight = await gpu.upload(np.random.default_rng(0).standard_normal((512, 512)) / 23, "float16")
    x, gate = await gpu.blas.ask(Add(weight @ weight, weight)), latches.hold(gpu.blas)
    for _ in range(500):
        x = gpu.blas.submit(Add(weight @ weight, x))
    end = latches.hold(gpu.blas, seconds=0)
    await gate.entered()
    await asyncio.sleep(0.01)
    start = time.perf_counter()
    gate.open()
    while not end.is_entered:
        if busy:
            sum(range(100))
        else:
            time.sleep(20e-6)
    elapsed = time.perf_counter() - start
    await gpu.synchronize()
    return elapsed


async def slowdown_beside_python(gpu: ba.Service, latches: Latches) -> float:
    times = [
        [await time_of_posted_work(gpu, latches, busy=busy) for busy in (False, True)]
        for _ in range(7)
    ]
    idle, busy = np.median(times, axis=0)
    return float(busy / idle)


async def core_use(waiting: Awaitable[object]) -> float:
    wall, cpu = time.perf_counter(), time.process_time()
    await waiting
    return 100 * (time.process_time() - cpu) / (time.perf_counter() - wall)


async def rows() -> AsyncIterator[Row]:
    yield Row("`import baracuda_actor`", "s", import_time(), target=0.5)
    async with ba.Service("cuda", ba.Settings(cache_dir=None)) as gpu:
        latches = await Latches.of(gpu)
        lateness = await lateness_in_cold_work(gpu, latches)
        print("lateness in ms:", {step: round(ms, 1) for step, ms in lateness.items()})
        yield Row(
            "a 1 ms ticker's worst delay in cold work", "ms", max(lateness.values()), target=10
        )
        slowdown = await slowdown_beside_python(gpu, latches)
        yield Row("1,000 posted requests beside a busy loop", "x their time", slowdown, target=1.5)
        yield Row("an idle service", "% of a core", await core_use(asyncio.sleep(1)), target=5)
    for completion in ("callback", "event"):
        async with ba.Service("cuda", ba.Settings(completion=completion)) as gpu:
            latches = await Latches.of(gpu)
            use = await core_use(latches.hold(gpu.blas, seconds=2).result)
            yield Row(f"waiting on a 2 s kernel, by {completion}", "% of a core", use, target=5)
