"""Users' Python functions inside a pipeline, which cut it into stages."""

import threading

import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from tests.pipelines.support import commands, floats, listed


def like_input(gpu, function):
    return gpu.function(function, out=lambda x, *rest, **named: x)


async def test_values_weights_and_numbers_cross_stages(gpu):
    weight, state = await floats(gpu, range(8)), gpu.zeros(2)
    mix = like_input(gpu, lambda x, by, *, plus: (x * by).astype(x.dtype) + plus[0])
    both = gpu.function(lambda x: (x + 1, x[:1]), out=lambda x: [x, ((1,), x.dtype)])

    def function(x, n):
        early = x * (n + 1)
        mixed = mix(early[::-1], n, plus=[weight[5:7]])
        early += 1
        mixed[0] = 0
        state[...] += mixed
        more, first = both(mix(x, n * 2, plus=[state]))
        return more + early * n, first, mixed, x

    step, x = gpu.pipeline(function), (await floats(gpu, range(8)))[5:7]
    for n in (2.0, 3.0):
        start = ops.clone(state)
        ours = await listed(*step(x, n), state)
        state[...] = start
        assert ours == await listed(*function(x, n), state)


async def test_a_function_that_nothing_needs_is_not_called(gpu):
    double = like_input(gpu, lambda x: x * 2)
    assert await listed(gpu.pipeline(lambda x: (double(x), x + 1)[1])(gpu.ones(1))) == [2]
    assert commands(gpu, "functions") == 0


@pytest.mark.parametrize("full", ["pipelines", "functions"])
async def test_a_call_is_admitted_whole_or_not_at_all(serve, full):
    gpu, _ = await serve(mailbox_size=2, pipelines=ba.ActorSettings(streams=1))
    opened, state = threading.Event(), await gpu.zeros(1)
    held = like_input(gpu, lambda x: (opened.wait(20), x + 0)[1])
    step = gpu.pipeline(lambda: held(state.__iadd__(1)))
    try:
        waiting = held(state)
        waiting = held(waiting) if full == "functions" else gpu.pipeline(ops.neg)(waiting)
        before = commands(gpu), commands(gpu, "functions")
        with pytest.raises(ba.MailboxFullError, match=full):
            step()
        assert (commands(gpu), commands(gpu, "functions")) == before
    finally:
        opened.set()
    await waiting
    await gpu.wait_for_room(2)
    assert await listed(step()) == [1]


async def test_another_services_tensor_is_refused_before_any_stage_runs(gpu):
    state, double = gpu.zeros(1), like_input(gpu, lambda x: x * 2)
    step = gpu.pipeline(lambda x: double(state.__iadd__(1)) + x)
    async with ba.Service("cpu") as other:
        with pytest.raises(ba.InvalidRequestError, match="another service"):
            step(other.ones(1))
    assert await listed(state) == [0]


async def test_a_function_that_raises_stops_the_writes_after_it(gpu):
    def checked(x):
        if x[0] < 0:
            raise KeyError("negative")
        return x + 0

    check, double = like_input(gpu, checked), like_input(gpu, lambda x: x * 2)
    before, after = gpu.zeros(1), gpu.zeros(1)

    def function(x):
        before[...] += 1
        y = check(x)
        after[...] += 1
        return double(x) + y

    step = gpu.pipeline(function)
    bad, good = step(-gpu.ones(1)), step(gpu.ones(1))
    with pytest.raises(KeyError, match="negative"):
        await bad
    assert await listed(good, before, after) == [[3], [2], [1]]


async def test_bad_data_in_a_stage_that_only_writes_reaches_the_caller(gpu):
    cache, total, double = gpu.zeros(2), gpu.zeros(1), like_input(gpu, lambda x: x * 2)

    def function(x, position, returns):
        cache[position] = 1
        total[...] += double(x)
        return x if returns else None

    step, x = gpu.pipeline(function), gpu.ones(1)
    with pytest.raises(ba.IndexOutOfRangeError, match="index 2"):
        await step(x, 2, True)
    step(x, 3, False)
    with pytest.raises(ba.IndexOutOfRangeError, match="index 3"):
        await cache
    step(x, 1, False)
    assert await listed(cache, total) == [[0, 1], [2]]


async def test_a_function_gets_the_callers_own_number(gpu):
    scale = gpu.function(lambda x, by: x * by, out=lambda x, by: x)
    assert await listed(gpu.pipeline(scale)(gpu.ones(2), 2.0)) == [2, 2]
