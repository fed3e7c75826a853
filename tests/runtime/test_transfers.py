"""Arrays as users really make them reach the device unchanged, and come back."""

import asyncio
import gc
import threading
import weakref

import anyio
import ml_dtypes
import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_actor.staging import pieces
from baracuda_protocol.in_place import AddInPlace
from tests.waiting import until

MIB = 2**20


def read_only(array):
    array.flags.writeable = False
    return array


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "plain": lambda array: array,
    "fortran": np.asfortranarray,
    "permuted": lambda array: array.transpose(2, 0, 1),
    "stepped": lambda array: array[::2, 1:, ::-3],
    "big-endian": lambda array: array.astype(">f4"),
    "read-only": read_only,
    "misaligned": misaligned,
    "broadcast": lambda array: np.broadcast_to(array[:1], array.shape),
    "unmasked": np.ma.masked_array,
}


@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 50, 70), (3, 700, 501)])
async def test_every_form_of_an_array_gives_the_same_tensor(serve, shape, tmp_path):
    gpu, _ = await serve(staging_size=MIB, copy_threads=3)
    array = np.random.default_rng(0).standard_normal(shape, np.float32)
    np.save(tmp_path / "array.npy", array)
    mapped = np.load(tmp_path / "array.npy", mmap_mode="r")
    for name, host in {"mapped": mapped, **{n: f(array.copy()) for n, f in FORMS.items()}}.items():
        tensor = await gpu.upload(host)
        assert tensor.dtype == np.float32 and tensor.layout.is_contiguous, name
        np.testing.assert_array_equal(await tensor.numpy(), host, err_msg=name)


@pytest.mark.parametrize(
    "data", [[[1, 2], [3, 4]], [0.5, 1], (True, False), [1j], [], [[], []], 3, np.float16(2)]
)
async def test_lists_and_numbers_upload_as_numpy_reads_them(gpu, data):
    np.testing.assert_array_equal(await (await gpu.upload(data)).numpy(), data, strict=True)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [("float32", 1000.5), (ml_dtypes.bfloat16, 1000), ("float8_e4m3fn", 448), ("int4", 7)],
)
async def test_upload_converts_as_cast_does(gpu, dtype, expected):
    tensor = await gpu.upload([1000.5, -1, 0], dtype)
    assert tensor.dtype == np.dtype(dtype)
    assert (await tensor.numpy()).astype(float).tolist() == [expected, -1, 0]


@pytest.mark.parametrize(
    ("data", "dtype", "cause"),
    [
        ([[1, 2], [3]], None, "rows"),
        (["1"], None, "expected numbers"),
        ([1, None], None, "expected numbers"),
        (np.ma.masked_array([1, 2], [0, 1]), None, "masked"),
        (np.ones(2, np.uint64), None, "uint64 is not supported"),
        (np.ones((1,) * 9), None, "more than 8"),
        ([1j], "float32", "imaginary"),
        ([1], "floaty", "floaty"),
    ],
)
async def test_what_is_not_an_array_of_numbers_is_refused(gpu, data, dtype, cause):
    with pytest.raises(ba.InvalidRequestError, match=cause):
        await gpu.upload(data, dtype)


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("size", [10, 50_000, 20 * MIB])
async def test_the_array_may_be_reused_once_upload_returns(gpu, size, pinned):
    host = await gpu.pinned_empty(size, "uint8") if pinned else np.empty(size, np.uint8)
    tensors = []
    for value in range(4):
        host[:] = value
        tensors.append(await gpu.upload(host))
    for value, tensor in enumerate(tensors):
        assert await tensor.numpy(out=host) is host and (host == value).all()


@pytest.mark.parametrize("rows", [4, 1000])
async def test_a_view_downloads_into_a_strided_array(gpu, rows):
    host = np.arange(rows * 300, dtype=np.int32).reshape(rows, 300)
    tensor, out = await gpu.upload(host), np.zeros((rows, 600), np.int32)
    await tensor.numpy(out=out[:, ::2])
    assert (out[:, ::2] == host).all() and not out[:, 1::2].any()
    assert (await tensor.T.numpy() == host.T).all()
    assert (await tensor[1, 3:].numpy() == host[1, 3:]).all()


