"""Python functions as ops."""

import sys
import threading
import traceback
import weakref

import numpy as np
import pytest
import torch

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_actor.cuda import foreign
from baracuda_protocol import Add, dtypes
from tests.interop.support import import_cupy, import_jax, interface_only
from tests.runtime.support import memory_falls_to, memory_used
from tests.waiting import until


@pytest.fixture(autouse=True)
def xp(device):
    return import_cupy() if device == "cuda" else np


def like(x, *args, **kwargs):
    return x


async def test_a_function_gets_arrays_and_gives_a_tensor(gpu, xp):
    def double(x):
        assert type(x) is xp.ndarray
        return x * 2

    host = np.arange(35, dtype=np.float32).reshape(5, 7)
    x, op = await gpu.upload(host), gpu.function(double, out=like)
    for view in (np.s_[:], np.s_[1:, 1::2], np.s_[::-1], np.s_[:0], np.s_[2, 3]):
        np.testing.assert_array_equal(await op(x[view]).numpy(), 2 * host[view], strict=True)


async def test_several_results_may_be_views_of_the_argument(gpu):
    op = gpu.function(lambda x: (x.T, x[1, ::-1]), out=lambda x: [x.T, (3, x.dtype)])
    x = await gpu.upload([[1, 2, 3], [4, 5, 6]])
    turned, row = op(x)
    x += 10
    assert (await turned.numpy()).tolist() == [[1, 4], [2, 5], [3, 6]]
    assert list(await row.numpy()) == [6, 5, 4]


async def test_other_arguments_are_passed_on_each_call_and_not_kept(gpu):
    class Options:
        def __init__(self, by):
            self.by = by

    op = gpu.function(lambda x, options, *, y: x * options.by + y, out=like)
    x, options = gpu.ones(1), Options(2)
    assert [await op(x, one, y=x).item() for one in (options, Options(5))] == [3, 6]
    kept = weakref.ref(options)
    del options
    await until(lambda: kept() is None)


async def test_tensors_may_be_inside_lists_tuples_and_dicts(gpu):
    op = gpu.function(lambda xs, more: xs[0] + xs[1][0] + more["y"], out=lambda xs, more: xs[0])
    x = gpu.ones(1)
    assert await op([x, (x + 1.0,)], {"y": x + 2.0}).item() == 6


async def test_a_function_needs_no_tensor(gpu, xp):
    op = gpu.function(xp.arange, out=lambda n: (n, "int64"))
    assert list(await op(3).numpy()) == [0, 1, 2]


@pytest.mark.parametrize("name", ["float32", "bool", "bfloat16", "float8_e4m3fn"])
async def test_a_result_may_come_from_pytorch(gpu, name):
    def convert(x):
        return torch.from_dlpack(x).to(getattr(torch, name)).T

    host = np.float32([[0, 1, 2], [3, 0, 4]])
    result = gpu.function(convert, out=lambda x: ((3, 2), name))(await gpu.upload(host))
    assert (await result.numpy()).tobytes() == host.T.astype(dtypes.named(name)).tobytes()


async def test_a_blocked_function_delays_only_what_depends_on_it(gpu):
    gate = threading.Event()
    op = gpu.function(lambda x: x if gate.wait(20) else None, out=like)
    x = gpu.ones(1)
    try:
        held = op(x) + 1.0
        for actor in (gpu.blas, gpu.solver, gpu.fft, gpu.attention):
            assert await (await actor.ask(Add(x, 2.0))).item() == 3
        assert await gpu.function(like, out=like)(x).item() == 1
        assert not held.done()
    finally:
        gate.set()
    assert await held.item() == 2


async def test_a_function_waits_for_its_input_and_a_write_for_the_function(serve):
    gpu, latches = await serve()
    op = gpu.function(lambda x: x * 10, out=like)
    warm = op(gpu.ones(1) + 0.0)
    warm += 1.0
    await warm
    with latches.holding(gpu.blas):
        x = gpu.blas.submit(Add(warm, 1.0))
        y = op(x)
        x += 1.0
    assert (await y.item(), await x.item()) == (120, 13)


async def test_a_function_does_not_run_on_a_failed_input(gpu):
    calls = []
    with pytest.raises(ba.IndexOutOfRangeError):
        await gpu.function(calls.append, out=like)(
            ops.embedding(await gpu.upload([9]), gpu.ones(2, 2))
        )
    assert not calls


