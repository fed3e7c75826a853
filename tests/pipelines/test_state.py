"""Weights, state that is written in place, and bad data."""

import gc

import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_protocol import Add
from baracuda_protocol.in_place import AddInPlace
from tests.pipelines.support import Gate, floats, listed


async def test_weights_are_bound_by_reference_and_kept_alive(gpu):
    weights = [await floats(gpu, range(12))]
    step = gpu.pipeline(lambda x: x * weights[0][9:4:-4])
    x = gpu.ones(2)
    assert await listed(step(x)) == [9, 5]
    weights[0] += 1
    weights.clear()
    await gpu.synchronize()
    for _ in range(20):
        await gpu.full((12,), -1.0)
    assert await listed(step(x)) == [10, 6]


async def test_a_weight_may_be_pending_at_the_first_call(serve):
    gpu, latches = await serve()
    x = await gpu.ones(2)
    await gpu.blas.ask(Add(x, 1.0))
    with latches.holding(gpu.blas):
        weight = gpu.blas.submit(Add(x, 1.0))
        result = gpu.pipeline(lambda x: x + weight)(x)
        assert not result.done()
    assert await listed(result) == [3, 3]


@pytest.mark.parametrize("is_settled", [False, True])
async def test_a_failed_weight_fails_every_call(gpu, is_settled):
    weight = ops.embedding(gpu.full((1,), 9), gpu.ones(2, 2))
    if is_settled:
        await gpu.synchronize()
    step = gpu.pipeline(lambda x: x + weight)
    for _ in range(3):
        with pytest.raises(ba.IndexOutOfRangeError, match="index 9"):
            await step(gpu.ones(2))


@pytest.mark.parametrize("writer", ["op", "pipeline", "pipeline argument"])
@pytest.mark.parametrize("fate", ["kept", "dropped", "evicted"])
async def test_a_write_to_a_weight_falls_between_calls(serve, writer, fate):
    gpu, latches = await serve(pipeline_cache_size=1)
    gate, weight, x = Gate(gpu, latches), gpu.zeros(8), gpu.zeros(4)
    read = gpu.pipeline(lambda x, flag=None: x + (weight[4:] + gate.zero()))
    add_one = gpu.pipeline(lambda w=weight: w.__iadd__(1.0))
    write = {
        "op": lambda: gpu.blas.submit(AddInPlace(weight[2:], 1.0)),
        "pipeline": add_one,
        "pipeline argument": lambda: add_one(weight[2:]),
    }[writer]
    write()
    await read(x)
    await gpu.fft.ask(Add(x, 1.0))
    await gpu.synchronize()
    with gate.shut():
        before = read(x)
        await gate.entered()
        if fate == "evicted":
            read(x, "another layout")
        elif fate == "dropped":
            read = None
            gc.collect()
        write()
        after = read(x) if read else weight[4:]
        await gpu.fft.ask(Add(x, 1.0))  # A write that did not wait would be done by now.
        assert not before.done() and not after.done()
    assert await listed(before, after) == [[1] * 4, [2] * 4]


async def test_a_call_waits_for_a_held_write_to_its_weight(serve):
    gpu, latches = await serve()
    weight = await gpu.blas.ask(AddInPlace(gpu.zeros(2), 1.0))
    read = gpu.pipeline(lambda: weight * 2)
    assert await listed(read(), read()) == [[2, 2]] * 2
    with latches.holding(gpu.blas):
        gpu.blas.submit(AddInPlace(weight, 1.0))
        results = read(), read()
        assert not results[0].done()
    assert await listed(*results) == [[4, 4]] * 2


async def test_reads_of_state_fall_between_the_calls_that_write_it(serve):
    gpu, latches = await serve()
    gate, state = Gate(gpu, latches), gpu.zeros(2)
    step = gpu.pipeline(lambda: state.__iadd__(gate.zero() + 1)[0])
    await step()
    await gpu.blas.ask(Add(state, 0.0))
    with gate.shut(), latches.holding(gpu.blas):
        before = gpu.blas.submit(Add(state, 0.0))
        step()
        after = gpu.fft.submit(Add(state, 0.0))
    assert await listed(before, after) == [[1, 1], [2, 2]]


