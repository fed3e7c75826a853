"""Starting, closing and exiting, on every event loop."""

import asyncio
import contextlib
import gc
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import anyio.to_thread
import pydantic
import pytest

import baracuda_actor as ba
from baracuda_actor import backend
from baracuda_actor.staging import Slots
from baracuda_protocol import Add, Full
from tests.latch import Latches
from tests.runtime.support import memory_falls_to, memory_used, run_python

LOOPS = {
    "asyncio": ("asyncio", {}),
    "uvloop": ("asyncio", {"use_uvloop": True}),
    "trio": ("trio", {}),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_it_serves_on_every_event_loop(device, loop, completion):
    async def client(gpu, number, results):
        x = await gpu.upload([float(number)] * 100_000)
        results[number] = await (await gpu.blas.ask(Add(x, 1.0)))[-1].item()

    async def main():
        results = {}
        async with ba.Service(device, ba.Settings(mailbox_size=2, completion=completion)) as gpu:
            latches = await Latches.of(gpu)
            async with anyio.create_task_group() as tasks:
                for number in range(20):
                    tasks.start_soon(client, gpu, number, results)
            await gpu.fft.ask(Full((1,), 0.0))
            with latches.holding(gpu.fft), pytest.raises(ba.DeadlineError):
                await gpu.fft.ask(Full((1,), 0.0), timeout=0.01)
        return results

    name, options = LOOPS[loop]
    assert anyio.run(main, backend=name, backend_options=options) == {n: n + 1 for n in range(20)}


async def test_it_starts_and_closes_from_different_tasks(device):
    gpu = ba.Service(device)
    with pytest.raises(ba.ServiceClosedError, match="not started"):
        gpu.ones(1)
    await asyncio.gather(gpu.start(), gpu.start())
    x = gpu.ones(1) + 1
    await asyncio.gather(gpu.aclose(), gpu.aclose())
    assert x.done() and await x is x and memory_used(gpu) == 0
    for late in (x.numpy, gpu.start, gpu.synchronize, lambda: x + 1, lambda: gpu.upload([1])):
        with pytest.raises(ba.ServiceClosedError):
            await late()


async def test_closing_fails_what_is_still_held_after_its_time_limit(serve):
    gpu, latches = await serve(close_timeout=0.05, mailbox_size=2)
    await gpu.blas.ask(Full((1,), 0.0))
    latch = latches.hold(gpu.blas)
    waiting = [latch.result, gpu.synchronize(), *(gpu.blas.ask(Full((1,), 0.0)) for _ in range(2))]
    outcomes = asyncio.gather(*waiting, return_exceptions=True)
    await latch.entered()
    await gpu.aclose()
    assert [type(outcome) for outcome in await outcomes] == [ba.ServiceClosedError] * 4


async def test_another_thread_or_loop_gets_a_clear_error(serve):
    gpu, latches = await serve()

    async def wait(tensor):
        await tensor

    with pytest.raises(ba.InvalidRequestError, match="loop and thread"):
        await anyio.to_thread.run_sync(gpu.ones, 1)
    with latches.holding(gpu.blas) as latch, pytest.raises(ba.InvalidRequestError, match="loop"):
        await anyio.to_thread.run_sync(asyncio.run, wait(latch.result))


def census():
    ours = [thread for thread in threading.enumerate() if thread.name.startswith("baracuda")]
    return len(ours), len(os.listdir("/proc/self/fd"))  # noqa: PTH208


async def census_falls_to(before):
    with anyio.fail_after(30):
        while any(now > then for now, then in zip(census(), before, strict=True)):
            await anyio.sleep(0.01)


@pytest.fixture
async def baseline(device):
    async with ba.Service(device) as gpu:
        await (gpu.ones(100) + 1)
    gc.collect()
    return census()


async def test_a_hundred_services_leave_nothing_behind(device, baseline):
    services, pending = [], []
    for cycle in range(100):
        completion = "event" if cycle % 4 < 2 else "callback"
        settings = ba.Settings(completion=completion, staging_size=2**20, mailbox_size=64)
        with contextlib.suppress(KeyError):
            async with ba.Service(device, settings) as gpu:
                services.append(gpu)
                pending.append(gpu.ones(100) + 1)
                if cycle % 2:
                    raise KeyError
    assert all(tensor.done() for tensor in pending)
    assert not any(map(memory_used, services))
    await census_falls_to(baseline)


async def test_a_cancelled_start_leaves_nothing_behind(device, baseline):
    gpu = ba.Service(device)
    starting = asyncio.create_task(gpu.start())
    for _ in range(5):
        await asyncio.sleep(0)
    starting.cancel()
    await asyncio.gather(starting, return_exceptions=True)
    await gpu.aclose()
    for thread in threading.enumerate():
        if thread.name == "lifecycle-baracuda":
            await anyio.to_thread.run_sync(thread.join, 30)
    assert gpu.health().state == "closed"
    await census_falls_to(baseline)


async def test_a_start_that_fails_halfway_leaves_nothing_behind(device, baseline, monkeypatch):
    monkeypatch.setattr(Slots, "__init__", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await ba.Service(device).start()
    await census_falls_to(baseline)


async def test_a_cancelled_close_frees_everything_once_the_work_ends(baseline, serve):
    gpu, latches = await serve()
    kept, latch = await gpu.zeros(1000), latches.hold(gpu.blas)
    await latch.entered()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(gpu.aclose(), 0.01)
    with pytest.raises(ba.ServiceClosedError):
        await latch.result
    latch.open()
    await memory_falls_to(gpu, 0)
    await census_falls_to(baseline)
    assert kept.done()


def test_ctrl_c_settles_what_is_pending(device):
    done = run_python(
        """
        import asyncio, signal, sys
        import baracuda_actor as ba
        from tests.latch import Latches

        async def main():
            async with ba.Service(sys.argv[1]) as gpu:
                pending.append((await Latches.of(gpu)).hold(gpu.blas, seconds=0.3).result)
                pending.append(pending[0] + 1)
                signal.raise_signal(signal.SIGINT)
                await pending[-1]

        pending = []
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print([tensor.done() for tensor in pending])
        """,
        device,
    )
    assert (done.stdout, done.stderr) == ("[True, True]\n", "")


def test_any_thread_can_call_through_a_portal(device):
    async def double(gpu, values, *, times):
        return (await (await gpu.upload(values) * times).numpy()).tolist()

    with ba.blocking(device) as portal, ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda n: portal.call(double, [n], times=2), range(100))
        assert list(results) == [[2 * n] for n in range(100)]
        tensor = portal.call(lambda gpu: gpu.ones(3))
        with pytest.raises(ba.InvalidRequestError, match=r"ba\.blocking"):
            tensor + 1
        with pytest.raises(ba.InvalidRequestError, match="broadcast"):
            portal.call(lambda gpu: tensor + gpu.ones(2))
    with pytest.raises(ba.ServiceClosedError):
        portal.call(double, [1], times=2)


async def test_several_services_share_a_process(serve):
    (first, latches), (second, _) = await serve(), await serve(memory_limit=2**20)
    await (second.ones(1) + 1.0)
    with latches.holding(first.elementwise):
        assert await (second.ones(1) + 1.0).item() == 2
    await second.aclose()
    assert await first.ones(2**20)[-1].item() == 1


def test_a_process_exits_cleanly_without_closing(device):
    done = run_python(
        """
        import asyncio, sys
        import baracuda_actor as ba

        async def main():
            gpu = await ba.Service(sys.argv[1]).start()
            x = gpu.ones(1000)
            for _ in range(5000):
                x = x + 1

        asyncio.run(main())
        """,
        device,
    )
    assert not done.stderr


def test_a_child_of_a_fork_can_start_a_service_but_not_inherit_one(device):
    run_python(
        """
        import asyncio, os, sys
        import baracuda_actor as ba

        def in_child(function):
            if not os.fork():
                os._exit(0 if function() else 1)
            assert os.wait()[1] == 0

        async def fresh():
            async with ba.Service(sys.argv[1]) as gpu:
                return await gpu.ones(()).item() == 1

        def inherited(gpu):
            try:
                gpu.ones(1)
            except ba.ServiceClosedError as error:
                return "fork" in str(error)

        async def main():
            async with ba.Service(sys.argv[1]) as gpu:
                in_child(lambda: inherited(gpu))
                assert await gpu.ones(()).item() == 1

        in_child(lambda: asyncio.run(fresh()))
        asyncio.run(main())
        """,
        device,
    )


async def test_auto_takes_the_cpu_without_a_gpu_and_says_so_once(monkeypatch, caplog):
    monkeypatch.setattr(backend, "count_gpus", lambda: 0)
    backend._announce_cpu.cache_clear()
    for _ in range(2):
        async with ba.Service() as gpu:
            assert gpu.device == "cpu"
    assert caplog.text.count("No GPU") == 1
    with pytest.raises(ba.InvalidRequestError, match="0 GPUs"):
        await ba.Service("cuda").start()


def test_a_gpu_without_the_cuda_packages_names_the_extra():
    done = run_python(
        """
        import asyncio, sys
        import baracuda_actor as ba
        ba.backend.count_gpus = lambda: 1
        sys.modules["cuda.bindings"] = None
        try:
            asyncio.run(ba.Service().start())
        except ba.BaracudaError as error:
            print(error)
        """
    )
    assert "cu13" in done.stdout


def test_bad_devices_and_settings_are_refused():
    with pytest.raises(ba.InvalidRequestError, match="'gpu'"):
        ba.Service("gpu")
    with pytest.raises(pydantic.ValidationError, match="mailbox_size"):
        ba.Settings(mailbox_size=0)


async def test_closing_lets_a_download_that_is_under_way_finish(serve):
    gpu, latches = await serve()
    await gpu.blas.ask(Full((2**20,), 0.0))
    latches.hold(gpu.blas, seconds=0.05)
    download = asyncio.create_task(gpu.blas.submit(Full((2**20,), 3.0)).numpy())
    await asyncio.sleep(0)
    await gpu.aclose()
    assert (await download == 3).all()


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_a_service_whose_loop_has_ended_says_so_and_can_be_closed(device, loop):
    gpu = anyio.run(ba.Service(device).start, backend=loop)
    assert not gpu.health() and "loop" in gpu.health().problems[0]
    with pytest.raises(ba.InvalidRequestError, match="loop and thread"):
        anyio.run(gpu.upload, [1], backend=loop)
    anyio.run(gpu.aclose, backend=loop)
    assert gpu.health() == ba.Health("closed")


def test_a_portal_survives_a_call_that_exits_but_not_a_fork(device, monkeypatch):
    with ba.blocking(device) as portal:
        with pytest.raises(SystemExit):
            portal.call(lambda gpu: sys.exit())
        assert portal.call(lambda gpu: gpu.ones(()).item()) == 1
        with monkeypatch.context() as forked, pytest.raises(ba.ServiceClosedError, match="process"):
            forked.setattr(os, "getpid", lambda: -1)
            portal.call(lambda gpu: gpu.ones(()))