async def test_an_argument_that_is_kept_stays_valid_until_it_is_let_go(gpu):
    kept, level = [], memory_used(gpu)
    await gpu.function(lambda x: kept.append(x) or x, out=like)(gpu.full(4, 7.0))
    for tensor in [gpu.zeros(4) for _ in range(8)]:
        await tensor
    assert kept.pop().tolist() == [7] * 4
    del tensor
    await memory_falls_to(gpu, level)


class KeywordError(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self.code = code


class RewordingError(Exception):
    def __init__(self, code):
        super().__init__(f"code {code}")


class Abort(BaseException):
    pass


ERRORS = [
    KeyError("key"),
    FileNotFoundError(2, "missing", "name"),
    UnicodeDecodeError("utf-8", b"x", 0, 1, "why"),
    MemoryError("mine"),
    ExceptionGroup("several", [ValueError(1)]),
    KeywordError(code=3),
    RewordingError(3),
    Abort("now"),
    ba.BaracudaError("mine"),
]


async def test_an_exception_reaches_the_caller_as_itself(gpu):
    def fail(x, error):
        if error is not None:
            raise error
        return x

    op, x = gpu.function(fail, out=like), gpu.ones(1)
    for error in ERRORS:
        with pytest.raises(type(error)) as caught:
            await (op(x, error) + 1.0)
        got = caught.value
        assert (type(got), str(got), vars(got)) == (type(error), str(error), vars(error))
        assert "raise error" in "".join(traceback.format_exception(got))
    with pytest.raises(RuntimeError, match="StopIteration"):
        await op(x, StopIteration())
    assert await op(x, None).item() == 1
    assert gpu.health().ok


async def test_a_wrong_result_is_refused(gpu):
    refusals = [
        (lambda x: x[:1], r"returned float32 \(1,\); `out` gave float32 \(2,\)"),
        (lambda x: x.astype("float64"), "returned float64"),
        (lambda x: (x, x), "returned 2 arrays"),
        (lambda x: None, "NoneType is not an array"),
    ]
    for function, words in refusals:
        with pytest.raises(ba.InvalidRequestError, match=words):
            await gpu.function(function, out=like)(gpu.ones(2))


async def test_a_function_cannot_use_the_service(gpu):
    with pytest.raises(ba.InvalidRequestError, match="thread that started it"):
        await gpu.function(lambda x: gpu.ones(1), out=like)(gpu.ones(1))


async def test_misuse_is_refused_at_once(gpu, device):
    for function, out in ((None, like), (like, None), (gpu.synchronize, like)):
        with pytest.raises(ba.InvalidRequestError, match=r"callable|async"):
            gpu.function(function, out=out)
    op = gpu.function(like, out=like)
    with pytest.raises(ba.InvalidRequestError, match="int4"):
        op(gpu.ones(2), gpu.empty(2, dtype="int4"))
    with pytest.raises(ba.InvalidRequestError, match="at most"):
        op(*[gpu.ones(1)] * 1000)
    async with ba.Service(device) as other:
        with pytest.raises(ba.InvalidRequestError, match="another service"):
            op(other.ones(1))


def test_without_cupy_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ba.BaracudaError, match=r"baracuda-actor\[cupy\]"), foreign.scope(0, 0):
        pass


@pytest.mark.cuda
async def test_the_lanes_stream_is_current(gpu, xp):
    streams = []
    op = gpu.function(lambda x: streams.append(xp.cuda.get_current_stream().ptr) or x, out=like)
    await op(op(gpu.ones(1)))
    lanes = gpu._running().lanes
    assert streams == [lanes.backend.stream(lanes.topology.functions[0])] * 2


@pytest.mark.cuda
async def test_a_result_still_being_written_on_another_stream_is_waited_for(gpu):
    def slow(x, value):
        out = torch.from_dlpack(x).clone()
        torch.cuda._sleep(100_000_000)
        return out.fill_(value)

    op, x = gpu.function(slow, out=like), gpu.zeros(1)
    assert [await op(x, value).item() for value in (1, 2)] == [1, 2]


@pytest.mark.cuda
async def test_a_result_may_have_only_the_interface_but_not_be_on_the_host(gpu):
    assert await gpu.function(lambda x: interface_only(x + 1), out=like)(gpu.ones(1)).item() == 2
    with pytest.raises(ba.InvalidRequestError, match="on cpu"):
        await gpu.function(lambda x: x.get(), out=like)(gpu.ones(1))


@pytest.mark.cuda
async def test_a_result_may_come_from_jax(gpu, monkeypatch):
    jnp = import_jax(monkeypatch).numpy
    op = gpu.function(lambda x: jnp.from_dlpack(x) * 2, out=like)
    assert list(await op(gpu.ones(4)).numpy()) == [2] * 4