@pytest.mark.parametrize("out", [np.ones(3, "f4"), np.ones(2), read_only(np.ones(2, "f4")), [0, 0]])
async def test_an_unfit_destination_is_refused(gpu, out):
    with pytest.raises(ba.InvalidRequestError, match=r"shape \(2,\) and dtype float32"):
        await gpu.ones(2).numpy(out=out)


async def test_more_transfers_at_once_than_there_are_slots(gpu):
    wrong = []

    async def client(number):
        tensor = await gpu.upload(np.full(20_000, number))
        wrong.extend(set(await (tensor + 1).numpy()) - {number + 1})

    async with anyio.create_task_group() as tasks:
        for number in range(200):
            tasks.start_soon(client, number)
    assert not wrong


async def test_a_download_overtaken_by_a_held_write_holds_up_no_other_copy(serve):
    gpu, latches = await serve()
    x = await gpu.blas.ask(AddInPlace(gpu.zeros(MIB), 0.0))
    await ops.clone(x)
    first = latches.hold(gpu.fft)
    gpu.fft.submit(AddInPlace(x, 1.0))
    download = asyncio.create_task(x.numpy())
    await first.entered()
    await asyncio.sleep(0)
    with latches.holding(gpu.blas):
        gpu.blas.submit(AddInPlace(x, 1.0))
        first.open()
        for _ in range(10):
            assert (await (await gpu.upload(np.ones(MIB))).numpy() == 1).all()
    assert set(await download) == {2}


async def test_a_cancelled_download_has_stopped_writing_when_it_raises(gpu):
    x, out = await gpu.ones(50 * MIB), np.zeros(50 * MIB, np.float32)
    download = asyncio.create_task(x.numpy(out=out))
    while not out[0] and not download.done():
        await asyncio.sleep(0)
    download.cancel()
    await asyncio.gather(download, return_exceptions=True)
    out[-1] = 5
    await gpu.synchronize()
    assert out[-1] == 5


@pytest.mark.filterwarnings("error::RuntimeWarning")
async def test_a_conversion_that_raises_fails_only_its_upload(serve):
    gpu, _ = await serve(staging_size=MIB, copy_threads=3)
    host = np.arange(float(MIB))
    with pytest.raises((ba.BaracudaError, RuntimeWarning), match="invalid value encountered"):
        await gpu.upload(np.where(host == MIB // 2, np.nan, host), "int32")
    assert (await (await gpu.upload(host, "int32")).numpy() == host).all()


async def test_a_closed_service_keeps_no_copying_threads_or_buffers(device):
    before = set(threading.enumerate())
    async with ba.Service(device) as gpu:
        assert (await (await gpu.upload(np.ones(MIB))).numpy() == 1).all()
        helpers = [x for x in set(threading.enumerate()) - before if x.name == "baracuda-copy"]
        transfers = gpu._running().transfers
        parts = [weakref.ref(part) for part in (transfers, transfers._up, transfers._down)]
    del gpu, transfers
    assert len(helpers) == 14 and not any(helper.is_alive() for helper in helpers)
    await until(lambda: not gc.collect() and not any(part() for part in parts))


async def test_a_pinned_array_outlives_its_service(device):
    async with ba.Service(device) as gpu:
        host = await gpu.pinned_empty((2, 3))
        await gpu.ones(2, 3).numpy(out=host)
    assert host.sum() == 6


@pytest.mark.parametrize("limit", [1, 5, 24, 59, 120, 500])
def test_pieces_cover_an_array_in_row_major_order(limit):
    array = np.arange(120).reshape(6, 5, 4).transpose(2, 0, 1)
    flat = np.full(120, -1)
    for first, piece in pieces(array, limit):
        assert piece.size <= limit
        flat[first : first + piece.size] = piece.ravel()
    assert (flat == array.ravel()).all()
