"""Exchange with NumPy, which only the CPU backend can do."""

import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_protocol import dtypes
from tests.interop.test_dlpack import VIEWS


@pytest.fixture(scope="module")
def device():
    return "cpu"


@pytest.mark.parametrize("name", sorted(dtypes.ALL))
async def test_every_dtype_is_imported_without_a_copy(gpu, name):
    host = np.zeros(3, dtypes.named(name))
    tensor = gpu.from_dlpack(host)
    host[1] = 1
    np.testing.assert_array_equal(await tensor.numpy(), host, strict=True)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
async def test_views_go_there_and_back(gpu, view):
    host = np.asarray(view(np.arange(35.0).reshape(5, 7)))
    back = np.from_dlpack(await gpu.from_dlpack(host))
    np.testing.assert_array_equal(back, host, strict=True)
    assert not host.size or (back.ctypes.data, back.strides) == (host.ctypes.data, host.strides)


async def test_a_reversed_array_is_imported(gpu):
    assert list(await (gpu.from_dlpack(np.arange(4)[::-1]) * 2).numpy()) == [6, 4, 2, 0]


async def test_a_read_only_array_stays_so(gpu):
    host = np.frombuffer(bytes(16), np.float32)
    tensor = await gpu.from_dlpack(host)
    with pytest.raises(ba.InvalidRequestError, match="read-only"):
        tensor += 1.0
    with pytest.raises(ba.InvalidRequestError, match="read-only"):
        tensor[1:] = 1.0
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    assert not np.from_dlpack(tensor[1:]).flags.writeable
    async with ba.Service("cpu") as other:
        assert not np.from_dlpack(await other.from_dlpack(tensor)).flags.writeable
    assert list(await (tensor + 1.0).numpy()) == [1] * 4


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.ones(2, ">f4"), "swapped"),
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
        (np.zeros(2, "f4,u1")["f0"], "unevenly"),
        (np.zeros(9, np.uint8)[1:].view(np.float32), "not aligned"),
        (np.ones(2, np.uint64), "uint64"),
        (np.array([None]), "object"),
    ],
)
async def test_an_array_that_cannot_be_shared_is_refused(gpu, array, words):
    with pytest.raises(ba.InvalidRequestError, match=words):
        gpu.from_dlpack(array)


async def test_a_tensor_on_the_cpu_has_no_cuda_interface(gpu):
    assert not hasattr(await gpu.ones(2), "__cuda_array_interface__")
