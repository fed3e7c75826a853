"""Which worker a session gets, and tensors that outlive their sessions. There are two workers."""

import asyncio
import contextlib

import numpy as np
import pytest
import pytest_asyncio

import baracuda_actor as ba
from tests.pool.processes import kill, pids_of
from tests.pool.worker_setup import SETUP
from tests.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

LARGE = 2**22


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def pool(device):
    async with ba.Pool(device, 2, setup=SETUP) as pool:
        yield pool


async def figures(pool, name):
    return [getattr(worker, name) for worker in (await pool.status()).workers]


def worker_of(tensor):
    return tensor.owner.line.hello.worker


@pytest_asyncio.fixture(loop_scope="module")
async def pair(pool):
    """A session on each worker."""

    async def is_idle():
        queues = await figures(pool, "queues")
        return not any([*await figures(pool, "clients"), *(any(x.values()) for x in queues)])

    await pids_of(pool)
    await until(is_idle)
    async with pool.session() as first, pool.session() as second:
        assert [worker_of(gpu.ones(1)) for gpu in (first, second)] == [0, 1]
        yield first, second


async def test_a_session_goes_to_the_least_loaded_worker(pool, pair):
    async def has_clients(*counts):
        return await figures(pool, "clients") == list(counts)

    await pair[1].aclose()
    await until(lambda: has_clients(1, 0))
    async with contextlib.AsyncExitStack() as stack:
        sessions = [await stack.enter_async_context(pool.session()) for _ in range(5)]
        assert worker_of(sessions[0].ones(1)) == 1
        assert sum(await figures(pool, "clients")) == 6
        assert min(await figures(pool, "clients")) >= 2


async def test_it_outlives_its_creator_and_is_updated_live(pool, pair):
    creator, reader = pair
    await creator.share("live", (await creator.upload([9, 1, 9, 2], "float32"))[1::2])
    await creator.aclose()
    seen = await reader.shared("live")
    assert (await seen.numpy()).tolist() == [1, 2]
    async with pool.session() as writer:
        written = await writer.shared("live")
        written += await writer.upload([10, 20], "float32")
        await written
    assert (await seen.numpy()).tolist() == [11, 22]
    assert "live" in (await pool.status()).shared


async def test_a_session_moves_to_the_tensor_s_worker_and_keeps_its_older_tensors(pair):
    first, second = pair
    await first.share("far", first.ones(2))
    older = second.ones(2)
    far = await second.shared("far")
    assert (await (far + second.ones(2)).numpy()).tolist() == [2, 2]
    assert (await (older * 3).numpy()).tolist() == [3, 3]
    with pytest.raises(ba.InvalidRequestError, match="call it before making other tensors"):
        far + older


async def test_replacing_it_spares_those_who_hold_the_old_one(pool, pair):
    await pair[0].share("replaced", pair[0].zeros(1))
    async with pool.session() as reader:
        old = await reader.shared("replaced")
        for value, gpu in enumerate((pair[0], *pair, *pair), 1):
            await gpu.share("replaced", gpu.zeros(1) + value)
            assert await (await reader.shared("replaced")).item() == value
        assert await old.item() == 0


async def test_removing_it_frees_its_memory_and_its_name(pool, pair):
    gpu, other = pair

    async def holds_it():
        return (await figures(pool, "memory_used"))[0] >= 4 * LARGE

    async def has_let_go():
        return not await holds_it()

    await gpu.share("removed", gpu.zeros(LARGE))
    await until(holds_it)
    await other.share("removed", None)
    await until(has_let_go)
    with pytest.raises(ba.InvalidRequestError, match="no shared tensor called 'removed'"):
        await gpu.shared("removed")
    for value in range(30):
        await gpu.share("removed", gpu.zeros(1) + value)
        assert await (await gpu.shared("removed")).item() == value
        await gpu.share("removed", None)


async def test_only_a_good_tensor_of_its_own_can_be_shared(pool, pair):
    gpu, other = pair
    for tensor in (np.ones(2), other.ones(2)):
        with pytest.raises(ba.InvalidRequestError, match="only a tensor of this"):
            await gpu.share("bad", tensor)
    with pytest.raises(ba.InvalidRequestError, match="a name is"):
        await gpu.share("a\nb", gpu.ones(2))
    with pytest.raises(ba.IndexOutOfRangeError):
        await gpu.share("bad", ba.ops.embedding(await gpu.upload([5]), gpu.ones((2, 2))))
    assert "bad" not in (await pool.status()).shared


async def test_a_deployment_of_setup_follows_the_shared_tensor_that_it_reads(pair):
    gpu, query = pair[0], np.ones(4, np.float32)
    index = await gpu.shared("index")
    index[...] = 2
    await index
    assert [x async for x in gpu.deployed("search").map([query] * 50)] == [8] * 50


@pytest.mark.parametrize("error", [ba.IndexOutOfRangeError, ba.DeadlineError])
async def test_a_failed_write_is_reported_to_its_writer_alone(pair, error):
    (writer, other), query = pair, np.ones(4, np.float32)
    written, seen = await writer.shared("index"), await other.shared("index")
    doubled = other.pipeline(lambda: seen * 2)
    seen[...] = 1
    await doubled()
    row = ba.ops.embedding(await writer.upload([9]), writer.ones((2, 4)))[0]
    if error is ba.DeadlineError:
        with pytest.raises(ba.IndexOutOfRangeError):
            await row
        with writer.deadline(0):
            written += 1
    else:
        written[...] = row
    await writer.synchronize()
    assert await other.deployed("search")(query) == 4
    assert (await doubled().numpy()).tolist() == [2] * 4
    seen[0] = 7
    assert (await seen.numpy()).tolist() == [7, 1, 1, 1]
    with pytest.raises(error):
        await written
    assert (await written.numpy()).tolist() == [7, 1, 1, 1]


async def test_of_two_that_share_a_name_at_once_one_wins(pool, pair):
    async def read():
        async with pool.session() as reader:
            return await (await reader.shared("contested")).item()

    tensors = [await (gpu.zeros(1) + value) for value, gpu in enumerate(pair)]
    await pair[0].share("contested", tensors[0])
    for turn in range(40):
        shares = [gpu.share("contested", x) for gpu, x in zip(pair, tensors, strict=True)]
        during, *_ = await asyncio.gather(read(), *shares[:: 1 if turn % 3 else -1])
        assert {during, await read()} <= {0, 1}


async def test_it_is_lost_loudly_with_its_worker_unless_setup_makes_it_anew(pool, pair):
    index = await pair[0].shared("index")
    index[...] = 5
    home = worker_of(index)
    await pair[0].share("lost", index + 1)
    await kill(pool, (await pids_of(pool))[home])
    assert await pool.deployed("search")(np.ones(4, np.float32)) == 0
    await pids_of(pool)
    with pytest.raises(ba.WorkerLostError):
        await index.numpy()
    for gpu in pair:
        with pytest.raises(ba.WorkerLostError, match=r"'lost' was lost.*share it again"):
            await gpu.shared("lost")
        assert (await (await gpu.shared("index")).numpy()).tolist() == [0] * 4
    await pair[0].share("lost", pair[0].ones(1))
    assert await (await pair[1].shared("lost")).item() == 1
