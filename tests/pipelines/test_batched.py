import asyncio
import gc
import math
from functools import partial

import anyio
import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from tests.pipelines.serving import (
    TABLE,
    Gate,
    assert_nothing_logged,
    lookup,
    on_every_loop,
    row,
    run_on,
)
from tests.runtime.support import memory_falls_to, memory_used
from tests.waiting import until


def double(x):
    return x * 2


def batch_total(x):
    """Gives each item the sum of its batch, which shows what else was in that."""
    return x * 0 + ops.sum(x, dim=0)


def recording(shapes, function=double):
    return lambda x: shapes.append(x.shape) or function(x)


def gather(*calls):
    return asyncio.gather(*calls, return_exceptions=True)


def calls_posted(gpu):
    lanes = gpu._running().lanes
    return sum(lanes.group.tally(lane)[0] for lane in lanes.topology.owners["pipelines"])


async def held(gpu, **options):
    """A warm `batch_total` behind a gate."""
    gate = await Gate.of(gpu)
    batched = gpu.batched(lambda x: batch_total(gate(x)), **options)
    await batched.warmup(row(0))
    return gate, batched


async def start(call):
    """The task of a call that has joined its group."""
    task = asyncio.create_task(call)
    await asyncio.sleep(0)
    return task


@on_every_loop
def test_each_of_many_clients_gets_its_own_rows(device, loop):
    async def client(batched, number):
        for turn in range(5):
            result = await batched(row(number + turn, 2 + number % 2))
            assert result.tolist() == [2 * (number + turn)] * (2 + number % 2)
            assert result.flags.owndata

    async def main():
        async with ba.Service(device) as gpu, anyio.create_task_group() as group:
            batched = gpu.batched(double, max_batch_size=8)
            for number in range(50):
                group.start_soon(client, batched, number)

    run_on(loop, main)


async def test_calls_of_one_turn_share_a_batch_padded_with_an_item(gpu):
    batched = gpu.batched(batch_total, max_batch_size=6, max_delay=math.inf)
    for values, total in ([1], 1), ([1, 10, 100], 211), ([1] * 5, 6):
        results = await gather(*(batched(row(value)) for value in values))
        assert [result[0] for result in results] == [total] * len(values)


async def test_an_item_holds_arguments_of_any_kind(gpu):
    def step(x, pair, *, scale, negate):
        total = (x + pair["ids"][0]) * scale[:, None]
        return {"total": -total if negate else total, "rest": (scale, pair["name"])}

    def call(scale, negate):
        return batched(row(1), {"ids": ([1, 2, 3],), "name": "a"}, scale=scale, negate=negate)

    batched = gpu.batched(step)
    results = await asyncio.gather(call(1.0, False), call(2.0, True), call(3.0, False))
    assert [one["total"].tolist() for one in results] == [[2, 3, 4], [-4, -6, -8], [6, 9, 12]]
    scale, name = results[2]["rest"]
    assert (type(scale), scale.shape, scale, name) == (np.ndarray, (), 3, "a")


async def test_an_item_with_a_tensor_gets_ready_tensors(gpu):
    batched = gpu.batched(gpu.pipeline(ops.add), pad_to=[4])
    failed = (await lookup(gpu))(await gpu.upload([10, 0, 0]))[:, 0]
    tensors = [gpu.ones(3), failed, gpu.full(4, 2.0)[::2], gpu.full(4, 3.0)]
    first, error, *rest = await gather(*(batched(x, row(1, len(x))) for x in tensors))
    assert isinstance(error, ba.IndexOutOfRangeError)
    assert all(tensor.done() for tensor in (first, *rest))
    results = [(await tensor.numpy()).tolist() for tensor in (first, *rest)]
    assert results == [[2, 2, 2, 0], [3, 3, 0, 0], [4, 4, 4, 4]]


async def test_large_items(gpu):
    batched = gpu.batched(double)
    results = await gather(*(batched(row(number, 300_000)) for number in range(3)))
    np.testing.assert_array_equal(results, [row(2 * number, 300_000) for number in range(3)])


