"""Exchange with PyTorch, on either backend."""

import weakref

import anyio
import numpy as np
import pytest
import torch

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_protocol import Add, dtypes
from tests.runtime.support import memory_falls_to, memory_used, run_python
from tests.waiting import until

VIEWS = {
    "transposed": lambda x: x.T,
    "offset": lambda x: x[1:, 1:],
    "stepped": lambda x: x[::2, 1::3],
    "empty": lambda x: x[:0],
    "0-d": lambda x: x[2, 3],
}


class Producer:
    """An array of a library that predates DLPack's versions."""

    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


async def test_every_dtype_goes_both_ways_without_a_copy(gpu, device):
    for name in sorted(dtypes.ALL):
        host = np.array([0, 1, 2, 3]).astype(dtypes.named(name))
        tensor = await gpu.upload(host)
        theirs = torch.from_dlpack(await tensor)
        assert (theirs.dtype, theirs.device.type) == (getattr(torch, name), device)
        assert theirs.view(torch.uint8).cpu().numpy().tobytes() == host.tobytes()
        back = await gpu.from_dlpack(theirs)
        assert back.dtype == host.dtype
        assert (await back.numpy()).tobytes() == host.tobytes()
        assert torch.from_dlpack(back).data_ptr() == theirs.data_ptr()


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
async def test_views_keep_their_layout(gpu, device, view):
    host = np.arange(35, dtype=np.float32).reshape(5, 7)
    imported = gpu.from_dlpack(view(torch.tensor(host, device=device)))
    np.testing.assert_array_equal(await (imported + 1).numpy(), view(host) + 1, strict=True)
    exported = torch.from_dlpack(await view(await gpu.upload(host)))
    np.testing.assert_array_equal(exported.cpu().numpy(), view(host), strict=True)


async def test_a_broadcast_array_is_imported_as_it_is(gpu, device):
    tensor = gpu.from_dlpack(torch.tensor([1.0, 2.0], device=device).expand(3, 2))
    assert tensor.strides == (0, 1)
    assert list(await ops.sum(tensor, dim=0).numpy()) == [3, 6]


async def test_each_side_sees_the_writes_of_the_other(gpu, device):
    theirs = torch.zeros(4, device=device)
    ours = gpu.from_dlpack(theirs[1:])
    ours += 2.0
    await ours
    assert theirs.tolist() == [0, 2, 2, 2]
    tensor = await gpu.zeros(2)
    assert torch.from_dlpack(tensor).fill_(5).tolist() == [5, 5]
    assert list(await tensor.numpy()) == [5, 5]


async def test_unversioned_capsules_work_both_ways(gpu, device):
    tensor = await gpu.from_dlpack(Producer(torch.ones(2, device=device)))
    assert torch.from_dlpack(Producer(tensor)).tolist() == [1, 1]


async def test_a_tensor_is_imported_by_its_own_service_and_by_another(gpu, device):
    tensor = await gpu.ones(2)
    assert gpu.from_dlpack(tensor) is tensor
    async with ba.Service(device) as other:
        assert list(await (other.from_dlpack(tensor) + 1.0).numpy()) == [2, 2]


async def test_a_pending_tensor_is_not_exported(serve):
    gpu, latches = await serve()
    x = await (gpu.ones(4) + 0.0)
    with latches.holding(gpu.blas):
        y = gpu.blas.submit(Add(x, 1.0))
        with pytest.raises(BufferError, match="await tensor"):
            torch.from_dlpack(y)
    assert torch.from_dlpack(await y).tolist() == [2] * 4


async def test_exporting_a_failed_tensor_raises_its_error(gpu):
    failed = ops.embedding(await gpu.upload([9]), gpu.ones(2, 2))
    await gpu.synchronize()
    with pytest.raises(ba.IndexOutOfRangeError):
        torch.from_dlpack(failed)


async def test_what_cannot_be_shared_is_refused(gpu):
    x = await gpu.ones(4)
    for tensor in (x[::-1], await ops.cast(x, "int4")):
        with pytest.raises(BufferError, match="`clone` or `cast`"):
            torch.from_dlpack(tensor)
    for options in ({"copy": True}, {"dl_device": (2, 99)}):
        with pytest.raises(BufferError, match="copying would block"):
            x.__dlpack__(**options)


async def test_what_cannot_be_imported_is_refused(gpu, device):
    elsewhere = Producer(torch.ones(1))
    elsewhere.__dlpack_device__ = lambda: (2, 99)
    refusals = [
        (elsewhere, "on cuda:99"),
        ([1.0], "a list is not an array"),
        (torch.empty(2, dtype=torch.uint64, device=device), "not supported"),
        (torch.empty([1] * 9, device=device), "more than 8"),
    ]
    for array, words in refusals:
        with pytest.raises(ba.InvalidRequestError, match=words):
            gpu.from_dlpack(array)


async def test_an_import_lives_for_its_queued_work_and_no_longer(serve, device):
    gpu, latches = await serve()
    await (gpu.ones(4) + 0.0)
    array = torch.ones(4, device=device)
    storage = weakref.ref(array.untyped_storage())
    x = await gpu.from_dlpack(array)
    with latches.holding(gpu.blas):
        y = gpu.blas.submit(Add(x, 1.0))
        del array, x
        await anyio.sleep(0.05)
        assert storage() is not None
    assert list(await y.numpy()) == [2] * 4
    await until(lambda: storage() is None)


@pytest.mark.parametrize("consume", [torch.from_dlpack, lambda tensor: tensor.__dlpack__()])
async def test_memory_returns_when_the_consumer_lets_go(gpu, consume):
    level = memory_used(gpu)
    theirs = consume(await gpu.ones(1000))
    await anyio.sleep(0.05)
    assert memory_used(gpu) == level + 4000
    del theirs
    await memory_falls_to(gpu, level)


async def test_an_export_outlives_its_tensor_and_its_service(device):
    async with ba.Service(device) as gpu:
        theirs = torch.from_dlpack(await gpu.full(100_000, 7.0))
        kept = await gpu.ones(2)
    async with ba.Service(device) as other:
        for tensor in [other.zeros(100_000) for _ in range(8)]:
            await tensor
    assert (theirs.cpu() == 7).all()
    with pytest.raises(ba.ServiceClosedError):
        torch.from_dlpack(kept)
    with pytest.raises(ba.ServiceClosedError):
        gpu.from_dlpack(theirs)


def test_a_process_exits_cleanly_with_memory_still_shared(device):
    script = """
        import asyncio, sys, baracuda_actor as ba

        async def main():
            async with ba.Service(sys.argv[1]) as a, ba.Service(sys.argv[1]) as b:
                return (await a.ones(4)).__dlpack__(), await b.from_dlpack(await a.ones(4))

        kept = asyncio.run(main())
    """
    assert run_python(script, device).stderr == ""


def test_a_process_exits_cleanly_while_pytorch_s_tensors_are_being_released(device):
    script = """
        import asyncio, sys, torch, baracuda_actor as ba

        async def main(device):
            async with ba.Service(device) as gpu:
                return [await gpu.from_dlpack(torch.ones(2**16, device=device)) for _ in range(999)]

        asyncio.run(main(sys.argv[1]))
    """
    assert "terminate" not in run_python(script, device).stderr
