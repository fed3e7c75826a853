import asyncio
import contextlib
import itertools
import threading

import anyio
import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from tests.interop.support import import_cupy
from tests.pipelines.serving import (
    TABLE,
    Gate,
    assert_nothing_logged,
    lookup,
    on_every_loop,
    row,
    run_on,
    task_count,
)
from tests.runtime.support import memory_falls_to, memory_used
from tests.waiting import until

LARGE = 300_000
"""More elements than a small copy takes."""


def double(x):
    return x * 2


async def asynchronously(items):
    for item in items:
        yield item


def endless(length=3):
    return (row(number, length) for number in itertools.count())


async def firsts(results):
    return [result[0] async for result in results]


@on_every_loop
@pytest.mark.parametrize("source", [list, tuple, iter, asynchronously])
def test_results_come_in_order(device, loop, source):
    async def main():
        async with ba.Service(device) as gpu:
            items = [row(number, LARGE if number % 3 == 0 else 3) for number in range(12)]
            results = [result async for result in gpu.pipeline(double).map(source(items))]
        for result, item in zip(results, items, strict=True):
            np.testing.assert_array_equal(result, item * 2)
            assert result.flags.owndata

    run_on(loop, main)


async def test_an_item_holds_arguments_of_any_kind(gpu):
    def step(x, options, scale, tensor):
        total = (x + options["bias"][0]) * scale + tensor
        return {"total": total, "rest": (-x if options["negate"] else x, None, 7)}

    options = {"bias": [[[1, 2, 3]], row(0)], "negate": True}
    item = (row(1), options, 0.5, gpu.ones(3))
    (result,) = [result async for result in gpu.pipeline(step).map([item])]
    assert result["total"].tolist() == [[2, 2.5, 3]]
    assert (result["rest"][0].tolist(), *result["rest"][1:]) == ([-1] * 3, None, 7)


async def test_an_empty_source_and_the_rows_of_an_array(gpu):
    assert await firsts(gpu.pipeline(double).map(iter(()))) == []
    assert await firsts(gpu.pipeline(double).map(TABLE)) == list(TABLE[:, 0] * 2)


@pytest.mark.parametrize("source", [list, iter])
async def test_state_is_written_in_order_through_a_small_mailbox(serve, source):
    gpu, _ = await serve(mailbox_size=1)
    state = await gpu.zeros(1)

    def step(x):
        state[...] = state * 2 + x[:1]
        return state

    items = [row(number, 3 if number % 2 else LARGE) for number in range(12)]
    expected = itertools.accumulate(range(12), lambda total, x: total * 2 + x)
    assert await firsts(gpu.pipeline(step).map(source(items), max_in_flight=8)) == list(expected)


async def test_a_pipeline_of_several_commands_waits_for_room(serve, device):
    if device == "cuda":
        import_cupy()
    gpu, _ = await serve(mailbox_size=2)
    twice = gpu.function(double, out=lambda x: x)
    step = gpu.pipeline(lambda x: twice(x + 1) + 1)
    assert await firsts(step.map([row(n) for n in range(9)])) == list(range(3, 21, 2))


async def test_a_pipeline_may_have_no_results(gpu):
    total = gpu.zeros(3)

    def add(x):
        total[...] += x

    assert [result async for result in gpu.pipeline(add).map([row(1)] * 5)] == [None] * 5
    assert (await total.numpy()).tolist() == [5] * 3


@pytest.mark.parametrize("source", [iter, asynchronously])
@pytest.mark.parametrize(
    ("length", "pinned"), [(3, False), (LARGE, False), (LARGE, True), (2**23 + 5, True)]
)
async def test_a_source_may_reuse_its_buffer(gpu, source, length, pinned):
    ramp = np.arange(length, dtype=np.int32)
    buffer = await gpu.pinned_empty(length, "int32") if pinned else np.empty_like(ramp)
    items = (np.add(ramp, number, out=buffer) for number in range(4))
    number = 0
    async for result in gpu.pipeline(ops.neg).map(source(items)):
        assert np.array_equal(result, -(ramp + number))
        number += 1
    assert number == 4


