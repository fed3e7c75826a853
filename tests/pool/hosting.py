"""Pools that run on a thread of their own, so that tests on any event loop can share them."""

import contextlib
import dataclasses
import os
import signal
import weakref
from collections import Counter
from functools import partial
from pathlib import Path

import anyio.to_thread

import baracuda_actor as ba
from baracuda_actor.remote.session import Session
from tests.pool import latch_memory
from tests.pool.forking import ForkedPool, Forks

MIB = 2**20
CREDITS, CLIENT_MEMORY = 64, 64 * MIB
"""The limits of the fixture `limited_pool`."""
_SETUP = "tests.pool.latch_memory:setup"
_KEPT = 2
"""Pools with settings of their own, beside the plain one."""


def descriptors_of(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


class Hosted:
    """A pool of one worker. It is the directory of its sessions."""

    def __init__(self, portal, make_pool):
        self._portal, self._pool = portal, portal.call(make_pool)
        self.sessions = weakref.WeakSet()
        self.idle_memory = 0
        """What the worker keeps with no clients, for its cached plans and shared tensors."""
        portal.call(self._pool.start)

    def session(self):
        self.sessions.add(session := AsIfAlone(self))
        return session

    def connect(self):
        """A socket to the worker."""
        return self._portal.call(lambda: self._pool._parts()[0].open(None))

    async def open(self, worker):
        return await anyio.to_thread.run_sync(self.connect)

    def worker(self):
        (worker,) = self._portal.call(self._pool.status).workers
        return worker

    @contextlib.contextmanager
    def stopped(self):
        pid = self.worker().pid
        os.kill(pid, signal.SIGSTOP)
        try:
            while "State:\tT" not in Path(f"/proc/{pid}/status").read_text():
                os.sched_yield()
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def close(self):
        self._portal.call(self._pool.aclose)


class Pools:
    """One for each combination of settings. Only the plain one starts its worker afresh."""

    def __init__(self, portal, device):
        latch_memory.blocks()
        self._portal, self._device = portal, device
        self._forks = self._plain = None
        self._others = {}

    def get(self, settings=None, **limits):
        key = (settings or ba.Settings(), ba.PoolSettings(**limits))
        options = {"setup": _SETUP, "settings": key[0], "pool_settings": key[1]}
        if key == (ba.Settings(), ba.PoolSettings()):
            self._plain = self._plain or Hosted(
                self._portal, partial(ba.Pool, self._device, **options)
            )
            return self._plain
        if key not in self._others:
            if len(self._others) >= _KEPT:
                self._others.pop(next(iter(self._others))).close()
            self._forks = self._forks or Forks()
            self._others[key] = Hosted(
                self._portal, partial(ForkedPool, self._forks, self._device, **options)
            )
        return self._others[key]

    def close(self):
        for one in filter(None, [*self._others.values(), self._plain, self._forks]):
            one.close()


class AsIfAlone(Session):
    """A session that can make latches, and whose statistics leave out its worker's past."""

    async def start(self):
        await super().start()
        self._before = super().statistics()
        hosted = self._directory
        if not any(one is not self and one.health() for one in hosted.sessions):
            with anyio.move_on_after(1):  # Those before it have gone, and their tensors follow.
                while self._before.memory_used > hosted.idle_memory:
                    await anyio.sleep(0.001)
                    self._before = super().statistics()
            hosted.idle_memory = self._before.memory_used
        return self

    async def pinned_empty(self, shape, dtype="float32"):
        if (shape, dtype) == ((64, 2), "int32"):
            await self._running().transfers._open_ring()  # Pinning would wait for a latch.
            return next(latch_memory.blocks())
        return await super().pinned_empty(shape, dtype)

    def statistics(self):
        now, before = super().statistics(), self._before
        actors = {
            name: dataclasses.replace(one, completed=one.completed - before.actors[name].completed)
            for name, one in now.actors.items()
        }
        errors = dict(Counter(now.errors) - Counter(before.errors))
        used = now.memory_used - self._directory.idle_memory
        return dataclasses.replace(now, actors=actors, errors=errors, memory_used=used)
