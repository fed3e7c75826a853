"""A call as a request: admission, deadlines, memory, closing, and company."""

import asyncio
import threading

import anyio
import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from tests.extending import kernels
from tests.pipelines.support import Gate, commands, floats, listed
from tests.runtime.support import memory_falls_to, memory_used

MIB = 2**20


def all_commands(gpu):
    return sum(commands(gpu, actor) for actor in gpu.statistics().actors)


def two_passes(x):
    """Its one intermediate is as large as `x`."""
    return ops.sum(ops.softmax(x, 0))


async def test_a_call_is_one_command(gpu):
    x, w = gpu.ones(4, 4), gpu.eye(4)
    step = gpu.pipeline(lambda x, n: (ops.softmax(x @ w * n, 1), ops.sum(ops.abs(ops.fft(x)))))
    before = all_commands(gpu)
    results = [step(x, n) for n in range(5)]
    assert commands(gpu) == 5 == all_commands(gpu) - before
    assert await listed(*results[-1]) == [[[0.25] * 4] * 4, 16]


async def test_a_composite_is_one_command_and_fuses_into_a_pipeline(gpu):
    x = await floats(gpu, [[0, 4], [-2, 0]])
    before = all_commands(gpu)
    alone = ops.normalize(x)
    assert all_commands(gpu) - before == 1
    step = gpu.pipeline(lambda x: ops.normalize(x) + 1)
    assert await listed(alone, step(x)) == [[[0, 1], [-1, 0]], [[1, 2], [0, 1]]]
    assert "2 steps run" in step.explain()


async def test_a_full_mailbox_refuses_the_whole_call(serve):
    gpu, latches = await serve(mailbox_size=2)
    gate, state = Gate(gpu, latches), await gpu.zeros(1)
    step = gpu.pipeline(lambda: state.__iadd__(gate.zero() + 1))
    await step()
    with gate.shut():
        results = step(), step()
        with pytest.raises(ba.MailboxFullError, match="pipelines"):
            step()
    await gpu.wait_for_room(1)
    assert await listed(*results, step()) == [[2], [3], [4]]


@pytest.mark.parametrize("writes", [False, True])
async def test_a_call_that_expires_says_so_on_time(serve, writes):
    gpu, latches = await serve()
    gate, state = Gate(gpu, latches), gpu.zeros(1)
    step = gpu.pipeline(lambda: state.__iadd__(gate.zero()) if writes else gate.zero())
    await step()
    with gate.shut():
        for _ in range(300):  # More than a stream takes.
            step()
        with gpu.deadline(0.01):
            late = step()
        with pytest.raises(ba.DeadlineError), anyio.fail_after(10):
            await late


async def test_a_call_that_expires_never_starts(serve):
    gpu, latches = await serve()
    gate, state = Gate(gpu, latches), gpu.zeros(1)
    step = gpu.pipeline(lambda n: state.__iadd__(gate.zero() + n))
    await step(1)
    with gate.shut():
        for _ in range(300):  # More than a stream takes.
            step(0)
        with pytest.raises(ba.DeadlineError), gpu.deadline(0.01):
            await step(10)
        later = step(100)
    assert await listed(later, state) == [[101]] * 2


async def test_a_pipeline_that_is_out_of_memory_works_once_there_is_room(serve):
    gpu, _ = await serve(memory_limit=40 * MIB)
    x, ballast = ops.broadcast_to(gpu.ones(1), (4, MIB)), await gpu.zeros(30 * MIB, dtype="uint8")
    step = gpu.pipeline(two_passes)
    for _ in range(8):
        with pytest.raises(ba.OutOfMemoryError, match="two_passes"):
            await step(x)
    assert gpu.statistics().actors["pipelines"].restarts == 0
    del ballast
    assert await step(x).item() == MIB


async def test_results_that_do_not_fit_leave_state_as_it_was(serve):
    gpu, _ = await serve(memory_limit=8 * MIB)
    state = gpu.zeros(1)
    step = gpu.pipeline(lambda: ops.broadcast_to(state.__iadd__(1), (4 * MIB,)))
    with pytest.raises(ba.OutOfMemoryError):
        await step()
    assert await listed(state) == [0]


