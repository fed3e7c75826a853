"""`baracuda serve`, its clients, and `baracuda status`."""

import asyncio
import contextlib
import functools
import json
import os
import signal
import socket
import stat

import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor import cli
from tests.pool.processes import (
    ORDINARY_RESULTS,
    Gate,
    daemon,
    first_line,
    is_running,
    ordinary_program,
    script,
    socket_folder,
)
from tests.pool.worker_setup import SETUP, known_kernel
from tests.waiting import PATIENCE, until

own_kernel = ba.elementwise("a + 3 * b", "a", "b", cpu=lambda a, b: a + 3 * b)

HOLDER = """
import asyncio, sys
import baracuda_actor as ba

async def main():
    async with ba.connect(sys.argv[1]) as gpu:
        kept = await gpu.zeros(2**24)
        print("holding", flush=True)
        await asyncio.Future()

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def served(device):
    """The socket of the daemon that most tests share."""
    with socket_folder() as folder, daemon(device, folder / "socket", "--setup", SETUP):
        yield folder / "socket"


@pytest.fixture
def path():
    with socket_folder() as folder:
        yield folder / "socket"


def refusal_of(capsys, *arguments):
    assert cli.main(list(map(str, arguments))) == 1
    return capsys.readouterr().err


async def test_an_ordinary_program_runs_on_a_connection(served, tmp_path):
    async with ba.connect(served) as gpu:
        assert await ordinary_program(gpu, tmp_path) == ORDINARY_RESULTS


def test_only_its_owner_can_open_the_socket(served):
    assert stat.S_IMODE(served.stat().st_mode) == 0o600


async def test_calls_of_different_connections_share_a_batch(served, tmp_path):
    gate, calls = Gate(tmp_path), []
    async with contextlib.AsyncExitStack() as stack:
        for number in range(5):
            batched = (await stack.enter_async_context(ba.connect(served))).deployed("held batch")
            calls.append(asyncio.create_task(batched(gate.key, number)))
            with pytest.raises(ba.InvalidRequestError):  # By its answer, the other has arrived.
                await asyncio.create_task(batched())
            await gate.entered()
        gate.open()
        assert await asyncio.gather(*calls) == [100, 401, 402, 403, 404]


async def test_only_the_kernels_of_its_setup_run_and_no_python_crosses(served):
    async with ba.connect(served) as gpu:
        x = gpu.ones(1)
        for run in (own_kernel, gpu.pipeline(own_kernel)):
            with pytest.raises(ba.InvalidRequestError, match="--allow-kernels"):
                await run(x, x)
        with pytest.raises(ba.InvalidRequestError, match=r"as in `deploy\("):
            await gpu.deploy("untraced", gpu.pipeline(abs))
        with pytest.raises(ba.InvalidRequestError, match="cannot save"):
            await gpu.deploy("kernel", own_kernel, (x, x))
        with pytest.raises(ba.InvalidRequestError, match="never crosses"):
            gpu.function(abs, out=lambda x: x)
        assert await known_kernel(x, x).item() == 3


async def test_a_killed_client_s_memory_is_freed_and_others_notice_nothing(served):
    async with ba.connect(served) as gpu:
        kept = await gpu.ones(1)
        with script(HOLDER, served) as client:
            first_line(client)
            assert gpu.statistics().memory_used >= 2**26
        await until(lambda: gpu.statistics().memory_used < 2**26)
        assert await (kept + 1).item() == 2


def test_status_prints_a_table_or_json(served, capsys):
    assert cli.main(["status", str(served), "--json"]) == 0
    status = json.loads(capsys.readouterr().out)
    (worker,) = status["workers"]
    assert (worker["state"], worker["generation"]) == ("ready", 1)
    assert is_running(worker["pid"]) and "blas" in worker["queues"] and "index" in status["shared"]
    assert 0 < worker["memory_used"] < worker["memory_limit"]
    assert cli.main(["status", str(served)]) == 0
    headings, row, deployments, shared = capsys.readouterr().out.splitlines()
    assert headings.split()[-2:] == ["memory", "queues"]
    assert row.split()[:5] == ["0", worker["device"], "ready", "1", str(worker["pid"])]
    assert "MiB" in row and "held count" in deployments and "index" in shared


def test_a_live_socket_is_left_alone(served, capsys):
    assert "in use by another daemon" in refusal_of(capsys, "serve", served)
    assert cli.main(["status", str(served)]) == 0


def test_a_path_that_cannot_be_a_socket_is_refused(path, capsys):
    path.write_text("precious")
    assert "is not a socket" in refusal_of(capsys, "serve", path)
    assert path.read_text() == "precious"
    assert "cannot listen" in refusal_of(capsys, "serve", path.with_name("missing") / "socket")
    for command in ("serve", "status"):
        assert "at most 107 bytes" in refusal_of(capsys, command, path.with_name("x" * 108))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--device=gpu", "device must be"),
        ("--workers-per-device=0", "must be 1 to"),
        ("--setup=module", "module:function"),
        ("--settings={", "Settings"),
        ('--pool-settings={"retries": -1}', "retries"),
        ("--setup=no_such_module:setup", "No module named"),
    ],
)
def test_a_bad_flag_is_refused_and_leaves_no_socket(device, path, capsys, flag, message):
    assert message in refusal_of(capsys, "serve", path, "--device", device, flag)
    assert not path.exists()


def test_with_no_daemon_a_client_fails_at_once(path, capsys):
    assert f"no daemon answers at {path}" in refusal_of(capsys, "status", path)
    with pytest.raises(ba.WorkerLostError, match="`baracuda serve` starts one"):
        asyncio.run(ba.connect(path, timeout=1e6).start())
    with pytest.raises(ba.InvalidRequestError, match="timeout must be"):
        ba.connect(path, timeout=-1)


async def test_sigterm_drains_and_clients_find_the_next_daemon(device, path, tmp_path):
    gate = Gate(tmp_path)
    async with contextlib.AsyncExitStack() as stack:
        first = stack.enter_context(daemon(device, path, "--setup", SETUP))
        busy, idle = [await stack.enter_async_context(ba.connect(path)) for _ in range(2)]
        old, pid = await idle.ones(1), await idle.deployed("pid")(0)
        in_flight = asyncio.create_task(busy.deployed("held")(gate.key))
        await gate.entered()
        first.terminate()
        await until(lambda: not idle.health())
        assert not path.exists()
        waiting = asyncio.create_task(idle.deployed("pid")(0))

        stack.enter_context(daemon(device, path, "--setup", SETUP, "--allow-kernels"))
        assert await waiting != pid
        assert await busy.deployed("pid")(0) != pid
        gate.open()
        assert await in_flight == pid
        assert await asyncio.to_thread(first.communicate, timeout=PATIENCE) == ("", "")
        assert first.returncode == 0 and not is_running(pid) and path.exists()
        with pytest.raises(ba.WorkerLostError, match="the daemon has shut down"):
            await old.numpy()
        for gpu in (busy, idle):
            assert await (gpu.ones(1) + 1).item() == 2
        result = own_kernel(idle.ones(1), 1.0)
        if device == "cuda":
            assert await result.item() == 4
        else:
            with pytest.raises(ba.InvalidRequestError, match=r"cannot run CUDA.*`setup` module"):
                await result


async def test_a_daemon_with_no_worker_left_exits(device, path):
    with daemon(device, path, "--setup", SETUP, '--pool-settings={"max_restarts": 0}') as process:
        async with ba.connect(path) as gpu:
            os.kill(await gpu.deployed("pid")(0), signal.SIGKILL)
        _, errors = await asyncio.to_thread(process.communicate, timeout=PATIENCE)
    assert process.returncode == 1 and "restart limit" in errors and not path.exists()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (functools.reduce(lambda inner, _: {"a": inner}, range(80), 1.0), "nested too deeply"),
        (10**4400, "too long a number"),
        (tuple(np.arange(20_000.0)), "160,000 bytes of scalars"),
    ],
    ids=["deep", "long", "many"],
)
async def test_an_argument_that_cannot_cross_fails_only_its_call(
    served, tmp_path, argument, message
):
    gate = Gate(tmp_path)
    async with ba.connect(served) as gpu:
        other = asyncio.create_task(gpu.deployed("held")(gate.key))
        pid = await gate.entered()
        with pytest.raises(ba.InvalidRequestError, match=message):
            await gpu.deployed("pid")(argument)
        gate.open()
        assert await other == pid


async def test_at_the_default_path_a_stale_socket_is_replaced_and_a_crash_is_noticed(
    device, path, monkeypatch
):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(path.parent))
    path = path.with_name(f"baracuda-{os.getuid()}.sock")
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    with daemon(device) as process:
        async with ba.connect(timeout=0.2) as gpu:
            await gpu.deploy("same", lambda x: x, np.ones(1))
            process.send_signal(signal.SIGKILL)
            await until(lambda: not gpu.health())
            calls = [gpu.deployed("same")(np.ones(1)) for _ in range(2000)]
            errors = await asyncio.gather(*calls, return_exceptions=True)
    assert all(isinstance(error, ba.WorkerLostError) for error in errors)
    assert f"no daemon answers at {path}" in str(errors[-1])
