"""What a pipeline takes and gives, when it is traced again, and what it refuses."""

import math
import re
from typing import NamedTuple

import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_protocol.layout import Layout
from tests.pipelines.support import commands, floats, listed


class Pair(NamedTuple):
    first: object
    second: object


class Counted:
    """A function that counts its traces."""

    def __init__(self, function):
        self.function, self.traces = function, 0

    def __call__(self, *args, **kwargs):
        self.traces += 1
        return self.function(*args, **kwargs)


async def test_nesting_is_kept_in_and_out(gpu):
    def function(pair, *, table):
        return {"z": [pair.second, None, 3], "a": Pair(table["b"], (table["a"], pair.first, "s"))}

    a, b, c, d = [await floats(gpu, [value]) for value in range(4)]
    result = gpu.pipeline(function)(Pair(a, b), table={"b": c, "a": d})
    assert list(result) == ["z", "a"] and type(result["a"]) is Pair
    assert result["z"][1:] == [None, 3] and result["a"].second[2] == "s"
    tensors = result["z"][0], result["a"].first, *result["a"].second[:2]
    assert await listed(*tensors) == [[1], [2], [3], [0]]


async def test_results_are_new_and_row_major(gpu):
    x, weight = await floats(gpu, [[1, 2], [3, 4]]), await floats(gpu, [5, 6])
    results = gpu.pipeline(lambda x: (x, x.T, weight, (y := x * 2), y, x[:0]))(x)
    assert all(one.layout == Layout.dense(one.shape, one.dtype) for one in results)
    assert len({one.handle.storage for one in (*results, x, weight)}) == 8
    x[...] = 0
    doubled = [[2, 4], [6, 8]]
    assert await listed(*results) == [
        [[1, 2], [3, 4]],
        [[1, 3], [2, 4]],
        [5, 6],
        *[doubled] * 2,
        [],
    ]


async def test_a_pipeline_may_do_nothing(gpu):
    assert gpu.pipeline(lambda x: None)(gpu.ones(2)) is None
    assert await listed(gpu.pipeline(lambda x: x + 1)(gpu.ones(0))) == []
    assert await gpu.pipeline(lambda x: ops.sum(x + 1))(gpu.ones(0)).item() == 0
    assert not gpu.statistics().errors


async def test_one_trace_serves_each_structure_layout_and_number_type(gpu):
    step = gpu.pipeline(counted := Counted(lambda x, y=None: x))
    x = gpu.ones(8, 8)
    calls = [(x,), (x.T,), (x[:4],), (ops.cast(x, "int32"),), ([x],), (x, 1), (x, 1.0), (x, True)]
    calls += [(x, False), (x, None), (x, "a"), (x, "b"), (x, 1j)]
    for arguments in calls * 2:
        step(*arguments)
    for arguments in [(gpu.zeros(8, 8),), (x[4:],), (x, 7), (x, np.int8(7)), (x, np.float32(2))]:
        step(*arguments)
    assert counted.traces == len(calls)


async def test_the_least_recently_used_layout_is_dropped(serve):
    gpu, _ = await serve(pipeline_cache_size=2)
    step = gpu.pipeline(counted := Counted(lambda x: x + 1))
    traces = []
    for size in (1, 2, 1, 3, 1, 2):
        assert await listed(step(gpu.ones(size))) == [2] * size
        traces.append(counted.traces)
    assert traces == [1, 2, 2, 3, 3, 4]


async def test_flags_choose_the_code(gpu):
    step = gpu.pipeline(lambda x, flag, name: x if flag is None else getattr(ops, name)(x) + flag)
    x = await floats(gpu, [-2])
    results = step(x, None, ""), step(x, True, "abs"), step(x, False, "abs"), step(x, True, "relu")
    assert await listed(*results) == [[-2], [3], [2], [1]]


