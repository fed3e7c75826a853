"""Workers that die, hang or fault. Each test has a pool of its own."""

import asyncio
import contextlib
import gc
import itertools
import os
import re
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor.pool.launching import Children
from tests.latch import Fault
from tests.pool.processes import Gate, children, descriptors, is_running, kill, pids_of
from tests.pool.worker_setup import SETUP
from tests.waiting import until

ONES = np.ones(4, np.float32)


async def test_a_killed_worker_is_replaced_and_only_its_stateless_deployments_return(
    device, tmp_path
):
    async with ba.Pool(device, setup=SETUP) as pool, pool.session() as gpu:
        old = await gpu.upload([1, 2, 3, 4], "float32")
        step = gpu.pipeline(lambda x: x * old)
        await step.save(tmp_path / "saved", ONES)
        await pool.deploy("file", tmp_path / "saved")
        (tmp_path / "saved").write_text("It has been overwritten.")
        await gpu.deploy("pid", lambda n: gpu.zeros(()) + n, 0)
        await gpu.deploy("stateful", lambda n: old.__iadd__(n), 1.0)
        gate = Gate(tmp_path)
        in_flight = asyncio.create_task(gpu.deployed("held count")(gate.key))
        os.kill(pid := await gate.entered(), signal.SIGSTOP)
        unfinished = old + 1
        await kill(pool, pid)
        with pytest.raises(ba.WorkerLostError):
            await in_flight
        await until(lambda: not gpu.health())
        await until(gpu.health)
        with pytest.raises(ba.WorkerLostError):
            await gpu.synchronize()
        await gpu.synchronize()

        new = [gpu.zeros(4) for _ in range(8)]  # These have the old tensors' numbers.
        assert (await new[0].numpy()).tolist() == [0] * 4
        for use in (old.numpy, unfinished.numpy, lambda: new[0] + old, lambda: step(new[0])):
            with pytest.raises(ba.WorkerLostError, match=r"worker 0 \(generation 1\)"):
                await use()
        assert (await pool.deployed("file")(ONES)).tolist() == [1, 2, 3, 4]
        assert await pool.deployed("pid")(7) == 7, "setup's must not replace a later deployment"
        with pytest.raises(ba.WorkerLostError, match=r"'stateful' was lost.*deploy it again"):
            await pool.deployed("stateful")(1.0)
        assert gate.pids() == [pid], "a call that writes state must not run twice"
        gate.open()
        assert await pool.deployed("held count")(gate.key) == 1
        (worker,) = (await pool.status()).workers
        assert (worker.generation, worker.problem) == (2, "it ended by signal 9")


async def test_a_call_is_retried_elsewhere_a_bounded_number_of_times(device, tmp_path):
    limits = ba.PoolSettings(retries=1)
    async with ba.Pool(device, 2, setup=SETUP, pool_settings=limits) as pool:
        gate = Gate(tmp_path)
        call = asyncio.create_task(pool.deployed("held")(gate.key))
        for count in (1, 2):
            os.kill(await gate.entered(count), signal.SIGKILL)
        with pytest.raises(ba.WorkerLostError):
            await call
        assert len(set(gate.pids())) == len(gate.pids()) == 2


async def test_a_hung_worker_is_replaced_and_other_workers_clients_notice_nothing(device, tmp_path):
    limits = ba.PoolSettings(hang_timeout=2)
    async with (
        ba.Pool(device, 2, setup=SETUP, pool_settings=limits) as pool,
        pool.session() as first,
        pool.session() as second,
    ):
        gate, pids = Gate(tmp_path), await pids_of(pool)
        tensors = {gpu._running().line.hello.worker: await gpu.ones(1) for gpu in (first, second)}
        call = asyncio.create_task(pool.deployed("held")(gate.key))
        hung = pids.index(await gate.entered())
        os.kill(pids[hung], signal.SIGSTOP)
        gate.open()
        with pytest.raises(ba.WorkerLostError):
            await (tensors[hung] + 1)
        assert await (tensors[1 - hung] + 1).item() == 2
        assert await call != pids[hung]
        assert (await pids_of(pool))[1 - hung] == pids[1 - hung]
        assert not is_running(pids[hung])
        assert "silent" in (await pool.status()).workers[hung].problem


async def test_a_stuck_request_ends_its_worker_and_restarts_back_off_up_to_a_limit(
    device, tmp_path, monkeypatch, caplog
):
    async def fail_to_launch(self, worker):
        raise OSError("there are too many processes")

    options = {"settings": {"slow_request_time": 1}, "pool_settings": {"max_restarts": 3}}
    async with ba.Pool(device, setup=SETUP, **options) as pool:
        monkeypatch.setattr(Children, "launch", fail_to_launch)
        with pytest.raises(ba.WorkerLostError, match="restart limit: there are too many"):
            await pool.deployed("held")(Gate(tmp_path).key)
        with pytest.raises(ba.WorkerLostError, match="restart limit"):
            await pool.session().start()
        assert (await pool.status()).workers[0].state == "stopped"
    assert "has run on" in caplog.messages[0]
    assert re.findall(r"replaced in ([\d.]+) s", caplog.text) == ["0.00", "0.05", "0.15"]
    assert "stays down after 3 restarts" in caplog.messages[-1]


@pytest.mark.cuda
async def test_a_faulted_worker_is_replaced(device):
    async with ba.Pool(device, setup=SETUP) as pool, pool.session() as gpu:
        old, (pid,) = await gpu.ones(2), await pids_of(pool)
        with pytest.raises((ba.WorkerLostError, ba.DeviceFaultError)):
            await gpu.ask(Fault())
        with pytest.raises(ba.WorkerLostError):
            await (old + 1)
        assert await pool.deployed("pid")(0) != pid
        assert (await (gpu.ones(2) + 1).numpy()).tolist() == [2, 2]
        assert (await pool.status()).workers[0].generation == 2


def segments():
    return [x for x in Path("/proc/self/maps").read_text().splitlines() if "memfd:" in x]


async def test_kills_under_load_leave_no_hung_call_wrong_result_or_leak(
    device, tmp_path, monkeypatch
):
    async def call(pool, size):
        for n in itertools.takewhile(lambda _: is_loading, itertools.count()):
            result = await pool.deployed("double")(np.full(size, n, np.float32))
            assert (result == 2 * n).all()

    async def compute(pool, size):
        async with pool.session() as gpu:
            for n in itertools.takewhile(lambda _: is_loading, itertools.count()):
                with contextlib.suppress(ba.WorkerLostError):
                    result = await (await gpu.upload(np.full(size, n, np.float32)) + 1).numpy()
                    assert (result == n + 1).all()

    async def run():
        nonlocal is_loading
        async with ba.Pool(device, 2) as pool, asyncio.TaskGroup() as group:
            async with pool.session() as gpu:
                await gpu.deploy("double", lambda x: x * 2, *(np.ones(n, "f") for n in sizes))
            for work, size in itertools.product((call, compute), sizes):
                group.create_task(work(pool, size))
            for worker in (0, 1, 0):
                await kill(pool, (await pids_of(pool))[worker])
            await pool.deployed("double")(ONES)
            is_loading = False

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    sizes, is_loading = (4, 2**16), True
    gc.collect()
    before = children(), descriptors(), len(segments())
    await run()
    gc.collect()
    await until(lambda: descriptors() <= before[1])
    assert children() <= before[0] and len(segments()) <= before[2]
    assert list(tmp_path.iterdir()) == []