async def test_a_result_does_not_wait_for_the_next_item(gpu):
    seen, threads = threading.Semaphore(0), set()

    def source():
        for number in range(3):
            threads.add(threading.get_ident())
            yield row(number)
            assert seen.acquire(timeout=10)

    async for _ in gpu.pipeline(double).map(source()):
        seen.release()
    assert len(threads) == 1 and threading.get_ident() not in threads


async def test_it_reads_ahead_of_a_held_call_but_only_so_far(gpu):
    gate, read = await Gate.of(gpu), []
    step = gpu.pipeline(gate)
    await gpu.warmup(step, row(0, LARGE))
    source = (read.append(None) or item for item in endless(LARGE))
    async with contextlib.aclosing(step.map(source, max_in_flight=3)) as results:
        with gate:
            first = asyncio.ensure_future(anext(results))
            await until(lambda: len(read) == 3)
            assert not first.done()
        await first
        for taken in range(1, 20):
            assert len(read) <= taken + 3
            assert (await anext(results))[0] == taken


BAD_ITEMS = [
    (np.array([10]), ba.IndexOutOfRangeError),
    (np.array([0.5]), ba.InvalidRequestError),
    (np.array(["text"]), ba.InvalidRequestError),
    ([[1], [2, 3]], ba.InvalidRequestError),
    (object(), ba.InvalidRequestError),
]


@pytest.mark.parametrize(("bad", "error"), BAD_ITEMS)
async def test_an_error_takes_the_place_of_its_item(gpu, caplog, bad, error):
    step, items = gpu.pipeline(await lookup(gpu)), [[1], bad, [2], bad]
    results = [result async for result in step.map(items, return_exceptions=True)]
    assert [type(result) for result in results] == [np.ndarray, error] * 2
    np.testing.assert_array_equal(results[2], TABLE[[2]])

    results = step.map(items)
    np.testing.assert_array_equal(await anext(results), TABLE[[1]])
    with pytest.raises(error):
        await anext(results)
    assert await firsts(results) == []
    await results.aclose()
    assert_nothing_logged(caplog)


async def test_an_item_too_large_for_the_device_fails_alone(serve, caplog):
    gpu, _ = await serve(memory_limit=2**20)
    items = [(row(1), row(1)), (row(2, LARGE), row(2, LARGE)), (row(3), row(3))]
    results = gpu.pipeline(ops.add).map(iter(items), return_exceptions=True)
    assert [type(one) async for one in results] == [np.ndarray, ba.OutOfMemoryError, np.ndarray]
    assert_nothing_logged(caplog)


