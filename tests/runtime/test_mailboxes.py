"""Back-pressure."""

import asyncio

import pytest

import baracuda_actor as ba
from baracuda_protocol import Add, Full
from baracuda_protocol.in_place import AddInPlace


async def test_submit_raises_and_send_waits_in_order(serve):
    gpu, latches = await serve(mailbox_size=8)
    x = await gpu.blas.ask(Add(gpu.ones(1), 0.0))
    order = []

    async def sender(number):
        result = await gpu.blas.send(Add(x, float(number)))
        order.append(number)
        return await result.item()

    with latches.holding(gpu.blas):
        for _ in range(7):
            gpu.blas.submit(Add(x, 1.0))
        with pytest.raises(ba.MailboxFullError, match=r"blas.*8.*wait_for_room"):
            gpu.blas.submit(Add(x, 1.0))
        senders = asyncio.gather(*map(sender, range(1000)))
        await gpu.fft.ask(Add(x, 1.0))
        assert not order
    assert await senders == [number + 1 for number in range(1000)]
    assert order == list(range(1000))


async def test_wait_for_room_paces_a_loop_of_ops(serve):
    gpu, _ = await serve(mailbox_size=4)
    x = gpu.zeros(2)
    for _ in range(500):
        await gpu.wait_for_room(2)
        x = (x + 3) - 1
    assert list(await x.numpy()) == [1000, 1000]


@pytest.mark.parametrize("n", [5, -1, 1.5])
async def test_wait_for_room_refuses_what_can_never_be(serve, n):
    gpu, _ = await serve(mailbox_size=4)
    with pytest.raises(ba.InvalidRequestError, match="holds 4"):
        await gpu.wait_for_room(n)


async def test_a_mailbox_of_one_still_serves_everything(serve):
    gpu, _ = await serve(mailbox_size=1)

    async def client(number):
        x = await gpu.upload([[number, 0], [1, 0]])
        return (await (await gpu.send(Add(x, 1))).T.numpy())[0].tolist()

    assert await asyncio.gather(*map(client, range(50))) == [[n + 1, 2] for n in range(50)]


async def test_a_cancelled_sender_passes_its_turn_on(serve):
    gpu, latches = await serve(mailbox_size=1)
    await gpu.blas.ask(Full((1,), 0.0))
    with latches.holding(gpu.blas):
        first, second = (asyncio.create_task(gpu.blas.ask(Full((1,), n))) for n in (1.0, 2.0))
        await asyncio.sleep(0)
        first.cancel()
    assert await (await second).item() == 2


async def test_a_write_that_needs_a_copy_fits_a_mailbox_of_one(serve):
    gpu, _ = await serve(mailbox_size=1)
    x = await gpu.upload([[1, 2], [3, 4]])
    assert (await (await gpu.send(AddInPlace(x, x.T))).numpy()).tolist() == [[2, 5], [5, 8]]


async def test_an_actor_with_two_streams_goes_round_a_held_one(serve):
    gpu, latches = await serve(blas=ba.ActorSettings(streams=2, priority=1))
    x = await gpu.upload([[2.0]])
    await gpu.warmup(lambda: x @ x)
    with latches.holding(gpu.blas):
        assert await (x @ x).item() == 4