@pytest.mark.parametrize("is_bound", [True, False])
@pytest.mark.parametrize("how", ["index", "write_slice"])
async def test_a_key_value_cache_is_filled_by_one_graph(gpu, is_bound, how):
    cache, traces = gpu.zeros(2, 6, 4), []

    def decode(key, position, cache=cache):
        traces.append(position)
        if how == "index":
            cache[:, position] = key * 2
        else:
            ops.write_slice(cache, key[:, None] * 2, position, dim=1)
        return ops.sum(cache, 1)

    step, keys = gpu.pipeline(decode), np.arange(48, dtype=np.float32).reshape(6, 2, 4)
    rest = () if is_bound else (cache,)
    totals = [step(key, position, *rest) for position, key in enumerate(await gpu.upload(keys))]
    with pytest.raises(ba.IndexOutOfRangeError, match="6"):
        await step(gpu.ones(2, 4), 6, *rest)
    assert await listed(*totals) == (2 * keys).cumsum(0).tolist()
    assert await listed(cache) == (2 * keys).swapaxes(0, 1).tolist() and len(traces) == 1


async def test_written_arguments_may_share_a_storage_but_no_memory(gpu):
    x = await floats(gpu, range(8))
    add = gpu.pipeline(lambda a, b: a.__iadd__(b))
    reads_x, writes_x = gpu.pipeline(lambda a: a.__iadd__(x)), gpu.pipeline(x.__iadd__)
    for refused in (
        lambda: add(x, x),
        lambda: add(x[:4], x[3:7]),
        lambda: add(x[4:], x[4:0:-1]),
        lambda: reads_x(x),
        lambda: writes_x(x[::-1]),
    ):
        with pytest.raises(ba.InvalidRequestError, match="shares memory"):
            refused()
    assert await listed(add(x[:4], x[4:]), x) == [[4, 6, 8, 10], [4, 6, 8, 10, 4, 5, 6, 7]]
    assert await listed(gpu.pipeline(lambda a, b: a + b)(x[:1], x[:1])) == [8]


async def test_a_read_only_array_is_not_written(gpu, device):
    if device != "cpu":
        pytest.skip("no GPU library exports a read-only array")
    array = np.ones(4, np.float32)
    array.flags.writeable = False
    x = gpu.from_dlpack(array)
    for refused in (
        lambda: gpu.pipeline(lambda a: a.__iadd__(1))(x),
        gpu.pipeline(lambda: x.__iadd__(1)),
    ):
        with pytest.raises(ba.InvalidRequestError, match="read-only"):
            refused()


def looking_up(gpu, before, after):
    table = ops.reshape(gpu.arange(4, dtype="float32"), (4, 1))

    def function(first, second):
        before[...] += 1
        rows = ops.embedding(first, table) + ops.embedding(second, table[:2])
        after[...] += 1
        return rows

    return function


async def test_bad_data_acts_as_an_exception_in_that_call_alone(gpu):
    before, after = gpu.zeros(1), gpu.zeros(1)
    step = gpu.pipeline(looking_up(gpu, before, after))
    good, bad, worse = (gpu.full((1,), index) for index in (1, 3, 9))
    results = [step(*pair) for pair in [(good, good), (good, bad), (worse, bad), (bad, good)]]
    with pytest.raises(ba.IndexOutOfRangeError, match="index 3 is outside the 2 rows"):
        await results[1]
    with pytest.raises(ba.IndexOutOfRangeError, match="index 9 is outside the 4 rows"):
        await results[2]
    assert await listed(results[0], results[3], before, after) == [[[2]], [[4]], [4], [2]]


async def test_a_failed_argument_leaves_state_as_it_was(gpu):
    state = gpu.zeros(1, 2)
    step = gpu.pipeline(lambda x: state.__iadd__(x))
    failed, good = step(ops.embedding(gpu.full((1,), 9), gpu.ones(2, 2))), step(gpu.ones(1, 2))
    with pytest.raises(ba.IndexOutOfRangeError):
        await failed
    assert await listed(good, state) == [[[1, 1]]] * 2


async def test_with_no_results_the_first_written_tensor_reports(gpu):
    def function(first, second, position):
        first[position] = 1
        second += 1

    step, first, second = gpu.pipeline(function), gpu.zeros(2), gpu.zeros(1)
    assert step(first, second, 2) is None
    with pytest.raises(ba.IndexOutOfRangeError, match="index 2"):
        await first
    step(first, second, -1)
    assert await listed(first, second) == [[0, 1], [1]]