@pytest.mark.parametrize("source", [iter, asynchronously])
async def test_an_error_of_the_source_ends_the_stream(gpu, source):
    items = (row(6 // number) for number in (2, 1, 0, 1))
    results = gpu.pipeline(double).map(source(items), return_exceptions=True)
    assert [(await anext(results))[0] for _ in range(2)] == [6, 12]
    with pytest.raises(ZeroDivisionError):
        await anext(results)


@on_every_loop
@pytest.mark.parametrize("cause", ["deadline", "closing"])
def test_a_deadline_or_closing_ends_a_stream_whose_source_is_silent(device, loop, cause):
    async def source():
        yield row(1)
        await anyio.sleep_forever()

    async def main():
        async with ba.Service(device) as gpu:
            results = gpu.pipeline(double).map(source(), return_exceptions=True)
            assert (await anext(results))[0] == 2
            if cause == "deadline":
                with pytest.raises(ba.DeadlineError), gpu.deadline(0.01):
                    await anext(results)
            else:
                await gpu.aclose()
                with pytest.raises(ba.ServiceClosedError):
                    await anext(results)
            await results.aclose()

    run_on(loop, main)


@pytest.mark.parametrize("cause", ["deadline", "closing"])
async def test_a_deadline_or_closing_ends_an_endless_stream(gpu, caplog, cause):
    error = ba.DeadlineError if cause == "deadline" else ba.ServiceClosedError
    with pytest.raises(error), gpu.deadline(0.05 if cause == "deadline" else None):
        async for result in gpu.pipeline(double).map(endless(), return_exceptions=True):
            assert isinstance(result, np.ndarray)
            if cause == "closing":
                await gpu.aclose()
    assert_nothing_logged(caplog)


@on_every_loop
@pytest.mark.parametrize("how", ["break", "aclose", "cancel"])
def test_leaving_early_leaves_nothing_behind(device, loop, caplog, how):
    closed = threading.Event()

    def source():
        try:
            yield np.zeros(LARGE, np.int32)
            yield from itertools.repeat(np.full(LARGE, 10, np.int32))
        finally:
            closed.set()

    async def leave(step):
        with anyio.CancelScope() as scope:
            results = step.map(source(), return_exceptions=True)
            async for _ in results:
                if how == "break":
                    break
                scope.cancel() if how == "cancel" else await results.aclose()

    async def main():
        async with ba.Service(device) as gpu:
            step = gpu.pipeline(await lookup(gpu))
            await gpu.warmup(step, np.zeros(LARGE, np.int32))
            tasks, memory = task_count(), memory_used(gpu)
            await leave(step)
            await until(lambda: task_count() == tasks and closed.is_set())
            await memory_falls_to(gpu, memory)

    run_on(loop, main)
    assert_nothing_logged(caplog)


async def test_a_call_that_fails_after_its_caller_has_gone_is_not_logged(gpu, caplog):
    gate, find = await Gate.of(gpu), await lookup(gpu)
    step = gpu.pipeline(lambda ids: find(gate(ids)))
    await gpu.warmup(step, np.array([1]))
    results = step.map(itertools.repeat([10]))
    with gate:
        caller = asyncio.create_task(firsts(results))
        await gate.entered()
        caller.cancel()
        await asyncio.wait([caller])
    await results.aclose()
    await gpu.synchronize()
    assert_nothing_logged(caplog)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (3, {}, "not int"),
        (endless, {}, "not function"),
        ([], {"max_in_flight": 0}, "max_in_flight"),
        ([], {"max_in_flight": 1.5}, "max_in_flight"),
        ([], {"return_exceptions": "no"}, "return_exceptions"),
    ],
)
async def test_bad_arguments_are_refused_at_once(gpu, source, options, message):
    with pytest.raises(ba.InvalidRequestError, match=message):
        gpu.pipeline(double).map(source, **options)


async def test_a_large_result_keeps_its_memory_while_any_view_of_it_lives(gpu):
    step, kept = gpu.pipeline(lambda x: ops.broadcast_to(x, (2**20,))), []
    async for result in step.map([np.full(1, number, np.float32) for number in range(12)]):
        if result[0] % 3 == 0:
            kept.append(result[-4:])
    assert [view.tolist() for view in kept] == [[number] * 4 for number in (0, 3, 6, 9)]


async def test_a_pipeline_with_no_results_goes_on_after_a_bad_item(gpu):
    table, total = await gpu.upload(np.arange(10.0)[:, None]), gpu.zeros(1, 1, dtype="float64")

    def count(index):
        total[...] += ops.embedding(index, table)

    results = gpu.pipeline(count).map([[1], [11], [2], [4]], return_exceptions=True)
    kinds = [type(result) async for result in results]
    assert kinds == [type(None), ba.IndexOutOfRangeError, type(None), type(None)]
    assert await total.item() == 7


async def test_a_source_may_reuse_a_tensor(gpu):
    buffer = gpu.zeros(1)

    async def source():
        for number in range(6):
            buffer[...] = float(number)
            yield buffer

    assert [x.item() async for x in gpu.pipeline(lambda x: x + 0).map(source())] == [*range(6)]
