"""Requests wait for what they depend on, and for nothing else."""

import anyio
import numpy as np

from baracuda_actor import ops
from baracuda_actor.topology import Route
from baracuda_protocol import Add, Clone, Full, Matmul, Mul, Softmax
from baracuda_protocol.in_place import AddInPlace


def actor_of(gpu, tensor):
    """The actor whose newest work made the tensor."""
    lanes = gpu._running().lanes
    route = Route.to(lanes.topology.owners["imports"], follow=lanes.topology.actor_lanes)
    return lanes.topology.names[lanes.group.route([tensor.handle], route)]


async def test_messages_functions_and_operators_make_one_chain(gpu):
    host_x, host_w = np.random.default_rng(0).standard_normal((2, 8, 8), np.float32)
    x, w = await gpu.upload(host_x), await gpu.upload(host_w)
    y = await gpu.blas.ask(Matmul(x, w))
    assert y.done()
    z = ops.exp(gpu.submit(Softmax(y, dim=-1)) @ w + 1.0)
    assert (z.shape, z.dtype, z.strides) == ((8, 8), np.float32, (8, 1))
    powers = np.exp(host_x @ host_w)
    expected = np.exp(powers / powers.sum(-1, keepdims=True) @ host_w + 1)
    np.testing.assert_allclose(await z.numpy(), expected, rtol=1e-4)


async def test_a_held_actor_does_not_delay_another(serve, completion):
    gpu, latches = await serve(completion=completion)
    x = await gpu.fft.ask(Add(gpu.ones(4), 0.0))
    with latches.holding(gpu.blas):
        assert list(await (await gpu.fft.ask(Add(x, 1.0))).numpy()) == [2] * 4


async def test_requests_that_trickle_to_a_held_actor_do_not_delay_another(serve):
    gpu, latches = await serve()
    x = await gpu.fft.ask(Add(gpu.ones(4), 0.0))
    with latches.holding(gpu.blas):
        for _ in range(100):  # The lane goes idle after each, and asks for a callback.
            gpu.blas.submit(Add(x, 1.0))
            await anyio.sleep(0.001)
        assert list(await (await gpu.fft.ask(Add(x, 1.0))).numpy()) == [2] * 4


async def test_a_quick_request_does_not_wait_for_a_later_held_one(serve, completion):
    gpu, latches = await serve(completion=completion)
    x = await (gpu.ones(4) + 0.0)
    quick = gpu.blas.submit(Add(x, 1.0))
    with latches.holding(gpu.blas):
        consumer = gpu.fft.submit(Add(quick, 1.0))
        assert list(await quick.numpy()) == [2] * 4
        assert list(await consumer.numpy()) == [3] * 4


async def test_a_quick_request_does_not_wait_for_a_later_one_whose_input_is_held(serve):
    gpu, latches = await serve()
    x = await (gpu.ones(4) + 0.0)
    with latches.holding(gpu.blas) as latch:
        slow = gpu.blas.submit(Add(x, 1.0))
        await latch.entered()
        quick = [gpu.fft.submit(Add(x, 1.0)) for _ in range(50)]
        gpu.fft.submit(Add(slow, 1.0))
        assert list(await quick[-1].numpy()) == [2] * 4


async def test_a_pending_tensor_is_a_valid_input_to_any_actor(serve, completion):
    gpu, latches = await serve(completion=completion)
    x = await (gpu.ones(4) + 0.0)
    with latches.holding(gpu.blas) as latch:
        for actor in (gpu.blas, gpu.solver, gpu.fft, gpu.attention, gpu.blas, gpu.elementwise):
            x = actor.submit(Add(x, 1.0))
        await latch.entered()
        assert not x.done() and "pending" in repr(x)
    assert list(await x.numpy()) == [7] * 4


async def test_a_dropped_tensor_is_not_reused_under_its_reader(serve):
    gpu, latches = await serve()
    x = await gpu.elementwise.ask(Full((1 << 16,), 7.0))
    await ops.clone(x)
    with latches.holding(gpu.blas):
        copy = gpu.blas.submit(Clone(x))
        del x
        others = [await gpu.elementwise.ask(Full((1 << 16,), -1.0)) for _ in range(20)]
    assert (await copy.numpy() == 7).all() and (await others[-1].numpy() == -1).all()


async def test_a_write_in_place_waits_for_an_earlier_read(serve):
    gpu, latches = await serve()
    x = await gpu.elementwise.ask(Full((4, 4), 1.0))
    await ops.clone(x)
    await gpu.fft.ask(AddInPlace(x[1], 0.0))
    with latches.holding(gpu.blas) as latch:
        before = gpu.blas.submit(Clone(x))
        gpu.fft.submit(AddInPlace(x[1], 5.0))
        await latch.entered()
        assert not x.done()
    assert (await before.numpy() == 1).all()
    assert list((await x.numpy())[:, 0]) == [1, 6, 1, 1]


async def test_a_download_is_not_held_up_by_one_whose_source_is_held(serve):
    gpu, latches = await serve()
    ready = await gpu.fft.ask(Full((1 << 20,), 2.0))
    async with anyio.create_task_group() as tasks:
        with latches.holding(gpu.blas):
            tasks.start_soon(gpu.blas.submit(Full((1 << 20,), 1.0)).numpy)
            await anyio.lowlevel.checkpoint()
            assert (await ready.numpy() == 2).all()


async def test_work_follows_its_data_unless_it_needs_a_library(gpu):
    x = await gpu.upload(np.eye(4, dtype=np.float32))
    assert actor_of(gpu, x * 2) == "elementwise"
    product = x @ x
    assert actor_of(gpu, product) == actor_of(gpu, product * 2) == "blas"
    assert actor_of(gpu, product * 3) == "elementwise"  # It is no longer the newest there.
    assert actor_of(gpu, ops.cholesky(x * 2)) == "solver"
    assert actor_of(gpu, ops.fft(x * 2)) == "fft"
    assert actor_of(gpu, ops.scaled_dot_product_attention(x, x, x)) == "attention"


async def test_more_requests_than_a_stream_may_hold(serve, completion):
    gpu, latches = await serve(completion=completion)
    x = await (gpu.zeros(3) + 0.0)
    with latches.holding(gpu.blas):
        for _ in range(3000):
            x = gpu.blas.submit(Add(x, 1.0))
    await gpu.synchronize()
    assert x.done() and list(await x.numpy()) == [3000] * 3


async def test_many_clients_each_get_their_own_result(serve, completion):
    gpu, _ = await serve(completion=completion)
    actors = (gpu.blas, gpu.solver, gpu.fft, gpu.elementwise, gpu.attention)
    totals = {}

    async def client(number):
        x = await gpu.upload([number])
        for step in range(10):
            x = await actors[(number + step) % 5].ask(Mul(x, 2))
        totals[number] = await x.item()

    async with anyio.create_task_group() as tasks:
        for number in range(200):
            tasks.start_soon(client, number)
    assert totals == {number: number * 1024 for number in range(200)}
