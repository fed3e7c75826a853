"""What a session does that a service need not: credits, limits, and a worker far away."""

import asyncio
import os
import warnings

import anyio
import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_actor.remote import link
from baracuda_protocol import (
    Add,
    Full,
    Layout,
    Operand,
    Request,
    ScaledDotProductAttention,
    message,
)
from baracuda_protocol.in_place import AddInPlace
from baracuda_protocol.limits import MAX_OPERANDS
from tests.extending import kernels
from tests.latch import Latches
from tests.pipelines.serving import on_every_loop, run_on
from tests.pipelines.support import floats, listed
from tests.pool.hosting import CLIENT_MEMORY, CREDITS, MIB
from tests.runtime.support import fill_stream, memory_falls_to, memory_used


@pytest.fixture
async def limited(limited_pool):
    async with limited_pool.session() as gpu:
        yield gpu


async def test_results_are_pending_with_no_round_trip(hosted_pools):
    hosted = hosted_pools.get()
    async with hosted.session() as gpu:
        with hosted.stopped():
            x = await floats(gpu, [[2, 0], [0, 3]])
            x += 1
            values, vectors = ops.eigh(x - 1)
            y = gpu.pipeline(lambda v, n: v[::-1] * n)(values, 2.0)
            assert (y.shape, y.dtype, vectors.T.strides) == ((2,), np.float32, (1, 2))
            with pytest.raises(ba.InvalidRequestError, match="broadcast"):
                y + gpu.ones(3)
            for wait in (lambda: y, y.numpy, gpu.synchronize, lambda: gpu.upload(np.ones(MIB))):
                with pytest.raises(ba.DeadlineError), gpu.deadline(0.01):
                    await wait()
            assert not y.done() and "pending" in repr(y)
        assert await listed(y) == [6, 4]


