"""Streams, CuPy, JAX and `__cuda_array_interface__`."""

import contextlib

import anyio
import numpy as np
import pytest
import torch

import baracuda_actor as ba
from baracuda_protocol import dtypes
from tests.interop.support import import_cupy, import_jax, interface_only
from tests.interop.test_dlpack import VIEWS
from tests.runtime.support import memory_falls_to, memory_used

pytestmark = pytest.mark.cuda

LATE_WRITE = """
extern "C" __global__ void late_write(volatile int* open, float* out, float value) {
    long long start = clock64();
    while (!*open && clock64() - start < 20000000000LL) __nanosleep(10000);
    out[threadIdx.x] = value;
}
"""


@pytest.fixture
def cupy():
    return import_cupy()


@pytest.fixture
async def writing(gpu, cupy):
    """Fills four floats with 7 on a stream, but not until the block ends."""
    kernel, flag = cupy.RawKernel(LATE_WRITE, "late_write"), await gpu.pinned_empty(1, "int32")

    @contextlib.contextmanager
    def write(stream, address):
        flag[0] = 0
        arguments = (np.uint64(flag.ctypes.data), np.uint64(address), np.float32(7))
        kernel((1,), (4,), arguments, stream=stream)
        try:
            yield
        finally:
            flag[0] = 1
            stream.synchronize()

    return write


@pytest.mark.parametrize("library", ["cupy", "torch", "interface"])
async def test_an_array_still_being_written_is_used_at_once(gpu, cupy, writing, library):
    stream = cupy.cuda.Stream(non_blocking=True)
    array = torch.zeros(4, device="cuda") if library == "torch" else cupy.zeros(4, "float32")
    address = array.data_ptr() if library == "torch" else array.data.ptr
    await (gpu.from_dlpack(array) + 1.0)
    with writing(stream, address):
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)), stream:
            result = gpu.from_dlpack(interface_only(array) if library == "interface" else array)
        result = result + 1.0
        await anyio.sleep(0.1)
        assert not result.done()
    assert list(await result.numpy()) == [8] * 4


async def test_memory_is_kept_for_work_that_a_consumer_has_queued(gpu, cupy, writing):
    stream, level = cupy.cuda.Stream(non_blocking=True), memory_used(gpu)
    tensor = await gpu.zeros(4)
    with stream:
        array = cupy.from_dlpack(tensor)
    with writing(stream, array.data.ptr):
        del array, tensor
        await anyio.sleep(0.1)
        assert memory_used(gpu) > level
    await memory_falls_to(gpu, level)


async def test_cupy_shares_each_of_numpys_dtypes(gpu, cupy):
    for name in sorted(dtypes.ALL - dtypes.FLOAT8 - {"bfloat16"}):
        host = np.arange(4).astype(name)
        array = cupy.asarray(host)
        tensor = await gpu.from_dlpack(array)
        np.testing.assert_array_equal(await tensor.numpy(), host, strict=True)
        for back in (cupy.from_dlpack(tensor), cupy.asarray(tensor)):
            assert (back.data.ptr, back.dtype) == (array.data.ptr, host.dtype)


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
async def test_views_are_shared_with_cupy(gpu, cupy, protocol):
    offer = interface_only if protocol == "interface" else lambda array: array
    take = cupy.asarray if protocol == "interface" else cupy.from_dlpack
    host = np.arange(35, dtype=np.float32).reshape(5, 7)
    theirs, ours = cupy.asarray(host), await gpu.upload(host)
    for view in VIEWS.values():
        np.testing.assert_array_equal(take(await view(ours)).get(), view(host), strict=True)
    for view in [*VIEWS.values(), lambda x: x[::-1, ::-2]]:
        imported = gpu.from_dlpack(offer(view(theirs)))
        assert all(abs(stride) <= 14 for stride in imported.strides)
        np.testing.assert_array_equal(await imported.numpy(), view(host), strict=True)


async def test_the_interface_keeps_memory_past_closing(cupy):
    async with ba.Service("cuda") as gpu:
        array = cupy.asarray(await gpu.full(4, 7.0))
        theirs = torch.as_tensor(await gpu.full(4, 8.0), device="cuda")
    assert (array.get().tolist(), theirs.tolist()) == ([7] * 4, [8] * 4)


async def test_services_come_and_go_while_another_thread_drops_their_loans(cupy):
    """A loan's free reaches the memory pool after its service has closed."""
    loans = []
    for turn in range(20):
        async with anyio.create_task_group() as tasks, ba.Service("cuda") as gpu:
            tasks.start_soon(anyio.to_thread.run_sync, loans.clear)
            lent = [cupy.from_dlpack(await gpu.full(2**16, float(turn))) for _ in range(8)]
            assert await (gpu.ones(2**20).sum()).item() == 2**20
        assert all(array[-1].get() == turn for array in lent)
        loans, lent = lent, None


async def test_the_interface_carries_read_only_and_refuses_bfloat16(gpu, cupy):
    array = cupy.asarray(np.ones(4, np.float32))
    tensor = await gpu.from_dlpack(interface_only(array, data=(array.data.ptr, True), stream=2))
    assert tensor.__cuda_array_interface__["data"] == (array.data.ptr, True)
    with pytest.raises(ba.InvalidRequestError, match="read-only"):
        tensor += 1.0
    with pytest.raises(BufferError, match="only DLPack"):
        hasattr(await gpu.empty(2, dtype="bfloat16"), "__cuda_array_interface__")


async def test_an_array_on_the_other_side_is_refused(gpu):
    for array in (np.ones(2), torch.ones(2)):
        with pytest.raises(ba.InvalidRequestError, match=r"on cpu.*upload"):
            gpu.from_dlpack(array)
    async with ba.Service("cpu") as host:
        with pytest.raises(ba.InvalidRequestError, match="on cuda:0"):
            host.from_dlpack(await gpu.ones(2))


async def test_jax_shares_both_ways(gpu, monkeypatch):
    jnp = import_jax(monkeypatch).numpy
    for name in ("float32", "bfloat16", "int32"):
        host = np.arange(6).reshape(2, 3).astype(dtypes.named(name))
        array = jnp.asarray(host) * 2
        tensor = gpu.from_dlpack(array)
        result = await (tensor + 1)
        assert torch.from_dlpack(await tensor).data_ptr() == array.unsafe_buffer_pointer()
        back = jnp.from_dlpack(result)
        assert back.unsafe_buffer_pointer() == torch.from_dlpack(result).data_ptr()
        assert back.dtype == host.dtype
        assert np.asarray(back).astype(int).tolist() == [[1, 3, 5], [7, 9, 11]]
