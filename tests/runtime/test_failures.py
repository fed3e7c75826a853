"""A bad request fails with whatever depends on it, and nothing else does."""

import dataclasses
import gc

import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_actor.failure import Failure
from baracuda_protocol import Add, Zeros
from tests.runtime.support import memory_falls_to, memory_used, run_python

MIB = 2**20


async def bad_rows(gpu):
    return ops.embedding(await gpu.upload([0, 2]), gpu.ones(2, 3))


async def test_an_error_in_the_data_reaches_every_dependent(serve, completion):
    gpu, _ = await serve(completion=completion)
    bad = await bad_rows(gpu)
    dependents = [bad, bad[0], gpu.fft.submit(Add(bad, 1.0)), ops.sum(bad @ bad.T)]
    for tensor in dependents:
        with pytest.raises(ba.IndexOutOfRangeError, match="index 2"):
            await tensor.numpy()
    with pytest.raises(IndexError):
        await (bad + 1)  # Also when it is submitted after the failure is known.
    assert await ops.embedding(await gpu.upload([1]), gpu.ones(2, 1)).item() == 1


@pytest.mark.parametrize("write", ["operator", "index"])
async def test_a_failed_write_raises_once_and_leaves_its_destination(gpu, write):
    x = gpu.full((2, 3), 5.0)
    other_view = x[:, :1]
    if write == "operator":
        x += await bad_rows(gpu)
    else:
        x[1:] = (await bad_rows(gpu))[0]
    with pytest.raises(ba.IndexOutOfRangeError):
        await (other_view + 1).numpy()
    assert (await other_view.numpy() == 5).all()
    x += 1
    assert (await x.numpy() == 6).all()


async def test_a_write_reports_an_error_that_was_already_raised_elsewhere(gpu):
    x, bad = gpu.zeros(2, 3), await bad_rows(gpu)
    with pytest.raises(IndexError):
        await bad
    x += bad
    with pytest.raises(IndexError):
        await x
    assert (await x.numpy() == 0).all()


async def test_each_destination_of_failed_writes_reports_its_own(gpu):
    x, y = gpu.zeros(2, 3), gpu.zeros(2, 3)
    for row in x:
        row += (await bad_rows(gpu))[0]
    y += x
    for tensor in (x, y):
        with pytest.raises(IndexError):
            await tensor
        assert not (await tensor.numpy()).any()


async def test_a_result_that_is_never_awaited_is_logged_once(gpu, caplog):
    seen, unseen = await bad_rows(gpu) + 1, (await bad_rows(gpu) + 1) * 2
    with pytest.raises(IndexError):
        await seen
    await gpu.synchronize()
    del seen, unseen
    gc.collect()
    (record,) = [record for record in caplog.records if "never awaited" in record.message]
    assert isinstance(record.exc_info[1], ba.IndexOutOfRangeError)


async def test_a_request_past_the_memory_limit_fails_with_its_consumers(serve):
    gpu, _ = await serve(memory_limit=100 * MIB)
    await memory_falls_to(gpu, 0)
    kept = await gpu.zeros(MIB, dtype="uint8")
    large = gpu.zeros(100 * MIB, dtype="uint8")
    with pytest.raises(ba.OutOfMemoryError, match=r"104,857,600 bytes.*uses 1,048,576"):
        await gpu.fft.ask(Add(large[:4], 1))
    assert memory_used(gpu) == MIB and await ops.sum(kept).item() == 0


async def test_a_request_larger_than_the_device_is_refused(gpu):
    with pytest.raises(MemoryError):
        await gpu.zeros(2**50)
    assert await gpu.ones(()).item() == 1


async def test_memory_freed_on_one_actor_serves_another(serve):
    gpu, _ = await serve(memory_limit=100 * MIB)
    for _ in range(10):
        await gpu.blas.ask(Zeros((60 * MIB,), dtype="uint8"))
        assert await (await gpu.fft.ask(Zeros((80 * MIB,), dtype="uint8")))[-1].item() == 0


async def test_a_long_chain_holds_only_its_live_tensors(serve):
    gpu, _ = await serve(memory_limit=64 * MIB)
    x = gpu.zeros(MIB)
    for _ in range(200):
        x = x + 1
    assert await x[-1].item() == 200
    del x
    await memory_falls_to(gpu, 0)


async def test_tensors_of_two_services_do_not_mix(gpu, device):
    async with ba.Service(device) as other:
        with pytest.raises(ba.InvalidRequestError, match="another service"):
            gpu.ones(2) + other.ones(2)


async def test_values_cannot_be_read_without_awaiting(gpu):
    with pytest.raises(TypeError, match=r"await tensor\.item"):
        bool(gpu.ones(1))
    with pytest.raises(TypeError, match=r"await tensor\.numpy"):
        np.asarray(gpu.ones(1))


def test_each_error_is_also_the_builtin_that_callers_catch():
    builtins = {
        ba.InvalidRequestError: ValueError,
        ba.IndexOutOfRangeError: IndexError,
        ba.LinAlgError: np.linalg.LinAlgError,
        ba.OutOfMemoryError: MemoryError,
        ba.DeadlineError: TimeoutError,
    }
    assert all(issubclass(ours, builtin) for ours, builtin in builtins.items())
    errors = [getattr(ba, name) for name in ba.__all__ if name.endswith("Error")]
    assert all(issubclass(error, ba.BaracudaError) for error in errors)


@pytest.mark.cuda
def test_a_device_fault_settles_every_future(completion):
    run_python(
        """
        import asyncio, sys, time
        import baracuda_actor as ba
        from baracuda_protocol import Add
        from tests.latch import Fault

        async def main():
            settings = ba.Settings(completion=sys.argv[1])
            async with ba.Service("cuda", settings) as gpu, ba.Service("cuda") as other:
                x = await (gpu.ones(4) + 1.0)
                fault = gpu.blas.submit(Fault())
                behind = [gpu.blas.submit(Add(x, 1.0)) for _ in range(10)]
                behind += [actor.submit(Add(behind[-1], 1.0)) for actor in (gpu.fft, gpu.solver)]
                (first,) = await asyncio.gather(fault, return_exceptions=True)
                start = time.monotonic()
                errors = [first, *await asyncio.gather(*behind, return_exceptions=True)]
                assert time.monotonic() - start < 1
                assert all(isinstance(error, ba.DeviceFaultError) for error in errors), errors
                assert gpu.health().state == "faulted" and not gpu.health()
                while other.health():  # It is idle, and must find out by itself.
                    await asyncio.sleep(0.05)
                    assert time.monotonic() - start < 10
                try:
                    x + 1.0
                except ba.DeviceFaultError as error:
                    assert "CUDA_ERROR_ASSERT" in str(error)
                else:
                    raise AssertionError("a request was taken after the fault")

        asyncio.run(main())
        """,
        completion,
    )


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    code: int


class KeywordError(OSError):
    def __new__(cls, *, code):
        return super().__new__(cls)

    def __init__(self, *, code):
        self.code = code


class SlottedError(Exception):
    __slots__ = ("code",)

    def __init__(self, *, code):
        self.code = code


@pytest.mark.parametrize("kind", [FrozenError, KeywordError, SlottedError])
def test_each_awaiter_gets_its_own_copy_of_any_exception(kind):
    original = kind(code=7)
    raised = Failure(original).error()
    assert raised is not original and (type(raised), raised.code) == (kind, 7)
