"""The tunnel that `RayPool` uses, with both sides in this process, on either loop of an actor."""

import asyncio
import socket

import pytest
import uvloop

from baracuda_actor.pool.tunnel import Chunk, FarSide, NearSide


@pytest.fixture(params=[asyncio.SelectorEventLoop, uvloop.new_event_loop])
def run(request):
    with asyncio.Runner(loop_factory=request.param) as runner:
        yield lambda work: runner.run(asyncio.wait_for(work, 20))


def test_last_words_arrive_from_a_peer_that_left_bytes_unread(run):
    async def scenario():
        far = FarSide()
        with far.open("tunnel") as worker:
            await far.write("tunnel", [Chunk(b"unread")])
            worker.sendall(b"goodbye")
        assert await far.read("tunnel") == [Chunk(b"goodbye")]
        assert await far.read("tunnel") == []
        await far.write("tunnel", [])

    run(scenario())


def test_a_peer_that_does_not_read_holds_the_sender_back_and_loses_nothing(run):
    def fill(client):
        client.settimeout(0.5)
        sent = 0
        with client, pytest.raises(TimeoutError):
            while sent < len(data):
                sent += client.send(data[sent:])
        return sent

    def empty(worker):
        with worker, worker.makefile("rb") as stream:
            return stream.read()

    async def scenario():
        far, (client, inner) = FarSide(), socket.socketpair()
        worker = far.open("tunnel")
        NearSide(far, asyncio.ensure_future).open("tunnel", inner)
        sent = await asyncio.to_thread(fill, client)
        assert await asyncio.to_thread(empty, worker) == data[:sent]

    data = memoryview(bytes(range(251)) * 2**16)
    run(scenario())