@pytest.mark.parametrize(
    ("dtype", "function", "numbers"),
    [
        ("float16", lambda x, n: x * n, [1e-8, 0.1, math.inf]),
        ("float16", lambda x, n: x >= n, [1000.1, 0.0]),
        ("float64", lambda x, n: x * (n / 3 + 1), [1, 2**40]),
        ("float64", lambda x, n: x * ((n > 1) * 0.1), [1, 2]),
        ("int32", lambda x, n: x * n, [3, -7]),
        ("int32", lambda x, n: x * n, [0.5]),
        ("int64", lambda x, n: x + n, [2**62 + 1]),
        ("int64", lambda x, n: x + (-n // 4 + n % 3), [5, -5]),
        ("float32", lambda x, n: x * n, [2j]),
    ],
)
async def test_numbers_promote_as_they_do_outside(gpu, dtype, function, numbers):
    x, step = await gpu.upload([1000, 3], dtype), gpu.pipeline(counted := Counted(function))
    for number in numbers:
        ours, theirs = step(x, number), function(x, number)
        assert ours.dtype == theirs.dtype and await listed(ours) == await listed(theirs)
    assert counted.traces == 1


async def test_a_choice_between_numbers_keeps_their_precision(gpu):
    step = gpu.pipeline(lambda x, n: x * ops.where(n > 0, 0.1, 0.2))
    x = gpu.ones(1, dtype="float64")
    assert await listed(step(x, 1), step(x, 0)) == [[0.1], [0.2]]


async def test_a_number_is_never_changed_in_place(gpu):
    def function(x, n):
        m, tensor = n, ops.cast(n, "float64")
        m += 1
        tensor += 10
        return x * n, x * m, tensor

    assert await listed(*gpu.pipeline(function)(gpu.ones(1), 2.0)) == [[2], [3], 12]


async def test_queued_calls_each_keep_their_own_numbers(gpu):
    step, x = gpu.pipeline(lambda x, n, s: ops.sum(x * s) + n), gpu.ones(4)
    await step(x, 0, 0.0)
    links = gpu.statistics().links
    results = [step(x, n, n / 4) for n in range(100)]
    await gpu.synchronize()
    assert gpu.statistics().links == links
    assert await listed(*results) == list(range(0, 200, 2))


NEEDING_VALUES = [
    lambda x, n: x if x[0] > 0 else -x,
    lambda x, n: x if n else -x,
    lambda x, n: x * int(n),
    lambda x, n: x * round(n),
    lambda x, n: x * math.sqrt(n),
    lambda x, n: [x for _ in range(n)],
    lambda x, n: [x, x][n],
    lambda x, n: x[:n],
    lambda x, n: x[0].item(),
    lambda x, n: x.numpy(),
    lambda x, n: np.asarray(x),
    lambda x, n: np.from_dlpack(x),
    lambda x, n: ops.sum(x, n),
    lambda x, n: ops.reshape(x, (n, -1)),
    lambda x, n: ops.split(x, [n, 1]),
    lambda x, n: ops.layer_norm(x, 2, eps=n / 2),
    lambda x, n: ops.add(x, x, alpha=n),
]


async def test_code_that_needs_a_value_is_named_by_its_line(gpu):
    x = gpu.ones(2)
    for function in NEEDING_VALUES:
        where = re.escape(f"{__file__}:{function.__code__.co_firstlineno}, `lambda x, n:")
        with pytest.raises(ba.InvalidRequestError, match=f"{where}.*needs a value"):
            gpu.pipeline(function)(x, 1)
    assert commands(gpu) == 0 and await listed(x + 1) == [2, 2]


async def test_a_tensor_that_outlives_its_trace_is_refused(gpu):
    kept, x = [], gpu.ones(2)
    gpu.pipeline(lambda x: kept.append(x + 1))(x)
    (leaked,) = kept
    uses = [
        lambda: leaked + 1,
        lambda: leaked[0],
        leaked.numpy,
        lambda: gpu.pipeline(lambda x: x)(leaked),
        lambda: gpu.pipeline(lambda x: x + leaked)(x),
        lambda: gpu.pipeline(lambda x: leaked)(x),
    ]
    for use in uses:
        with pytest.raises(ba.InvalidRequestError, match="made while a pipeline was traced"):
            use()
    for use in (lambda: x + leaked, lambda: x.__iadd__(leaked)):
        with pytest.raises(ba.InvalidRequestError):
            use()
    assert "traced" in repr(leaked) and await listed(x + 1) == [2, 2]


async def test_bad_functions_and_arguments_leave_the_service_working(gpu):
    async def waits(x):
        return await x

    x = gpu.ones(2)
    for function, argument, error, cause in [
        (waits, x, ba.InvalidRequestError, "cannot await"),
        (lambda x: x, np.ones(2), ba.InvalidRequestError, "gpu.upload"),
        (lambda x: x, {x}, ba.InvalidRequestError, "not set"),
        (lambda x: x, 2**64, ba.InvalidRequestError, "64 bits"),
        (lambda x: np.ones(2), x, ba.InvalidRequestError, "not ndarray"),
        (lambda x: x + x[:0], x, ba.InvalidRequestError, "add: shapes"),
        (lambda x: x.__iadd__(1) + {}["key"], x, KeyError, "key"),
    ]:
        with pytest.raises(error, match=cause):
            gpu.pipeline(function)(argument)
    with pytest.raises(ba.InvalidRequestError, match="expected a function"):
        gpu.pipeline(3)
    assert await listed(x + 1) == [2, 2]


async def test_tensors_of_another_service_are_refused(gpu):
    async with ba.Service("cpu") as other:
        theirs, x = other.ones(2), gpu.ones(2)
        for function, argument in [
            (lambda x: x + 1, theirs),
            (lambda x: x + theirs, x),
            (lambda x: theirs + x, x),
            (lambda x: x.__iadd__(theirs), x),
            (lambda x: theirs, x),
        ]:
            with pytest.raises(ba.InvalidRequestError, match="another service"):
                gpu.pipeline(function)(argument)
    assert await listed(x + 1) == [2, 2]


async def test_a_pipeline_inside_another_is_inlined(gpu):
    inner = gpu.pipeline(lambda x, n: x * n)
    outer = gpu.pipeline(lambda x, n: inner(inner(x, n), 10) + 1)
    result = outer(gpu.ones(1), 2)
    assert commands(gpu) == 1 and "mul+mul+add" in outer.explain()
    assert await listed(result) == [21]


@pytest.mark.parametrize("use", [lambda n: 2**-n, lambda n: n in {0, 1}])
async def test_what_would_differ_from_pythons_numbers_is_refused(gpu, use):
    with pytest.raises(ba.InvalidRequestError, match="value"):
        gpu.pipeline(lambda x, n: x * use(n))(gpu.ones(1), 3)
