"""The service beside slow set-up, hostile threads and a long run of mishaps."""

import asyncio
import ctypes
import threading

import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from benchmarks.soak import MISHAPS, SETTINGS, Soak


async def test_a_ticker_keeps_running_through_cold_work_beside_a_held_stream(serve, device):
    """A loop that waited for the device would outlast the latch. Lateness is a benchmark."""
    gpu, latches = await serve(cache_dir=None)
    host = np.ones(2**30 if device == "cuda" else 2**25, np.uint8)
    matrix = await gpu.upload(np.eye(211, dtype=np.float32))
    unique = ba.elementwise("x * 211", "x", cpu=lambda x: x * 211)
    large = await gpu.upload(host)

    async def round_trip():
        return await (await gpu.upload(host)).numpy()

    with latches.holding(gpu.attention) as latch:
        await latch.entered()
        cold = [unique(matrix), ops.rfft(matrix), ops.eigh(matrix).eigenvalues, round_trip()]
        work = asyncio.gather(*map(asyncio.ensure_future, cold))
        del large
        for _ in range(500):
            await asyncio.sleep(0.001)
    product, *_, returned = await work
    assert await product[0, 0].item() == 211 and returned.all()


async def test_no_deadlock_with_a_thread_that_calls_the_device_holding_the_gil(serve, device):
    gpu, _ = await serve()
    backend, finished, calls = gpu._running().lanes.backend, threading.Event(), []
    # A PyDLL keeps the GIL. On the CPU the nearest thing to waiting for the device is sleeping.
    library = ctypes.PyDLL("libcuda.so.1" if device == "cuda" else None)

    def pester():
        backend.enter_thread()
        while not finished.wait(0.001):
            calls.append(library.cuCtxSynchronize() if device == "cuda" else library.usleep(100))

    async def client():
        for _ in range(1000):
            await (gpu.empty(1) if device == "cpu" else x + 1.0)

    x, thread = await (gpu.ones(1) + 1.0), threading.Thread(target=pester)
    thread.start()
    try:
        await asyncio.gather(*(client() for _ in range(100)))
    finally:
        finished.set()
        await asyncio.to_thread(thread.join)
    assert calls and not any(calls)
    assert sum(actor.completed for actor in gpu.statistics().actors.values()) > 100_000


@pytest.mark.timeout(200)
async def test_a_short_soak(device, caplog):
    caplog.set_level("CRITICAL", "baracuda_actor")
    async with ba.Service(device, SETTINGS) as gpu:
        soak = Soak(gpu, seed=1)
        first, *_, last = await soak.run(requests=20_000, clients=64)
        assert gpu.health() and not any(a.depth for a in gpu.statistics().actors.values())
    assert set(soak.outcomes) == {"right", "cancelled", "expired", *MISHAPS}
    assert (last.tensors, last.descriptors) == (first.tensors, first.descriptors)
