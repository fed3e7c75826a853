"""Cancellation and deadlines withdraw what has not started, and only stop waiting for the rest."""

import asyncio
import gc
import random
import time

import anyio
import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_actor.deadline import Deadline
from baracuda_protocol import Add, Full, Mul
from baracuda_protocol.in_place import AddInPlace
from tests.latch import Latches
from tests.runtime.support import fill_stream, memory_falls_to, memory_used


@pytest.fixture
async def warm(serve):
    gpu, latches = await serve()
    x = await gpu.blas.ask(AddInPlace(gpu.ones(1), 0.0))
    await gpu.warmup(lambda: [x + 1.0, gpu.full((1,), 0.0)])
    return gpu, latches, x


@pytest.mark.parametrize("how", ["timeout", "deadline", "anyio", "asyncio"])
async def test_giving_up_withdraws_a_request_that_has_not_started(warm, how):
    gpu, latches, x = warm
    with latches.holding(gpu.blas), pytest.raises(TimeoutError):
        fill_stream(gpu.blas)
        limits = {"deadline": gpu.deadline, "anyio": anyio.fail_after}
        async with asyncio.timeout(0.01 if how == "asyncio" else None):
            with limits.get(how, gpu.deadline)(0.01 if how in limits else None):
                await gpu.blas.ask(AddInPlace(x, 1.0), timeout=0.01 if how == "timeout" else None)
    assert await x.item() == 1


async def test_a_request_that_has_started_keeps_its_memory_until_it_ends(warm):
    gpu, latches, _ = warm
    before = 4  # The fixture's one float.
    await memory_falls_to(gpu, before)
    latch = latches.hold(gpu.blas)
    await latch.entered()
    with pytest.raises(ba.DeadlineError, match=r"0\.01 s"), gpu.deadline(0.01):
        await latch.result
    assert memory_used(gpu) > before and not latch.result.done()
    latch.open()
    await latch.result
    del latch
    await memory_falls_to(gpu, before)


async def test_cancelling_an_await_only_stops_waiting(warm):
    gpu, latches, x = warm
    with latches.holding(gpu.blas):
        fill_stream(gpu.blas)
        y = gpu.blas.submit(Add(x, 2.0))
        waits = [asyncio.wait_for(y, 0.01) for _ in range(3)]
        errors = await asyncio.gather(*waits, return_exceptions=True)
        assert [type(error) for error in errors] == [TimeoutError] * 3
    assert await y.item() == 3


async def test_a_result_expires_on_time_with_its_consumers_while_its_actor_is_held(warm):
    gpu, latches, x = warm
    target = await gpu.solver.ask(AddInPlace(gpu.zeros(1), gpu.zeros(1)))
    assert await (await gpu.fft.ask(Add(x, 1.0))).item() == 2
    with latches.holding(gpu.blas) as latch:
        fill_stream(gpu.blas)
        with gpu.deadline(0.02):
            late = gpu.blas.submit(Add(x, 1.0))
        consumer = gpu.fft.submit(Add(late, 1.0))
        gpu.solver.submit(AddInPlace(target, late))
        for tensor in (late, consumer):
            with pytest.raises(ba.DeadlineError):
                await tensor
            assert not latch.result.done()
        quick = await gpu.fft.ask(Add(x, 1.0))
        assert not latch.result.done()
        assert await quick.item() == 2
    with pytest.raises(ba.DeadlineError):
        await target
    assert await target.item() == 0


async def test_a_consumer_of_a_cancelled_write_raises_and_never_runs(warm):
    gpu, latches, x = warm
    target = await gpu.zeros(1)
    with latches.holding(gpu.blas):
        fill_stream(gpu.blas)
        asking = asyncio.create_task(gpu.blas.ask(AddInPlace(x, 1.0)))
        await asyncio.sleep(0)
        gpu.fft.submit(AddInPlace(target, x))
        asking.cancel()
        await asyncio.gather(asking, return_exceptions=True)
    with pytest.raises(ba.DeadlineError, match="withdrawn"):
        await target
    assert (await target.item(), await x.item()) == (0, 1)


async def test_a_late_request_never_starts_even_if_the_loop_is_blocked(warm):
    gpu, latches, x = warm
    latch = latches.hold(gpu.blas)
    fill_stream(gpu.blas)
    with gpu.deadline(0.01):
        gpu.blas.submit(AddInPlace(x, 1.0))
    end = latches.hold(gpu.blas, seconds=0)
    time.sleep(0.02)
    latch.open()
    while not end.is_entered:
        time.sleep(0.001)
    with pytest.raises(ba.DeadlineError):
        await x
    assert await x.item() == 1


async def test_a_deadline_covers_waiting_for_room_and_for_transfers(serve):
    gpu, latches = await serve(mailbox_size=2)
    await gpu.blas.ask(Full((1,), 0.0))
    with latches.holding(gpu.blas):
        held = gpu.blas.submit(Full((1,), 0.0))
        for wait in (
            lambda: gpu.blas.send(Full((1,), 1.0)),
            gpu.wait_for_room,
            held.numpy,
            gpu.synchronize,
        ):
            with pytest.raises(ba.DeadlineError), gpu.deadline(0.01):
                await wait()
    await gpu.synchronize()
    # Before the download, which follows `held` onto its actor if there is room by then.
    assert gpu.statistics().actors["blas"].completed == 4
    assert await held.item() == 0