async def test_lengths_are_padded_to_buckets(gpu):
    batched = gpu.batched(lambda x, y, n: x + y[..., 0] * n[:, None], pad_to=(4, 2))
    results = await gather(*(batched(row(1, n), np.ones((n, 2)), n) for n in range(6)))
    expected = [[0, 0], [2, 0], [3, 3], [4, 4, 4, 0], [5] * 4]
    assert [result.tolist() for result in results[:5]] == expected
    assert "length is 5, but the largest of pad_to is 4" in str(results[5])
    with pytest.raises(ba.InvalidRequestError, match=r"same first length.*\(2,\), \(3, 2\)"):
        await batched(row(1, 2), np.ones((3, 2)), 1)


@on_every_loop
@pytest.mark.parametrize(
    ("bad", "error"),
    [([1, 10], ba.IndexOutOfRangeError), ([1, 2, 3], ba.InvalidRequestError)],
    ids=["by an index", "by shape"],
)
def test_good_bad_good(device, loop, caplog, bad, error):
    async def good(batched, ids):
        np.testing.assert_array_equal(await batched(ids), TABLE[ids] @ np.eye(2)[0])

    async def refused(batched):
        with pytest.raises(error):
            await batched(bad)

    async def main():
        async with ba.Service(device) as gpu:
            find = await lookup(gpu)
            batched = gpu.batched(lambda ids: ops.reshape(find(ids), (len(ids), 2, 2))[..., 0])
            for _ in range(2):
                async with anyio.create_task_group() as group:
                    group.start_soon(good, batched, [1, 2])
                    group.start_soon(refused, batched)
                    group.start_soon(good, batched, [3, 4])

    run_on(loop, main)
    assert_nothing_logged(caplog)


async def test_only_the_bad_of_many_fail_and_their_errors_hold_no_memory(serve):
    gpu, _ = await serve(mailbox_size=1)
    batched = gpu.batched(await lookup(gpu), max_batch_size=16)
    await batched.warmup(0)
    memory = memory_used(gpu)
    results = await gather(*(batched(number % 11) for number in range(60)))
    for number, result in enumerate(results):
        if number % 11 == 10:
            assert isinstance(result, ba.IndexOutOfRangeError)
        else:
            np.testing.assert_array_equal(result, TABLE[number % 11])
    await memory_falls_to(gpu, memory)


async def test_beside_a_batch_in_flight_the_next_leaves_when_full_or_when_that_ends(gpu):
    gate, batched = await held(gpu, max_batch_size=2, max_delay=math.inf)
    before = calls_posted(gpu)
    with gate:
        tasks = [await start(batched(row(1)))]
        await gate.entered()
        tasks += [await start(batched(row(value))) for value in (2, 4, 8)]
        await until(lambda: calls_posted(gpu) >= before + 4)  # Two calls, and their downloads.
    assert [result[0] for result in await gather(*tasks)] == [1, 6, 6, 8]


async def test_beside_a_batch_in_flight_the_next_leaves_after_the_delay(gpu):
    gate, batched = await held(gpu, max_batch_size=2, max_delay=0.001)
    before = calls_posted(gpu)
    with gate:
        first = await start(batched(row(1)))
        await gate.entered()
        second = await start(batched(row(2)))
        await until(lambda: calls_posted(gpu) >= before + 4)
    assert [result[0] for result in await gather(first, second)] == [1, 2]


async def test_a_waiter_that_is_cancelled_or_late_never_runs(gpu):
    async def hasty():
        with gpu.deadline(0.01):
            await batched(row(100))

    gate, batched = await held(gpu, max_batch_size=8, max_delay=math.inf)
    with gate:
        first = await start(batched(row(1)))
        await gate.entered()
        calls = [batched(row(2)), batched(row(10)), hasty(), batched(row(4))]
        second, cancelled, late, third = [await start(call) for call in calls]
        cancelled.cancel()
        with pytest.raises(ba.DeadlineError):
            await late
    assert [result[0] for result in await gather(first, second, third)] == [1, 6, 6]