@pytest.mark.parametrize("fate", ["dropped", "evicted"])
async def test_a_graph_gives_back_its_arena_and_weights(serve, fate):
    gpu, _ = await serve(pipeline_cache_size=1)
    weights = [gpu.ones(4, MIB // 4)]
    step = gpu.pipeline(lambda flag: two_passes(weights.pop()) if flag else None)
    assert await step(True).item() == MIB // 4
    assert memory_used(gpu) >= 8 * MIB
    if fate == "dropped":
        del step
    else:
        step(False)
    await memory_falls_to(gpu, MIB)


async def test_closing_finishes_pending_calls_and_refuses_later_ones(serve):
    gpu, _ = await serve()
    step, x = gpu.pipeline(two_passes), gpu.ones(4, 4)
    results = [step(x) for _ in range(50)]
    await gpu.aclose()
    assert [await result for result in results] and not gpu.statistics().errors
    for call in (lambda: step(x), lambda: step.explain(x)):
        with pytest.raises(ba.ServiceClosedError):
            call()


async def test_closing_fails_calls_that_are_held_past_its_time_limit(serve):
    gpu, latches = await serve(close_timeout=0.05)
    gate = Gate(gpu, latches)
    step = gpu.pipeline(gate.zero)
    await step()
    with gate.shut():
        outcomes = asyncio.gather(step(), step(), return_exceptions=True)
        await gate.entered()
        await gpu.aclose()
        assert [type(outcome) for outcome in await outcomes] == [ba.ServiceClosedError] * 2


async def test_twenty_tasks_replay_while_pipelines_are_dropped_and_memory_churns(gpu):
    weight = gpu.eye(16) * 2

    def function(x, n):
        return ops.relu((x + n) @ weight) @ weight

    step, finished = gpu.pipeline(function), []

    async def client(number):
        results = []
        for n in range(10):
            results.append(await step(gpu.full((16, 16), 100.0 * number), n))
        finished.append(number)
        for n, result in enumerate(results):
            assert (await result.numpy() == 4 * (100 * number + n)).all()

    async def churn():
        while len(finished) < 20:
            dropped = gpu.pipeline(function)(gpu.full((16, 16), -1.0), 0)
            await asyncio.gather(*(gpu.full((size, 16), -1.0) for size in (16, 48, 4096)))
            assert not (await dropped.numpy()).any()

    await asyncio.gather(churn(), *map(client, range(20)))


@pytest.mark.cuda
async def test_capture_works_while_other_actors_and_pytorch_allocate_and_copy(gpu, caplog):
    import torch

    stop, started = threading.Event(), threading.Event()

    def pytorch():
        rounds = 0
        while not stop.is_set():
            rounds += 1
            assert torch.full((rounds % 50 + 1, 2**14), 2.0).cuda().mul(2).cpu().eq(4).all()
            torch.cuda.empty_cache()
            started.set()

    async def actors():
        while not stop.is_set():
            x = await gpu.upload(np.ones((512, 1024), np.float32))
            assert (await (x @ x.T).numpy() == 1024).all()

    weight, x = gpu.eye(16), gpu.ones(16, 16)
    async with anyio.create_task_group() as group:
        group.start_soon(anyio.to_thread.run_sync, pytorch)
        group.start_soon(actors)
        try:
            assert await anyio.to_thread.run_sync(started.wait, 50)
            for n in range(30):
                step = gpu.pipeline(lambda x, n: ops.sum((x * n) @ weight @ weight))
                assert await step(x, n).item() == 256 * n
        finally:
            stop.set()
    assert "could not be captured" not in caplog.text


async def test_eigh_runs_between_captured_segments(gpu):
    def function(x, shift):
        values, vectors = ops.eigh(x + x.T + shift * gpu.eye(2))
        return ops.sum(vectors * vectors) * values

    step, x = gpu.pipeline(function), await floats(gpu, [[1, 0], [0, 3]])
    assert await listed(step(x, 1.0), step(x * 2, 0.0)) == [[6, 14], [8, 24]]
    assert step.explain().count("one CUDA graph") == (0 if gpu.device == "cpu" else 2)


@pytest.mark.cuda
async def test_independent_branches_run_at_once(serve):
    gpu, latches = await serve()
    first, second = Gate(gpu, latches, 0), Gate(gpu, latches, 1)
    step = gpu.pipeline(lambda: first.zero() + second.zero())
    await step()
    with first.shut(), second.shut():
        result = step()
        await first.entered()
        await second.entered()
    assert await result.item() == 0


@pytest.mark.parametrize("length", [32, 512], ids=["library", "own kernel"])
async def test_transforms_replay_on_new_data(gpu, length):
    def function(x):
        return ops.irfft(ops.rfft(x) * ops.rfft(x[::-1])) + ops.abs(ops.ifft(ops.fft(x)))

    step, rng = gpu.pipeline(function), np.random.default_rng(0)
    for _ in range(3):
        x = await floats(gpu, rng.normal(0, (32 / length) ** 0.5, (3, length)))
        np.testing.assert_allclose(await step(x).numpy(), await function(x).numpy(), atol=2e-5)


async def test_a_solver_reports_its_bad_matrix_to_that_call_alone(gpu):
    step = gpu.pipeline(lambda a, b: ops.solve(ops.cholesky(a * 4), b + 1))
    eye, b = gpu.eye(2), gpu.ones(2, 1)
    good, bad, later = step(eye, b), step(-eye, b), step(eye * 4, b)
    with pytest.raises(ba.LinAlgError, match="cholesky"):
        await bad
    assert await listed(good, later) == [[[1], [1]], [[0.5], [0.5]]]


async def test_users_kernels_replay_with_new_pointers(gpu):
    def function(x, t):
        mixed = kernels.lerp(x, kernels.scale(x[::-1], 3.0, 2) + 1, t)
        return kernels.scaled_tile(mixed, 2, 10.0), kernels.scale(x, 2.0, 2)

    step = gpu.pipeline(function)
    for values, t in ([1, 2], 0.5), ([4, 8], 0.25):
        x = await floats(gpu, values)
        assert await listed(*step(x, t)) == await listed(*function(x, t))
