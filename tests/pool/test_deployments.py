"""Pipelines and batched functions that are called by name. All tests share two workers."""

import asyncio
import itertools
import os

import numpy as np
import pytest
import pytest_asyncio

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_actor.worker.premises import INLINE_SIZE
from tests.pool.processes import ORDINARY_RESULTS, Gate, ordinary_program, pids_of
from tests.pool.worker_setup import SETUP
from tests.runtime.support import memory_falls_to, memory_used
from tests.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

ONES = np.ones(4, np.float32)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def pool(device):
    async with ba.Pool(device, 2, setup=SETUP) as pool:
        yield pool


@pytest_asyncio.fixture(loop_scope="module")
async def gpu(pool):
    async with pool.session() as gpu:
        yield gpu


async def deploy_counter(gpu, name):
    """It gives the digits that it has been called with, as one number."""
    state = gpu.zeros((), dtype="int64")

    def append(digit):
        state[...] = state * 10 + digit
        return state

    await gpu.deploy(name, append, 0)
    return gpu.deployed(name)


async def test_an_ordinary_program_runs_on_a_session(gpu, tmp_path):
    assert await ordinary_program(gpu, tmp_path) == ORDINARY_RESULTS


async def test_a_deployment_has_a_copy_of_its_weights_and_outlives_its_maker(pool, device):
    async with ba.Service(device) as maker:
        weights = await maker.upload([1, 2, 3, 4], "float32")
        await pool.deploy("scale", maker.pipeline(lambda x: x * weights), ONES)
        weights += 1
    results = await asyncio.gather(*(pool.deployed("scale")(ONES * n) for n in range(8)))
    np.testing.assert_array_equal(results, np.outer(range(8), [1, 2, 3, 4]))
    assert "scale" in (await pool.status()).deployments