async def test_leaving_a_batch_in_flight_does_not_affect_the_others(gpu):
    async def hasty():
        with gpu.deadline(0.02):
            await batched(row(0))

    gate, batched = await held(gpu, max_batch_size=4)
    with gate:
        late, cancelled, patient = map(asyncio.create_task, (hasty(), *map(batched, [row(0)] * 2)))
        await gate.entered()
        cancelled.cancel()
        with pytest.raises(ba.DeadlineError):
            await late
    assert (await patient)[0] == 0


async def test_the_oldest_group_goes_first(gpu):
    order = []

    async def call(length):
        await batched(row(0, length))
        order.append(length)

    batched = gpu.batched(double, max_batch_size=1)
    await gather(*map(call, [1] * 4 + [2] + [1] * 20))
    assert order.index(2) < 10


@on_every_loop
def test_closing_settles_every_waiter(device, loop, caplog):
    async def client(batched):
        with pytest.raises(ba.ServiceClosedError):
            await batched(row(1))

    async def main():
        async with ba.Service(device, ba.Settings(close_timeout=0)) as gpu:
            gate, batched = await held(gpu, max_batch_size=2)
            with gate:
                async with anyio.create_task_group() as group:
                    for _ in range(20):
                        group.start_soon(client, batched)
                    await gate.entered()
                    await gpu.aclose()
            await client(batched)

    run_on(loop, main)
    assert_nothing_logged(caplog)


async def test_warming_up_traces_every_size_and_bucket_for_good(serve):
    gpu, _ = await serve(pipeline_cache_size=1)
    shapes = []
    batched = gpu.batched(recording(shapes), max_batch_size=3, pad_to=(2, 4))
    await batched.warmup(row(1))
    for length in (1, 4):
        for count in (1, 2, 3):
            await asyncio.gather(*(batched(row(1, length)) for _ in range(count)))
    assert shapes == [(size, length) for length in (2, 4) for size in (1, 2, 3)]


async def test_a_function_that_cannot_be_batched_is_refused(gpu):
    state = gpu.zeros(3)

    def stateful(x):
        state[...] += x[0]
        return x

    for function, message in [
        (stateful, "writes in place"),
        (ops.sum, "first dimension is the batch"),
        (lambda x: (x, x[0]), r"batch of 1 .*\(1, 3\), \(3,\)"),
        (lambda x: None, "must return tensors"),
    ]:
        with pytest.raises(ba.InvalidRequestError, match=message):
            await gpu.batched(function)(row(1))
    assert not (await state.numpy()).any()


@pytest.mark.parametrize("item", [(), ("text",), (object(),), ([[1], [2, 3]],), (np.array(["a"]),)])
async def test_a_bad_item_is_refused(gpu, item):
    with pytest.raises(ba.InvalidRequestError):
        await gpu.batched(double)(*item)


async def test_what_belongs_to_another_service_is_refused(gpu, device):
    async with ba.Service(device) as other:
        with pytest.raises(ba.InvalidRequestError, match="another service"):
            await gpu.batched(double)(other.ones(3))
        with pytest.raises(ba.InvalidRequestError, match="another service"):
            gpu.batched(other.pipeline(double))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("max_batch_size", value) for value in (0, 2.5, True)],
        *[("max_delay", value) for value in (-1, math.nan, None)],
        *[("pad_to", value) for value in (32, (), (0, 4), "16")],
    ],
)
async def test_a_bad_option_is_refused(gpu, name, value):
    with pytest.raises(ba.InvalidRequestError, match=name):
        gpu.batched(double, **{name: value})


async def test_a_dropped_function_frees_its_weights_with_no_collector(gpu):
    gc.disable()
    try:
        served = gpu.batched(partial(ops.add, gpu.ones(2**16)))
        await served(np.ones(1, np.float32))
        del served
        await memory_falls_to(gpu, 0)
    finally:
        gc.enable()