async def test_the_earliest_deadline_holds_and_each_task_has_its_own(warm):
    gpu, _, x = warm
    released = asyncio.Event()

    async def outlives_the_block():
        await released.wait()
        return await (x + 1.0).item()

    with gpu.deadline(0), gpu.deadline(100):
        task = asyncio.create_task(outlives_the_block())
        with pytest.raises(ba.DeadlineError):
            await (x + 1.0)
    released.set()
    with gpu.deadline(np.float32(100)):
        assert await task == await (x + 1.0).item() == 2


@pytest.mark.parametrize("seconds", [float("nan"), "1"])
async def test_a_limit_that_is_no_time_is_refused(gpu, seconds):
    with pytest.raises(ba.InvalidRequestError, match="seconds"):
        await gpu.ask(Full((1,), 0.0), timeout=seconds)


def test_a_deadline_expires_on_trio(device):
    async def main():
        async with ba.Service(device) as gpu:
            with (await Latches.of(gpu)).holding(gpu.blas) as latch:
                fill_stream(gpu.blas)
                with gpu.deadline(0.01):
                    late = gpu.blas.submit(ba.ops.clone.message(latch.result))
                with pytest.raises(ba.DeadlineError):
                    await late

    anyio.run(main, backend="trio")


async def test_cancelling_half_of_a_thousand_leaves_the_rest_right(gpu):
    x, chance = await gpu.upload(np.arange(100.0)), random.Random(0)
    actors = (gpu.blas, gpu.solver, gpu.fft, gpu.elementwise, gpu.attention)

    async def request(number):
        return await (await actors[number % 5].ask(Mul(x, float(number))))[99].item()

    async def wave(victims):
        tasks = [asyncio.create_task(request(number)) for number in range(1000)]
        for number in victims:
            asyncio.get_running_loop().call_later(chance.uniform(0, 0.05), tasks[number].cancel)
        await asyncio.wait(tasks)
        for number, task in enumerate(tasks):
            assert number in victims if task.cancelled() else task.result() == 99 * number

    await wave(victims=range(0, 1000, 2))
    await asyncio.sleep(0.06)  # The timers hold their tasks.
    await wave(victims=())
    gc.collect()  # A cancelled task and its traceback form a cycle, which holds its tensors.
    await memory_falls_to(gpu, 800)


async def test_anyio_sees_a_task_that_awaits_a_tensor_as_blocked(warm):
    gpu, latches, _ = warm
    with latches.holding(gpu.blas) as latch:
        waits = asyncio.gather(
            asyncio.ensure_future(latch.result), asyncio.ensure_future(latch.result)
        )
        await anyio.wait_all_tasks_blocked()
    assert await waits == [latch.result] * 2


async def test_a_withdrawn_write_does_not_hide_the_failure_of_the_one_before(warm):
    gpu, latches, x = warm
    bad = ba.ops.embedding(await gpu.upload(7), gpu.ones(1, 1))
    await gpu.synchronize()
    with latches.holding(gpu.blas):
        gpu.blas.submit(Add(x, 1.0))
        fill_stream(gpu.blas)
        gpu.blas.submit(AddInPlace(x, bad))
        with pytest.raises(ba.DeadlineError):
            await gpu.blas.ask(AddInPlace(x, 1.0), timeout=0.01)
    with pytest.raises(IndexError):
        await x
    assert await x.item() == 1


async def test_missed_deadlines_are_counted_and_not_logged(warm, caplog):
    gpu, _, x = warm
    with gpu.deadline(0):
        unawaited = [x + 1.0 for _ in range(5)]
    await gpu.synchronize()
    del unawaited
    gc.collect()
    assert gpu.statistics().errors == {"DeadlineError": 5} and not caplog.records


async def test_a_task_keeps_its_own_limit_when_an_inherited_one_ends(warm):
    gpu, latches, _ = warm
    released = asyncio.Event()

    async def child():
        with gpu.deadline(0.2):
            await released.wait()
            await latch.result

    with latches.holding(gpu.blas) as latch:
        with gpu.deadline(0.1):
            task = asyncio.create_task(child())
            await asyncio.sleep(0)
        released.set()
        with pytest.raises(ba.DeadlineError):
            await task


async def test_a_distant_deadline_is_forgotten_once_its_requests_are_done(warm):
    gpu, _, x = warm
    for _ in range(100):
        with gpu.deadline(600):
            y = x + 1.0
        await y
    await anyio.sleep(1.2)
    gc.collect()
    assert not [one for one in gc.get_objects() if type(one) is Deadline and one.remaining() > 500]


async def test_a_withdrawn_swap_hides_no_earlier_failure_of_either_tensor(serve):
    gpu, _ = await serve()
    x, y, table, bad = gpu.ones(2), gpu.zeros(2), gpu.ones(2, 2), await gpu.upload(5)
    y += ops.embedding(bad, table)
    await gpu.synchronize()
    with gpu.deadline(0):
        ops.swap(x, y)
    with pytest.raises(ba.DeadlineError):
        await x
    with pytest.raises(ba.IndexOutOfRangeError):
        await y
    assert (await (x - y).numpy()).tolist() == [1, 1]
