"""What the lanes do only on a GPU, checked on the mock driver."""

import asyncio
import ctypes
import threading
import time
from collections import defaultdict

import anyio
import numpy as np
import pytest

import baracuda_actor as ba
from tests.sanitizers import build
from tests.sanitizers.mock_backend import (
    Accumulate,
    Checked,
    Driver,
    Held,
    MockBackend,
    Returning,
    Sum,
)
from tests.sanitizers.stress import LARGE, backlog, check, drop_while_read
from tests.waiting import until

TIME_LIMIT = 20


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return Driver(build.mock_driver(tmp_path_factory.mktemp("driver")))


@pytest.fixture
def backend(driver):
    return MockBackend(driver)


@pytest.fixture(params=["callback", "event"])
def completion(request):
    return request.param


@pytest.fixture
async def gpu(backend, completion):
    async with backend.service(completion=completion) as service:
        yield service


async def test_a_quick_request_does_not_share_a_later_ones_wait(gpu, backend):
    one = await gpu.upload(np.array([1]))
    await gpu.fft.ask(Sum(one, one))  # Preparing a program would mark the lane anyway.
    for _ in range(20):  # The lane must find both requests queued, which it need not every time.
        with backend.gate() as gate, anyio.fail_after(TIME_LIMIT):
            slow = gpu.blas.submit(Held(one, gate.address))
            await gate.entered()
            first, second = Sum(one, one), Sum(slow, one, 1)
            quick, late = gpu.fft.submit(first), gpu.fft.submit(second)
            await quick
            assert not late.done()
        await check(quick, [2])
        await check(late, [3])


async def test_a_write_whose_input_proves_good_does_not_wait_for_the_loop(gpu, backend):
    one, total = await gpu.upload(np.array([1])), await gpu.upload(np.array([0]))
    with backend.gate() as gate:
        gpu.blas.submit(Accumulate(total, gpu.fft.submit(Checked(one, 0))))
        after = gpu.blas.submit(Held(total, gate.address))
        end = time.monotonic() + TIME_LIMIT
        while not gate["entered"]:  # This keeps the loop from settling anything.
            assert time.monotonic() < end
            time.sleep(0.001)
    await check(after, [1])


@pytest.mark.parametrize("limited_by", ["the setting", "the device"])
async def test_memory_that_is_still_being_read_is_waited_for(driver, completion, limited_by):
    room, by_device = LARGE + 2**16, limited_by == "the device"
    backend = MockBackend(driver, room) if by_device else MockBackend(driver)
    limit = None if by_device else room
    async with backend.service(completion=completion, memory_limit=limit) as gpu:
        one = await gpu.upload(np.array([1]))

        async def chatter():
            for number in range(100):
                await check(await gpu.attention.ask(Sum(one, one, number)), [2 + number])

        with backend.gate() as gate, anyio.fail_after(TIME_LIMIT):
            readers = await drop_while_read(gpu, gate)
            needy = gpu.fft.submit(Sum(one, one, scratch=LARGE))
            await asyncio.gather(chatter(), chatter(), chatter())
            assert not needy.done()
        await asyncio.gather(check(needy, [2]), chatter(), *(check(r, [5]) for r in readers))


async def test_scratch_space_that_is_still_in_use_is_waited_for(driver, completion):
    backend = MockBackend(driver, LARGE + 2**16)
    async with backend.service(completion=completion) as gpu:
        one = await gpu.upload(np.array([1]))
        with backend.gate() as gate:
            held = gpu.blas.submit(Held(one, gate.address, scratch=LARGE))
            await until(lambda: gate["entered"] and gpu.statistics().memory_used < LARGE)
            needy = gpu.fft.submit(Sum(one, one, scratch=LARGE))
            await until(lambda: backend.state["refusals"])
            await anyio.sleep(0.1)  # Long enough for a lane that only retries to give up.
        await check(needy, [2])
        await check(held, [1])


async def test_staging_is_not_reused_or_read_before_the_device_has_copied_it(gpu, backend, driver):
    host, lanes = np.arange(LARGE), gpu._running().lanes.topology

    async def held(lane, copying):
        with backend.gate() as gate:
            driver.call("hold", backend.stream(lane), gate.address)
            task = asyncio.create_task(copying)
            await asyncio.wait([task], timeout=0.05)
            assert not task.done()
        return await task

    tensor = await held(lanes.upload, gpu.upload(host))
    np.testing.assert_array_equal(await held(lanes.download, tensor.numpy()), host)


async def test_a_fault_settles_everything(gpu, backend):
    with backend.gate() as gate:
        chain = await backlog(gpu, gate, 1500)
        waits = (*chain, chain[0].numpy(), gpu.synchronize())
        waiting = asyncio.gather(*waits, return_exceptions=True)
        await anyio.sleep(0.01)
        backend.state.fault()
    with anyio.fail_after(TIME_LIMIT):
        assert {type(outcome) for outcome in await waiting} == {ba.DeviceFaultError}
    assert gpu.health().state == "faulted"
    with pytest.raises(ba.DeviceFaultError, match="error 700"):
        await gpu.upload(np.array([1]))


async def test_an_idle_service_notices_another_users_fault(gpu, backend):
    assert gpu.health().ok
    backend.state.fault()
    await until(lambda: gpu.health().state == "faulted", seconds=5)  # It asks every second.
    assert "error 700" in gpu.health().problems[0]


async def test_a_failed_call_restarts_its_actor_alone(gpu, backend):
    one = await gpu.upload(np.array([1]))
    await gpu.blas.ask(Sum(one, one))
    await gpu.fft.ask(Sum(one, one))
    (_, blas, _), _ = backend.prepared
    backend.prepared.clear()
    with pytest.raises(ba.BaracudaError, match="return gave status 13"):
        await gpu.blas.ask(Returning(one, 13))
    for actor in (gpu.blas, gpu.fft, gpu.blas):
        await check(await actor.ask(Sum(one, one)), [2])
    assert backend.prepared == [("returning", blas, 1), ("sum", blas, 2)]
    actors = gpu.statistics().actors
    assert (actors["blas"].restarts, actors["fft"].restarts) == (1, 0)
    assert gpu.health().ok


async def test_nvtx_ranges_come_in_pairs_named_for_the_op(driver):
    calls = defaultdict(list)

    def note(label=None):
        calls[threading.get_ident()].append(label)
        return 0

    push = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(note)
    pop = ctypes.CFUNCTYPE(ctypes.c_int)(note)
    nvtx = tuple(ctypes.cast(function, ctypes.c_void_p).value for function in (push, pop))
    async with MockBackend(driver, nvtx=nvtx).service() as gpu:
        one = await gpu.upload(np.array([1]))
        failed = gpu.blas.submit(Returning(gpu.blas.submit(Sum(one, one)), 1))
        with pytest.raises(ba.BaracudaError):
            await gpu.blas.ask(Sum(failed, one))  # It is skipped, and so has no range.
    assert sorted(calls.values()) == [[b"sum", None, b"returning", None], [b"upload", None]]