@on_every_loop
def test_without_credit_submit_raises_and_the_others_wait_in_order(limited_pool, loop):
    order, results = [], {}

    async def sender(gpu, number, task_status):
        task_status.started()
        if number % 3:
            results[number] = await gpu.send(Full((), number))
        else:
            await gpu.wait_for_room(CREDITS // 2)
            results[number] = gpu.full((), number)
        order.append(number)

    async def main():
        async with limited_pool.session() as gpu, anyio.create_task_group() as group:
            with limited_pool.stopped():
                *_, x = [gpu.ones(2) for _ in range(CREDITS)]
                with pytest.raises(ba.MailboxFullError, match=f"{CREDITS} .*wait_for_room"):
                    x + 1
                assert (await gpu.send(ops.transpose.message(x[None], 0, 1))).shape == (2, 1)
                with pytest.raises(ba.DeadlineError), gpu.deadline(0.01):
                    await gpu.wait_for_room(1)
                for number in range(150):
                    await group.start(sender, gpu, number)
                assert not order
            await x
            await gpu.send(Full((), 0))  # There is room now, but others asked for it first.
            assert order == [*range(150)]
            assert [await results[number].item() for number in order] == order

    run_on(loop, main)


async def test_more_awaiters_than_there_may_be_questions(session):
    x = session.zeros(())
    results = await asyncio.gather(*(x.item() for _ in range(2500)))
    assert results == [0] * 2500


async def test_a_mailbox_that_another_client_has_filled_is_waited_for(hosted_pools):
    hosted = hosted_pools.get(ba.Settings(mailbox_size=1))
    async with hosted.session() as gpu, hosted.session() as other:
        x, latches = await floats(gpu, [[1, 2], [3, 4]]), await Latches.of(other)
        warm = await floats(gpu, [[1, 2], [3, 4]])
        await gpu.blas.ask(AddInPlace(warm, warm.T))
        await gpu.wait_for_room()
        with latches.holding(other.blas) as latch:
            await latch.entered()
            gpu.blas.submit(AddInPlace(x, x.T))
            with pytest.raises(ba.DeadlineError), gpu.deadline(0.02):
                await x
        assert await listed(x) == [[2, 5], [5, 8]]


async def test_a_client_holds_no_more_than_its_share(limited, limited_pool):
    kept = await limited.zeros(CLIENT_MEMORY - MIB, dtype="uint8")
    step = limited.pipeline(lambda x: ops.broadcast_to(x, (2 * MIB,)))
    for large in (limited.zeros(MIB) + 1, step(kept[:1])):
        with pytest.raises(ba.OutOfMemoryError, match=f"may hold {CLIENT_MEMORY:,}"):
            await large
    with pytest.raises(ba.OutOfMemoryError, match="4,194,304 bytes"):
        await limited.upload(np.ones(MIB, np.float32))
    async with limited_pool.session() as other:
        assert await other.ones(MIB)[-1].item() == 1
    kept[-1] = 7
    assert (await kept.numpy())[-1] == 7
    del kept
    assert await limited.ones(MIB)[-1].item() == 1


async def test_a_long_chain_holds_little(limited):
    x = limited.zeros(MIB)
    for _ in range(10 * CLIENT_MEMORY // x.layout.nbytes):
        await limited.wait_for_room()
        x = x + 1
    assert await x[-1].item() == 160


@pytest.mark.parametrize("how", ["dropping", "closing"])
async def test_the_workers_memory_is_freed(session, hosted_pools, how):
    async with hosted_pools.get().session() as gpu:
        held = [gpu.ones(MIB), await gpu.upload(np.ones(MIB, np.float32))]
        held.append(gpu.pipeline(gpu.ones(MIB).__add__))
        await held[2](held[0])
        assert memory_used(session) >= 8 * MIB
        held.clear() if how == "dropping" else await gpu.aclose()
        await memory_falls_to(session, MIB)


async def test_more_ops_than_a_worker_keeps_are_made_with_no_await(session, monkeypatch):
    monkeypatch.setattr(link, "KEPT_OPS", 4)
    monkeypatch.setattr(link, "MAX_ROUTINES", 8)
    results = [session.ones(size) for size in range(50)]
    assert await listed(*results) == [[1] * size for size in range(50)]
    steps = [session.pipeline(ops.neg) for _ in range(9)]
    with pytest.raises(ba.InvalidRequestError, match="drop some of its pipelines"):
        [step(results[1]) for step in steps]
    assert await listed(steps[0](results[1])) == [-1]


async def test_a_pipeline_with_too_many_arguments_fails_alone(session):
    x = session.ones(1)
    with pytest.raises(ba.InvalidRequestError, match=f"over {MAX_OPERANDS} arguments"):
        session.pipeline(lambda *xs: xs[0])(*[x] * (MAX_OPERANDS + 1))
    assert await x.item() == 1


async def test_a_quick_request_is_not_held_by_a_slow_one(session):
    latches, eye = await Latches.of(session), session.eye(2)
    attend = ScaledDotProductAttention(eye, eye, eye, return_lse=True)
    await session.ask(attend)
    await (await session.fft.ask(Add(eye, 1.0))).numpy()
    with latches.holding(session.blas) as latch:
        waiting = asyncio.ensure_future(latch.result.numpy())
        assert all(one.done() for one in await session.ask(attend))
        quick = session.fft.submit(Add(eye, 1.0))
        assert await listed(quick) == [[2, 1], [1, 2]] and quick.done()
    assert await waiting == 0


@pytest.mark.parametrize("is_overtaken", [False, True])
async def test_cancelling_ask_withdraws_its_own_request(session, is_overtaken):
    latches, x = await Latches.of(session), await session.blas.ask(AddInPlace(session.ones(1), 0.0))
    with latches.holding(session.blas):
        fill_stream(session.blas)
        asking = asyncio.create_task(session.blas.ask(AddInPlace(x, 1.0)))
        await asyncio.sleep(0)
        if is_overtaken:
            session.blas.submit(AddInPlace(x, 10.0))
        asking.cancel()
        await asyncio.wait([asking])
        session.statistics()  # The worker has now heard.
    await session.synchronize()
    if is_overtaken:  # That write needed the withdrawn one.
        with pytest.raises(ba.DeadlineError, match="withdrawn"):
            await x
    assert await x.item() == 1


async def test_statistics_come_after_a_flood_that_is_not_yet_sent(session):
    block = np.ones(2**15, np.float32)
    held = [await session.upload(block) for _ in range(40)]
    actors = session.statistics().actors
    assert sum(one.depth + one.completed for one in actors.values()) == len(held)


async def test_the_ops_of_the_setup_module_run_alone_and_in_pipelines(session):
    def function(x, t):
        return kernels.scaled_tile(kernels.lerp(x, kernels.scale(x, 3.0, 2), t), 2, 10.0)

    x = await floats(session, [1, 2])
    assert await listed(function(x, 0.5), session.pipeline(function)(x, 0.5)) == [[20, 40] * 2] * 2


async def test_a_kernel_that_only_the_client_knows_goes_as_source(session, device):
    cube = ba.elementwise("x * x * x", "x", cpu=lambda x: x**3)
    scale = kernels.scale_op(kernels.SCALE.replace("by * x", "-by * x"))
    x = await floats(session, [1, 2])
    for function, expected in (cube, [1, 8]), (lambda x: scale(x, 2.0, 2), [-2, -4]):
        for result in function(x), session.pipeline(function)(x):
            if device == "cpu":  # Its `cpu` function is Python, which never crosses.
                with pytest.raises(ba.InvalidRequestError, match="cpu="):
                    await result
            else:
                assert await listed(result) == expected


@message
class Unknown(Request):
    input: Operand

    def infer(self):
        return [Layout.dense(self.input.shape, self.input.dtype)]


async def test_what_is_python_alone_is_refused_with_the_remedy(session):
    x, unknown = session.ones(1), ba.op(Unknown)
    for result in unknown(x) + 1, session.pipeline(unknown)(x):
        with pytest.raises(ba.InvalidRequestError, match=r"no message .*Unknown.*`setup`"):
            await result
    with pytest.raises(ba.InvalidRequestError, match="`setup`"):
        session.function(np.exp, out=lambda x: x)
    assert await x.item() == 1


async def test_tensors_of_two_sessions_or_of_a_service_do_not_mix(session, hosted_pools):
    async with hosted_pools.get().session() as other, ba.Service("cpu") as service:
        x = session.zeros(2)
        for theirs in other.ones(2), service.ones(2):
            for use in (ops.add, lambda a, b: a.__iadd__(b), session.pipeline(ops.add)):
                for operands in (x, theirs), (theirs, x):
                    with pytest.raises(ba.InvalidRequestError, match="another service"):
                        use(*operands)
            assert await listed(x, theirs) == [[0, 0], [1, 1]]


async def test_closing_settles_awaiters_and_refuses_the_rest(session):
    x, step = session.ones(MIB), session.pipeline(ops.neg)
    downloads = asyncio.gather(step(x).numpy(), x[0].item())
    await asyncio.sleep(0)
    await session.aclose()
    large, small = await downloads
    assert (large == -1).all() and small == 1 and x.done()
    for use in (lambda: x + 1, lambda: step(x), lambda: session.ones(1), session.statistics):
        with pytest.raises(ba.ServiceClosedError):
            use()
    for wait in (x.numpy, lambda: x, lambda: session.upload([1]), session.start):
        with pytest.raises(ba.ServiceClosedError):
            await wait()


async def test_a_forked_child_is_refused_and_harms_nothing(session):
    x = await session.ones(2)
    with warnings.catch_warnings(action="ignore"):
        pid = os.fork()
    if not pid:
        refused = 0
        try:
            for use in (lambda: x + 1, session.statistics, x.__dlpack__):
                with pytest.raises(ba.ServiceClosedError, match="fork"):
                    use()
                refused += 1
        finally:
            os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3
    assert await listed(x + 1) == [2, 2]


async def test_another_thread_is_refused(session):
    x = session.ones(1)
    for use in (lambda: x + 1, lambda: asyncio.run(x.item())):
        with pytest.raises(ba.InvalidRequestError, match="event loop"):
            await asyncio.to_thread(use)


def test_another_loop_of_the_same_thread_is_refused(hosted_pools):
    with asyncio.Runner() as runner:
        gpu = runner.run(hosted_pools.get().session().start())
        with pytest.raises(ba.InvalidRequestError, match="event loop"):
            asyncio.run(gpu.ones(1).item())
        runner.run(gpu.aclose())
