"""Seeded clients that check every result, and then each way in which a service can end."""

import asyncio
import contextlib
import ctypes
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import baracuda_actor as ba
from baracuda_actor import _lane
from baracuda_protocol import Clone
from tests.sanitizers.mock_backend import (
    Accumulate,
    Checked,
    Held,
    HostBackend,
    MockBackend,
    Returning,
    Sum,
)
from tests.waiting import until

CLIENTS, STEPS, KEPT_TENSORS = 6, 100, 6
LARGE = 3 * 2**19
MEMORY_LIMIT = 2 * LARGE + 2**20
"""Two large tensors fit, and always leave room for all the small ones."""


async def expect(kind, awaitable):
    try:
        await awaitable
    except kind:
        return
    raise AssertionError(f"expected {kind.__name__}")


async def check(tensor, expected):
    actual = await tensor.numpy()
    assert np.array_equal(actual, expected), (actual, expected)


def actors_of(gpu):
    return [gpu.blas, gpu.solver, gpu.fft, gpu.elementwise, gpu.attention]


class Client:
    """Keeps a few tensors, most of them pending, each beside the array that it must equal."""

    def __init__(self, gpu, backend, seed):
        self.gpu = gpu
        self.backend = backend
        self.random = random.Random(seed)
        self.length = self.random.randint(1, 40)
        self.pairs = []
        self.done = Counter()

    async def run(self, steps):
        weights = {self.sum: 30, self.accumulate: 12, self.verify: 10, self.upload: 4}
        weights |= {self.bad_data: 3, self.bad_call: 1, self.hurry: 5, self.cancel: 4}
        weights |= {self.withdraw: 2, self.large: 2, self.share: 3, self.observe: 2, self.rest: 2}
        await self.upload()
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            await step()
            self.done[step.__name__] += 1
        for pair in self.pairs:
            await check(*pair)
        self.pairs.clear()
        return self.done

    def actor(self):
        return self.random.choice([self.gpu, *actors_of(self.gpu)])

    def pick(self):
        return self.random.choice(self.pairs)

    def keep(self, tensor, expected):
        if len(self.pairs) == KEPT_TENSORS:
            del self.pairs[self.random.randrange(KEPT_TENSORS)]
        self.pairs.append((tensor, expected))

    def new_sum(self):
        (x, a), (y, b), number = self.pick(), self.pick(), self.random.randrange(1000)
        return Sum(x, y, number, self.random.choice([0, 8 * self.length])), a + b + number

    async def upload(self):
        array = np.arange(self.length) + self.random.randrange(1000)
        self.keep(await self.gpu.upload(array), array)

    async def sum(self):
        request, expected = self.new_sum()
        self.keep(await self.actor().send(request), expected)

    async def accumulate(self):
        (x, a), (y, b) = self.pick(), self.pick()
        await self.actor().send(Accumulate(x, y, 1))
        a += b + 1

    async def verify(self):
        await check(*self.pick())

    async def bad_data(self):
        """The error reaches a consumer, and a write in place leaves its destination alone."""
        x, a = self.pick()
        bad = await self.actor().send(Checked(x, 7))
        consumer = await self.actor().send(Sum(bad, x))
        source = self.random.choice([bad, consumer, await self.actor().send(Checked(bad, 0))])
        await expect(ba.IndexOutOfRangeError, self.actor().ask(Accumulate(x, source)))
        await check(x, a)

    async def bad_call(self):
        await expect(ba.BaracudaError, self.actor().ask(Returning(self.pick()[0], 1)))

    async def hurry(self):
        request, expected = self.new_sum()
        timeout = self.random.choice([0, 1e-4, 1e-3, 1e-2])
        with contextlib.suppress(ba.DeadlineError):
            await check(await self.actor().ask(request, timeout), expected)

    async def cancel(self):
        request, expected = self.new_sum()
        asking = asyncio.ensure_future(self.actor().ask(request))
        for _ in range(self.random.randrange(4)):
            await asyncio.sleep(0)
        asking.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await check(await asking, expected)

    async def withdraw(self):
        """A write that waits for a verdict keeps its lane from starting the next request."""
        (x, a), actor = self.pick(), self.random.choice(actors_of(self.gpu))
        with self.backend.gate() as gate:
            asyncio.get_running_loop().call_later(0.004, gate.open)
            held = await actor.send(Held(x, gate.address))
            await actor.send(Accumulate(x, await actor.send(Checked(x, 0))))
            await self.hurry_behind(actor, x, 2 * a)
            await check(held, a[:1])
        a += a

    async def hurry_behind(self, actor, x, a):
        with contextlib.suppress(ba.DeadlineError):
            await check(await actor.ask(Sum(x, x), 0.001), 2 * a)

    async def large(self):
        array = np.full(LARGE // 8, self.random.randrange(1000))
        with contextlib.suppress(ba.OutOfMemoryError):
            await check(await self.gpu.upload(array), array)

    async def share(self):
        """Pins a tensor by exporting it, and borrows the export."""
        request, expected = self.new_sum()
        borrowed = self.gpu.from_dlpack(Export(await self.actor().ask(request)))
        self.keep(await self.actor().send(Sum(borrowed, borrowed)), 2 * expected)

    async def observe(self):
        assert (await asyncio.to_thread(self.gpu.health)).ok
        assert self.gpu.statistics().memory_used <= MEMORY_LIMIT

    async def rest(self):
        await asyncio.sleep(0.001)


class Export:
    """Passes for another library's array."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


async def run_clients(gpu, backend, seed, steps):
    clients = [Client(gpu, backend, seed * CLIENTS + i) for i in range(CLIENTS)]
    return sum(await asyncio.gather(*(client.run(steps) for client in clients)), Counter())


async def mixed(backend, seed, **settings):
    settings |= {"mailbox_size": 16, "memory_limit": MEMORY_LIMIT, "max_restarts": 10**6}
    async with backend.service(**settings) as gpu:
        done = await run_clients(gpu, backend, seed, STEPS)
        assert done.total() == CLIENTS * STEPS
        with tempfile.TemporaryDirectory() as folder:
            with gpu.trace(path := Path(folder, "trace.json")):
                await run_clients(gpu, backend, seed + 1, STEPS // 10)
            assert "sum" in json.dumps(json.loads(path.read_text()))
        await until(lambda: gpu.statistics().memory_used == 0)
    assert backend.state["used"] == 0
    assert backend.state["waits"]
    assert backend.state["callbacks" if settings["completion"] == "callback" else "watches"]


async def backlog(gpu, gate, count):
    """Requests on every actor, all of which depend on a held one. The n-th gives `n + 2`."""
    one = await gpu.upload(np.array([1]))
    chain, actors = [gpu.blas.submit(Held(one, gate.address))], actors_of(gpu)
    for i in range(count):
        chain.append(actors[i // 3 % len(actors)].submit(Sum(chain[-1], one)))
    await gate.entered()
    return chain[1:]


async def full_streams(backend, **settings):
    """There are more requests than may be in flight, and more marks than a lane has."""
    async with backend.service(**settings) as gpu:
        with backend.gate() as gate:
            chain = await backlog(gpu, gate, 1500)
            await asyncio.sleep(0.05)
        await check(chain[-1], [len(chain) + 1])
    assert backend.state["used"] == 0


async def drop_while_read(gpu, gate):
    """Two lanes have yet to read a large tensor, so neither can free it in its own order."""
    large = await gpu.upload(np.full(LARGE // 8, 5))
    readers = [actor.submit(Held(large, gate.address)) for actor in (gpu.blas, gpu.solver)]
    await until(lambda: gate["entered"] == len(readers))
    return readers


async def reclaiming(backend, **settings):
    """The only room on the device is that of a dropped tensor."""
    backend.state.add("capacity", LARGE + 2**16 - backend.state["capacity"])
    async with backend.service(**settings) as gpu:
        with backend.gate() as gate:
            readers = await drop_while_read(gpu, gate)
            small = await gpu.upload(np.array([1]))
            needy = gpu.fft.submit(Sum(small, small, scratch=LARGE))
            await until(lambda: backend.state["refusals"])
        await check(needy, [2])
        await asyncio.gather(*(check(reader, [5]) for reader in readers))
        await expect(ba.OutOfMemoryError, gpu.ask(Sum(small, small, scratch=LARGE + 2**16)))
    assert backend.state["trims"]


async def pinned_past_closing(backend, **settings):
    async with backend.service(**settings) as gpu:
        tensor = await (await gpu.upload(np.array([42])))
        keeper, address, *_ = _lane.from_dlpack(tensor.__dlpack__())
    assert ctypes.string_at(address, 8) == np.int64(42).tobytes()
    del keeper, tensor
    await until(lambda: backend.state["used"] == 0)


async def faulting(backend, **settings):
    async with backend.service(**settings) as gpu:
        with backend.gate() as gate:
            chain = await backlog(gpu, gate, 600)
            backend.state.fault()
        await asyncio.gather(*(expect(ba.DeviceFaultError, tensor) for tensor in chain))
        assert gpu.health().state == "faulted"


async def abandoning(backend, **settings):
    """Callbacks arrive, and tensors are dropped, after the service has closed."""
    with backend.gate() as gate:
        async with backend.service(close_timeout=0.01, **settings) as gpu:
            chain = await backlog(gpu, gate, 600)
        for tensor in chain:
            await expect(ba.ServiceClosedError, tensor)
    while chain:
        del chain[-20:]
        await asyncio.sleep(0)
    await until(lambda: backend.is_closed)
    assert backend.state["used"] == 0


async def exiting(backend, **settings):
    """Leaves a service running, whose callbacks arrive only once the interpreter has gone."""
    gpu, gate = await backend.start(**settings), backend.gate()
    held = gpu.blas.submit(Held(await gpu.upload(np.array([1])), gate.address))
    await gate.entered()
    await asyncio.sleep(0.05)  # Long enough for the lane to stop polling.
    assert not held.done()
    gate.open_at_exit()


async def exiting_after_a_fault(driver):
    """With every request settled, nothing keeps the group alive for a callback that comes late."""
    backend = MockBackend(driver)
    async with backend.service(completion="callback") as gpu:
        one, gate = await (await gpu.upload(np.array([1]))), backend.gate()
        held = gpu.blas.submit(Held(one, gate.address))
        await gate.entered()
        await asyncio.sleep(0.05)  # Long enough for the lane to add its callback.
        backend.state.fault()
        await expect(ba.DeviceFaultError, gpu.fft.ask(Sum(one, one)))
        await expect(ba.DeviceFaultError, held)
    gate.open_at_exit()


async def on_the_host(backend):
    async with backend.service() as gpu:
        tensor = await gpu.upload(np.arange(19))
        for actor in actors_of(gpu) * 100:
            tensor = actor.submit(Clone(tensor))
        await check(tensor, np.arange(19))


async def main(driver, completion, seed):
    await on_the_host(HostBackend(driver))
    for poll_time in (0, 50e-6):
        await mixed(MockBackend(driver), seed, completion=completion, poll_time=poll_time)
        seed += 2
    for scenario in (full_streams, reclaiming, pinned_past_closing, faulting, abandoning, exiting):
        await scenario(MockBackend(driver), completion=completion)
