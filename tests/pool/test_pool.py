"""How a pool starts and ends."""

import asyncio
import os
import signal

import numpy as np
import pydantic
import pytest
import trio

import baracuda_actor as ba
from tests.interop.support import import_cupy
from tests.pool import worker_setup
from tests.pool.processes import (
    ORDINARY_RESULTS,
    children,
    first_line,
    is_running,
    kill,
    ordinary_program,
    pids_of,
    python,
    script,
)
from tests.waiting import PATIENCE, until

UNGUARDED = """
import asyncio, sys
import baracuda_actor as ba

async def main():
    pool = await ba.Pool(sys.argv[1]).start()
    gpu = await pool.session().start()
    print((await pool.status()).workers[0].pid, await (gpu.ones(1) + 1).item())

print("begun")
asyncio.run(main())
"""
WAITING = """
import asyncio, signal, sys
import baracuda_actor as ba

async def main():
    async with ba.Pool(sys.argv[1]) as pool, pool.session() as gpu:
        kept = await gpu.ones(4)
        print((await pool.status()).workers[0].pid, flush=True)
        await asyncio.Future()

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    asyncio.run(main())
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_script_needs_no_guard_and_leaves_no_worker_even_if_it_never_closes(device, tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    with python(tmp_path / "script.py", device) as process:
        printed, log = process.communicate(timeout=PATIENCE)
    begun, pid, value = printed.split()
    assert (process.returncode, log, begun, value) == (0, "", "begun", "2.0")
    assert not is_running(pid)


async def test_a_worker_ends_when_its_parent_is_killed_even_if_it_is_hung(device):
    with script(WAITING, device) as process:
        pid = int(first_line(process))
        os.kill(pid, signal.SIGSTOP)
        process.kill()
        assert await until(lambda: not is_running(pid))


def test_ctrl_c_closes_the_pool_quietly(device):
    with script(WAITING, device, start_new_session=True) as process:
        pid = int(first_line(process))
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
        assert process.communicate(timeout=PATIENCE) == ("interrupted\n", "")
    assert not is_running(pid)


async def test_any_task_can_start_it_and_close_it_with_all_that_it_has_started(device):
    pool = ba.Pool(device, setup=f"{worker_setup.__name__}:with_a_child")
    with pytest.raises(ba.ServiceClosedError, match="has not started"):
        pool.session()
    assert await asyncio.gather(pool.start(), pool.start()) == [pool, pool]
    gpu = await asyncio.create_task(pool.session().start())
    (worker,), child = await pids_of(pool), await (await gpu.shared("child")).item()
    kept, deployed = await gpu.ones(2), pool.deployed("any")
    await asyncio.gather(pool.aclose(), pool.aclose())
    assert not is_running(worker)
    await until(lambda: not is_running(child))
    for use in (kept.numpy, pool.start, pool.status, deployed, pool.session, gpu.synchronize):
        with pytest.raises(ba.ServiceClosedError):
            await use()


def test_it_serves_and_replaces_a_worker_on_trio(device, tmp_path):
    async def main():
        async with ba.Pool(device) as pool, pool.session() as gpu:
            assert await ordinary_program(gpu, tmp_path) == ORDINARY_RESULTS
            await kill(pool, *await pids_of(pool))
            return await pool.deployed("pipeline")(np.ones(2, np.float32))

    assert trio.run(main).tolist() == [4, 6]


async def test_an_ordinary_program_runs_on_a_service(device, tmp_path):
    async with ba.Service(device) as gpu:
        assert await ordinary_program(gpu, tmp_path) == ORDINARY_RESULTS


async def test_setup_brings_a_pytorch_model(device):
    import torch

    from examples import torch_module

    if device == "cuda":
        import_cupy()
    rows = np.random.default_rng(0).standard_normal((5, 8, torch_module.FEATURES), np.float32)
    async with ba.Pool(device, setup=f"{worker_setup.__name__}:with_torch") as pool:
        results = await asyncio.gather(*map(pool.deployed("classify"), rows))
    torch.manual_seed(0)
    expected = torch_module.classifier()(torch.from_numpy(rows)).softmax(-1).detach()
    np.testing.assert_allclose(results, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"devices": "gpu"}, "device must be"),
        ({"devices": []}, "device must be"),
        ({"devices": ["cpu", 0]}, "device must be"),
        ({"workers_per_device": 0}, "must be 1 to"),
        ({"workers_per_device": True}, "must be 1 to"),
        ({"workers_per_device": 10_000}, "must be 1 to"),
        ({"setup": "module"}, "module:function"),
        ({"setup": "__main__:setup"}, "a worker can import"),
        ({"setup": worker_setup.setup}, "module:function"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ba.InvalidRequestError, match=message):
        ba.Pool(**arguments)


@pytest.mark.parametrize("fields", [{"retries": -1}, {"hang_timeout": 0}, {"retry": 1}])
def test_bad_settings_are_refused(fields):
    with pytest.raises(pydantic.ValidationError):
        ba.Pool(pool_settings=fields)


@pytest.mark.parametrize(
    ("name", "seconds", "error", "message"),
    [
        ("raising", 600, ba.InvalidRequestError, "raised KeyError.*no such weights"),
        ("exiting", 600, ba.WorkerLostError, "did not start.*status 7"),
        ("setup", 0.01, ba.BaracudaError, "did not start within 0.01 s"),
    ],
)
async def test_a_failed_start_raises_and_leaves_no_process(device, name, seconds, error, message):
    before, limits = children(), ba.PoolSettings(start_timeout=seconds)
    with pytest.raises(error, match=message):
        await ba.Pool(device, setup=f"{worker_setup.__name__}:{name}", pool_settings=limits).start()
    assert children() <= before


async def test_a_cancelled_start_leaves_no_process(device):
    before = children()
    starting = asyncio.create_task(ba.Pool(device).start())
    await until(lambda: children() - before)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert children() <= before
