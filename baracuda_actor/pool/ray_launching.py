"""Starts workers in Ray actors.

All calls of Ray are made on a thread with its own event loop, so the tunnels keep moving while the
pool's loop blocks, as it does in `Session.statistics`.
"""

import asyncio
import concurrent.futures
import contextlib
import socket
import threading
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

import numpy as np
import ray
from ray.exceptions import ActorUnavailableError, RayActorError, RayError

from baracuda_actor.failure import logger
from baracuda_actor.loops import current_loop
from baracuda_actor.pipelines.background import Flag
from baracuda_actor.pool.launching import Process
from baracuda_actor.pool.ray_actor import BaracudaWorker
from baracuda_actor.pool.tunnel import Chunk, NearSide
from baracuda_protocol.errors import BaracudaError, InvalidRequestError, WorkerLostError

_T = TypeVar("_T")

_LAST_WORDS_TIME = 0.25
_KILL_TIME = 10.0
"""Ray may take longer to give up on a machine that it cannot reach."""
_RESTART_POLL_TIME = 0.05
"""Ray's own retries back off for seconds, and each prints a warning."""
_MOST_CALLS = 2**16
"""A tunnel always has a read open, and one that had to queue would never be served."""


def _through_ray(function: Callable[..., _T], *args: Any, **kwargs: Any) -> _T:
    """Most of Ray's functions would start a cluster if there were none."""
    if not ray.is_initialized():
        raise BaracudaError(
            "Ray is not running; call `ray.init` first, and close the pool before it"
        )
    return function(*args, **kwargs)


class _Background:
    """An asyncio loop on a thread, for the tasks of another loop of any kind."""

    def __init__(self) -> None:
        self._home, self._loop = current_loop(), asyncio.SelectorEventLoop()
        threading.Thread(target=self._turn, name="baracuda-ray", daemon=True).start()

    def _turn(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):  # It cancels what is left.
            self._loop.run_forever()

    async def run(self, work: Coroutine[Any, Any, _T]) -> _T:
        finished = Flag(self._home)
        future: concurrent.futures.Future[_T] = asyncio.run_coroutine_threadsafe(work, self._loop)
        future.add_done_callback(lambda _: self._home.call_soon(finished.set))
        try:
            await finished.wait()
        finally:
            future.cancel()
        return future.result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._home.close()


class _Life:
    """An actor from one start to its death. If any call of it fails, every tunnel closes."""

    def __init__(self, actor: Any, control: str, background: _Background) -> None:
        self._actor, self._background = actor, background
        self._pumps = set[asyncio.Future[None]]()
        self._ending: str | None = None
        self._death = asyncio.create_task(self._outlive(control))
        self.control, inner = socket.socketpair()
        NearSide(self, self._spawn).open(control, inner)

    async def read(self, tunnel: str) -> list[Chunk]:
        chunks: list[Chunk] = await _through_ray(self._actor.read.remote, tunnel)
        return chunks

    async def write(self, tunnel: str, chunks: list[Chunk]) -> None:
        call = partial(_through_ray, self._actor.write.remote, tunnel, chunks)
        if any(isinstance(chunk.attached, np.ndarray) for chunk in chunks):
            # Ray copies the file to its object store before it returns.
            await (await asyncio.to_thread(call))
        else:
            await call()

    def _spawn(self, pump: Awaitable[None]) -> asyncio.Future[None]:
        self._pumps.add(task := asyncio.ensure_future(pump))
        task.add_done_callback(self._reap)
        if self._ending is not None:
            task.cancel()
        return task

    def _reap(self, pump: asyncio.Future[None]) -> None:
        self._pumps.discard(pump)
        if not pump.cancelled() and (error := pump.exception()) is not None:
            self._cut_off(error)

    async def _outlive(self, control: str) -> None:
        try:
            await _through_ray(self._actor.last.remote, control)
        except Exception as error:
            self._cut_off(error)
        else:
            self._cut_off(None)

    def _cut_off(self, error: BaseException | None) -> None:
        is_gone = error is None or isinstance(error, RayActorError)
        if self._ending is None and error is not None:
            logger.debug("A call of a Ray actor failed", exc_info=error)
        self._ending = self._ending or ("its Ray actor ended" if is_gone else str(error))
        for pump in self._pumps:
            pump.cancel()

    async def end(self) -> str:
        return await self._background.run(self._end())

    async def _end(self) -> str:
        await asyncio.wait([self._death], timeout=_LAST_WORDS_TIME)
        self._cut_off(None)
        if not self._death.done():  # Otherwise this would hit its successor.
            with contextlib.suppress(BaracudaError):
                _through_ray(ray.kill, self._actor, no_restart=False)
                await asyncio.wait([self._death], timeout=_KILL_TIME)
            self._death.cancel()
        return str(self._ending)


class Actors:
    """One for each place in a pool. Ray places it, and restarts it when it dies."""

    is_local = False

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options.copy()
        self._options.update(max_concurrency=_MOST_CALLS, max_task_retries=0)
        self._actors: dict[int, Any] = {}
        self._background = _Background()

    async def count_gpus(self) -> int:
        async def count() -> int:
            return int(_through_ray(ray.cluster_resources).get("GPU", 0))

        return await self._background.run(count())

    async def launch(self, worker: int) -> Process:
        return await self._background.run(self._launch(worker))

    async def _launch(self, worker: int) -> Process:
        if worker not in self._actors:
            self._actors[worker] = self._new_actor()
        actor, control = self._actors[worker], uuid.uuid4().hex
        while True:
            try:
                await _through_ray(actor.begin.remote, control)
            except ActorUnavailableError:
                await asyncio.sleep(_RESTART_POLL_TIME)
            except RayError as error:
                raise WorkerLostError(f"Ray cannot run worker {worker}: {error}") from None
            else:
                return _Life(actor, control, self._background)

    def _new_actor(self) -> Any:
        try:
            return _through_ray(ray.remote(**self._options)(BaracudaWorker).remote)
        except (TypeError, ValueError) as error:
            raise InvalidRequestError(f"Ray refuses the actor_options: {error}") from None

    async def aclose(self) -> None:
        """Removes the actors for good."""
        try:
            await self._background.run(self._remove())
        finally:
            self._background.close()

    async def _remove(self) -> None:
        with contextlib.suppress(BaracudaError):  # They went with Ray.
            while self._actors:
                _through_ray(ray.kill, self._actors.popitem()[1], no_restart=True)
