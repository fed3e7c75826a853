"""Host arrays through messages and the ring, and other libraries' through exported memory."""

import asyncio
import gc
import os

import anyio
import ml_dtypes
import numpy as np
import pytest
import torch

import baracuda_actor as ba
from baracuda_actor.worker.copies import RING
from baracuda_actor.worker.premises import INLINE_SIZE
from tests.interop.support import import_cupy, interface_only
from tests.interop.test_dlpack import VIEWS
from tests.loaders import files
from tests.pipelines.serving import on_every_loop, run_on
from tests.pool.hosting import MIB, descriptors_of
from tests.runtime.support import memory_falls_to

RING_SIZE = RING.slots * RING.slot_size


def noise(size):
    return np.frombuffer(np.random.default_rng(size).bytes(size), np.uint8)


@pytest.mark.parametrize("limit", [1, INLINE_SIZE, RING.slot_size, RING_SIZE])
async def test_sizes_around_each_limit(session, limit):
    for size in (limit - 1, limit, limit + 1):
        x = await session.upload(host := noise(size))
        assert np.array_equal(await x.numpy(), host)
        assert np.array_equal(await x[3:].numpy(), host[3:])


@pytest.mark.parametrize("rows", [3, 1500])
async def test_strided_mapped_and_converted_arrays(session, tmp_path, rows):
    host = noise(rows * 2002).reshape(rows, 2002)
    np.save(tmp_path / "host.npy", host)
    for source in host.T[::-2], np.load(tmp_path / "host.npy", mmap_mode="r")[:, 1:]:
        for dtype in (np.float64, ml_dtypes.bfloat16):
            out = np.zeros((*source.shape, 2), dtype)
            await (await session.upload(source, dtype)).numpy(out=out[..., 0])
            assert np.array_equal(out[..., 0], source) and not out[..., 1].any()


@on_every_loop
def test_transfers_share_the_ring_on_any_loop(hosted_pools, loop):
    async def client(gpu, size):
        host = noise(size)
        assert np.array_equal(await (await gpu.upload(host) + 1).numpy(), host + 1)

    async def main():
        async with hosted_pools.get().session() as gpu, anyio.create_task_group() as group:
            for size in (5, INLINE_SIZE, 9 * MIB, *range(MIB, MIB + 12)):
                group.start_soon(client, gpu, size)

    run_on(loop, main)


async def test_a_write_never_falls_between_the_pieces_of_a_download(session):
    x, out = await session.ones(2 * RING_SIZE, dtype="uint8"), np.zeros(2 * RING_SIZE, np.uint8)
    download = asyncio.create_task(x.numpy(out=out))
    while not out[0]:
        await asyncio.sleep(0)
    x += 1
    await download
    assert out.min() == out.max()


async def test_transfers_that_are_cancelled_midway_give_back_their_slots_and_memory(session):
    host = noise(RING_SIZE + MIB)
    x = await session.upload(host)
    for turns in (1, 5, 50, 500):
        tasks = [asyncio.create_task(one) for one in (session.upload(host), x.numpy())]
        for _ in range(turns):
            await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    assert np.array_equal(await x.numpy(), host)
    del x, task, tasks
    gc.collect()  # A cancelled task and its traceback form a cycle, which holds its tensors.
    await memory_falls_to(session, MIB)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool, torch.complex64])
async def test_pytorchs_arrays_go_there_and_back(session, device, view, dtype):
    whole = (torch.arange(35, device=device).reshape(5, 7) % 5).to(dtype)
    for ours in session.from_dlpack(view(whole)), view(session.from_dlpack(whole)):
        back = torch.from_dlpack(await ours)
        assert (back.dtype, back.device) == (dtype, whole.device) and back.equal(view(whole))


async def test_each_crossing_is_a_copy(session, device):
    theirs = torch.ones(1, device=device).expand(3, 4)
    ours = await session.from_dlpack(theirs)
    exported = torch.from_dlpack(ours)
    theirs[0, 0] = 5
    ours += 1
    assert (await ours.numpy() == 2).all() and (exported == 1).all()


async def test_requests_keep_their_order_behind_an_import(session, device):
    total = session.zeros(MIB)
    for number in range(1, 5):
        total *= 10
        total += session.from_dlpack(torch.full((MIB,), float(number), device=device))
        assert session.statistics().device == session.device
    assert (await total.numpy() == 1234).all()


async def test_imports_that_the_worker_has_yet_to_take_hold_few_descriptors(hosted_pools, device):
    hosted, theirs = hosted_pools.get(), torch.ones(1, device=device)
    async with hosted.session() as gpu:
        before = descriptors_of(os.getpid())
        with hosted.stopped():
            for _ in range(40):  # More than the socket takes.
                await gpu.upload(noise(INLINE_SIZE))
            *_, last = [gpu.from_dlpack(theirs) for _ in range(50)]
            with pytest.raises(ba.DeadlineError), gpu.deadline(0.05):
                await last
            assert descriptors_of(os.getpid()) < before + 10
        assert await last.item() == 1


async def test_any_thread_may_export(session, device):
    x = await session.arange(6)
    exports = await asyncio.gather(*(asyncio.to_thread(torch.from_dlpack, x) for _ in range(4)))
    assert [one.tolist() for one in exports] == [[*range(6)]] * 4


async def test_numpys_arrays_cross_only_to_the_cpu(session, device):
    host = np.arange(12.0).reshape(3, 4)[::-1, ::-2]
    if device == "cpu":
        assert np.array_equal(np.from_dlpack((await session.from_dlpack(host))[::-1]), host[::-1])
    else:
        with pytest.raises(ba.InvalidRequestError, match="cpu"):
            session.from_dlpack(host)


@pytest.mark.cuda
async def test_cupys_arrays_cross_by_either_protocol(session):
    cupy = import_cupy()
    theirs = cupy.arange(35, dtype="float32").reshape(5, 7)[1:, ::2]
    for array in theirs, interface_only(theirs):
        ours = await (session.from_dlpack(array) + 1.0)
        for back in cupy.from_dlpack(ours.T), cupy.asarray(ours.T):
            assert back.tolist() == (theirs.T + 1).tolist()


async def test_an_export_leaves_the_thread_s_context_as_it_was(session):
    if session.device == "cpu":
        pytest.skip("the CPU has no contexts")
    from cuda.bindings import driver

    def export(x):
        driver.cuInit(0)
        driver.cuCtxSetCurrent(driver.CUcontext(0))
        x.__dlpack__()
        return int(driver.cuCtxGetCurrent()[1])

    assert await asyncio.to_thread(export, await session.ones(3)) == 0


async def test_model_files_load_through_a_session(session, tmp_path):
    arrays = files.plain_arrays()
    path = files.write_safetensors(tmp_path / "model.safetensors", arrays)
    await files.assert_holds(await ba.load_safetensors(session, path), arrays)
    path = files.write_gguf(tmp_path / "model.gguf", arrays)
    await files.assert_holds(await ba.load_gguf(session, path), arrays)