@pytest.mark.parametrize("rows", [0, 3, INLINE_SIZE // 8, INLINE_SIZE])
async def test_arguments_and_results_of_any_size(gpu, rows):
    x = np.arange(2 * rows, dtype=np.float32).reshape(2, rows).T
    one = np.ones(1, np.float32)
    await gpu.deploy("both", lambda x, y: {"t": x.T, "more": [y + 1, None, "text"]}, (x, one))
    await gpu.deploy("grow", lambda y: y + gpu.zeros(rows), one)
    await gpu.deploy("rows", gpu.batched(lambda x: x + 1, max_batch_size=2), x)
    np.testing.assert_equal(
        await gpu.deployed("both")(x, one), {"t": x.T, "more": [2, None, "text"]}
    )
    np.testing.assert_array_equal(await gpu.deployed("grow")(one), np.ones(rows))
    results = await asyncio.gather(*(gpu.deployed("rows")(x + n) for n in range(4)))
    np.testing.assert_array_equal(results, [x + n + 1 for n in range(4)])


async def test_large_calls_leave_no_memory_on_the_workers(pool, gpu):
    x, before = np.ones(2**20, np.float32), memory_used(gpu)
    await gpu.deploy("large", lambda x: x + 1, x)
    for _ in range(32):
        assert (await pool.deployed("large")(x))[-1] == 2
    await memory_falls_to(gpu, before + 6 * x.nbytes)


@pytest.mark.parametrize("number", [2.5, np.float32(2.5), float("inf"), float("nan")])
async def test_numbers_may_change_with_each_call(gpu, number):
    await gpu.deploy("times", lambda x, by: x * by, (ONES, 1.0))
    np.testing.assert_array_equal(await gpu.deployed("times")(ONES, number), ONES * number)


async def test_tensors_lists_and_keywords_are_arguments_too(pool, gpu):
    assert await gpu.deployed("pid")(n=0) in await pids_of(pool)
    await gpu.deploy("twice", lambda x: x * 2, np.array([0, 0]))
    for argument in ([1, 2], await gpu.upload([1, 2]), np.array([1, 2], ">i8")):
        assert (await gpu.deployed("twice")(argument)).tolist() == [2, 4]


async def test_a_bad_item_fails_alone_in_a_padded_batch(gpu):
    table = await gpu.upload([0, 10, 20], "float32")
    total = gpu.batched(
        lambda ids: ops.sum(ops.embedding(ids, table[:, None]), (1, 2)),
        max_batch_size=4,
        pad_to=(2, 4),
    )
    await gpu.deploy("total", total, [1])
    items = [[1], [1, 3], [2, 2, 1], [1] * 5, [0.5], [2, 1]]
    results = await asyncio.gather(*map(gpu.deployed("total"), items), return_exceptions=True)
    assert [results[place] for place in (0, 2, 5)] == [10, 50, 30]
    assert isinstance(results[1], ba.IndexOutOfRangeError)
    assert all(isinstance(results[place], ba.InvalidRequestError) for place in (3, 4))


async def test_bad_calls_say_what_is_wrong(gpu):
    await gpu.deploy("four", lambda x: x + 1, ONES)
    for name, argument, message in (
        ("four", ONES[:3], "saved only for"),
        ("four", object(), "expected numbers|object"),
        ("missing", ONES, "no deployment called 'missing'; there are .*'four'"),
        ("", ONES, "a name is"),
    ):
        with pytest.raises(ba.InvalidRequestError, match=message):
            await gpu.deployed(name)(argument)
    assert (await gpu.deployed("four")(ONES)).tolist() == [2] * 4


async def test_a_deadline_ends_a_call_and_the_next_works(gpu, tmp_path):
    gate = Gate(tmp_path)
    try:
        with pytest.raises(ba.DeadlineError), gpu.deadline(0.05):
            await gpu.deployed("held")(gate.key)
    finally:
        gate.open()
    assert await gpu.deployed("held")(gate.key) > 0


async def test_calls_go_round_a_busy_worker(pool, tmp_path):
    gate, pids = Gate(tmp_path), set(await pids_of(pool))
    seen = set()

    async def has_met_both():
        seen.add(int(await pool.deployed("pid")(0)))
        return seen == pids

    await until(has_met_both)
    held = asyncio.create_task(pool.deployed("held")(gate.key))
    try:
        busy = await gate.entered()
        assert {int(await pool.deployed("pid")(0)) for _ in range(6)} == pids - {busy}
    finally:
        gate.open()
    assert await held == busy


async def test_closing_a_session_waits_for_its_calls(pool, tmp_path):
    gate, gpu = Gate(tmp_path), await pool.session().start()
    held = asyncio.create_task(gpu.deployed("held")(gate.key))
    pid = await gate.entered()
    closing = asyncio.create_task(gpu.aclose())
    await until(lambda: gpu.health().state == "closed")
    await pool.deployed("pid")(0)
    gate.open()
    assert await asyncio.gather(held, closing) == [pid, None]


async def test_map_keeps_order_and_uses_every_worker(pool):
    step = 2**32
    results = [int(x) async for x in pool.deployed("pid").map(n * step for n in range(500))]
    assert [result // step for result in results] == list(range(500))
    assert {result % step for result in results} == set(await pids_of(pool))


async def test_map_copies_a_reused_buffer_and_can_yield_an_item_s_error(gpu):
    def items():
        buffer = np.zeros(4, np.float32)
        for n in range(6):
            buffer[:] = n
            yield buffer[:3] if n == 2 else buffer

    await gpu.deploy("sum", lambda x: ops.sum(x), ONES)
    results = [x async for x in gpu.deployed("sum").map(items(), return_exceptions=True)]
    assert isinstance(results.pop(2), ba.InvalidRequestError)
    assert results == [0, 4, 12, 16, 20]


async def test_a_swap_is_atomic_for_every_client(pool, gpu):
    async def deploy(version):
        first, second, state = [await gpu.upload(n, "int64") for n in (version, version, 0)]

        def both(n):
            if version % 3 == 2:  # This one goes to a single worker.
                state[...] = state + 1
            return first + n, second + n

        await pool.deploy("swapped", gpu.pipeline(both), 0)

    async def call(deployed):
        seen = []
        while not seen or seen[-1] < last:
            least = newest
            first, second = await deployed(0)
            assert first == second >= max([least, *seen[-1:]])
            seen.append(first)

    newest, last = 0, 9
    await deploy(0)
    async with asyncio.TaskGroup() as group:
        for client in (pool, gpu) * 3:
            group.create_task(call(client.deployed("swapped")))
        for version in range(1, last + 1):
            await deploy(version)
            newest = version


async def test_a_failed_deploy_leaves_the_old_one(pool, gpu, tmp_path):
    await gpu.deploy("kept", lambda x: x + 1, ONES)
    (tmp_path / "junk").write_text("not a pipeline at all")
    os.mkfifo(tmp_path / "pipe")
    for error, message, *arguments in (
        (ba.InvalidRequestError, "cannot load 'kept': it is not a saved", tmp_path / "junk"),
        (ba.InvalidRequestError, "not a file", tmp_path / "pipe"),
        (FileNotFoundError, "missing", tmp_path / "missing"),
        (ba.InvalidRequestError, "pass examples", gpu.pipeline(lambda x: x)),
        (ba.InvalidRequestError, "(?i)matmul", gpu.pipeline(lambda x: x @ x[:2]), ONES),
        (ba.InvalidRequestError, "deploy takes", len, ONES),
    ):
        with pytest.raises(error, match=message):
            await pool.deploy("kept", *arguments)
    results = await asyncio.gather(*(pool.deployed("kept")(ONES) for _ in range(4)))
    np.testing.assert_array_equal(results, np.full((4, 4), 2))


async def test_a_cancelled_deploy_leaves_one_version_on_every_worker(pool, gpu):
    await gpu.deploy("whole", lambda x: x * 0, ONES)
    for version in itertools.count(1):
        deploying = asyncio.create_task(gpu.deploy("whole", lambda x, n=version: x * n, ONES))
        done, _ = await asyncio.wait([deploying], timeout=0.001 * 1.3**version)
        deploying.cancel()
        await asyncio.wait([deploying])
        await gpu.deploy("other", lambda x: x, ONES)  # Each worker takes its orders in turn.
        results = await asyncio.gather(*(pool.deployed("whole")(ONES) for _ in range(4)))
        assert len({result[0] for result in results}) == 1
        if done:
            break
    assert results[0][0] == version


async def test_state_stays_on_one_worker_and_map_writes_it_in_order(pool, gpu):
    append = await deploy_counter(gpu, "digits")
    assert [await append(1), await pool.deployed("digits")(2)] == [1, 12]
    assert [x async for x in append.map(range(3, 10))][-1] == 123456789
    append = await deploy_counter(gpu, "digits")
    assert sorted(await asyncio.gather(*map(append, [1] * 4))) == [1, 11, 111, 1111]
