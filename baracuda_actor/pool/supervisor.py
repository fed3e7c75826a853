"""Keeps a worker in each place of a pool, and tells clients where to go."""

import contextlib
import socket
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NoReturn

import anyio

from baracuda_actor.failure import logger
from baracuda_actor.loops import current_loop
from baracuda_actor.pipelines.background import Flag
from baracuda_actor.pool.launching import Launcher
from baracuda_actor.pool.member import Member
from baracuda_actor.pool.names import Names, lost_with
from baracuda_actor.pool.settings import PoolSettings
from baracuda_actor.remote.channel import File
from baracuda_actor.worker import orders
from baracuda_protocol.errors import BaracudaError, ServiceClosedError, WorkerLostError
from baracuda_protocol.wire.errors import encode_error
from baracuda_protocol.wire.messages import Batching, Placement, PoolStatus, WorkerStatus

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.05, 2.0
_GRACE = 5.0
"""For a draining worker to end, beyond its own time limit."""


class _Place:
    def __init__(self, worker: int, device: str) -> None:
        self.worker, self.device = worker, device
        self.generation = 0
        self.member: Member | None = None
        self.state: Literal["starting", "ready", "stopped"] = "starting"
        self.problem: str | None = None
        self.restarts = deque[float]()


class Supervisor:
    """`start` has the fields of the order that all workers share. It belongs to this event loop."""

    def __init__(
        self,
        launcher: Launcher,
        devices: Sequence[str],
        limits: PoolSettings,
        start: dict[str, Any],
    ) -> None:
        self._launcher, self._limits, self._start = launcher, limits, start
        self._loop = current_loop()
        self._places = [_Place(worker, device) for worker, device in enumerate(devices)]
        self._names = Names()
        self._changed = Flag(self._loop)
        self._is_closing = False
        self._first_error: Exception | None = None
        self._cancels = [
            self._loop.spawn(partial(self._keep, x), isolated=True) for x in self._places
        ]

    async def started(self) -> None:
        """Waits for every first worker. One that fails would fail again, so this raises."""
        while self._first_error is None and any(x.state == "starting" for x in self._places):
            await self._changed.wait_anew()
        if self._first_error is not None:
            raise self._first_error

    async def aclose(self, farewell: BaseException, seconds: float) -> None:
        """Drains the workers for up to that long. Clients that are left get `farewell`."""
        was_closing, self._is_closing = self._is_closing, True
        self._changed.set()
        try:
            for member in () if was_closing else self._ready():
                member.channel.send(orders.Drain(error=encode_error(farewell)))
            with anyio.move_on_after(seconds + _GRACE):
                for member in self._ready():
                    await member.lost.wait()
        finally:
            for cancel in self._cancels:
                cancel()
            with anyio.CancelScope(shield=True):
                while any(place.state != "stopped" for place in self._places):
                    await self._changed.wait_anew()
            self._names = Names()
            self._loop.close()

    async def _keep(self, place: _Place) -> None:
        try:
            while (delay := await self._outlive_one(place)) is not None:
                await anyio.sleep(delay)
        finally:
            place.state = "stopped"
            self._changed.set()

    async def _outlive_one(self, place: _Place) -> float | None:
        """Runs one worker until it is lost. Gives the delay before the next, if there is one."""
        place.generation += 1
        was_ready = False
        try:
            cause = await self._run(place)
            was_ready = True
        except Exception as error:
            cause = str(error)
            if place.generation == 1:
                self._first_error = self._first_error or error
        if self._is_closing or (place.generation == 1 and not was_ready):
            return None
        place.problem = cause
        recent, limits = place.restarts, self._limits
        while recent and recent[0] < time.monotonic() - limits.restart_window:
            recent.popleft()
        if len(recent) >= limits.max_restarts:
            logger.error(
                "Worker %d stays down after %d restarts: %s", place.worker, len(recent), cause
            )
            return None
        delay = min(_FIRST_BACKOFF * (2.0 ** min(len(recent), 16) - 1), _LONGEST_BACKOFF)
        logger.warning("Worker %d will be replaced in %.2f s: %s", place.worker, delay, cause)
        recent.append(time.monotonic())
        return delay

    async def _run(self, place: _Place) -> str:
        """Gives why the worker was lost, or raises if it never became ready."""
        limit = self._limits.start_timeout
        too_late = f"worker {place.worker} did not start within {limit} s"
        with anyio.move_on_after(limit) as launching:
            process = await self._launcher.launch(place.worker)
        if launching.cancelled_caught:
            raise BaracudaError(too_late)
        member = place.member = Member(self._loop, process.control, place.worker, place.generation)
        try:
            with (
                anyio.CancelScope(deadline=launching.deadline),
                contextlib.suppress(WorkerLostError),
            ):
                await self._bring_up(place, member)
            if was_ready := place.state == "ready":
                member.watch(self._limits.hang_timeout)
                await member.lost.wait()
            elif not member.lost.is_set:
                raise BaracudaError(too_late)
        finally:
            place.state = "starting"
            member.lose(None)
            with anyio.CancelScope(shield=True):
                ending = await process.end()
        if not was_ready:
            raise WorkerLostError(f"worker {place.worker} did not start: {member.cause or ending}")
        return member.cause or ending

    async def _bring_up(self, place: _Place, member: Member) -> None:
        parcel = await member.questions.ask(
            orders.Start,
            worker=place.worker,
            generation=place.generation,
            device=place.device,
            limits=self._limits,
            is_local=self._launcher.is_local,
            **self._start,
        )
        started = orders.Started.model_validate(parcel.message.value)
        member.pid = started.pid
        async with self._names.changing:
            await self._names.catch_up(member, started)
            place.device, place.state = started.device, "ready"
        self._changed.set()

    def _ready(self) -> list[Member]:
        """The least loaded come first."""
        members = [x.member for x in self._places if x.state == "ready" and x.member]
        return sorted((one for one in members if not one.lost.is_set), key=Member.load)

    async def _some_ready(self) -> list[Member]:
        while True:
            if self._is_closing:
                raise ServiceClosedError("the pool is closed")
            if members := self._ready():
                return members
            self._check_places()
            await self._changed.wait_anew()

    def _check_places(self) -> None:
        if all(place.state == "stopped" for place in self._places):
            problem = self._places[0].problem
            raise WorkerLostError(f"every worker has passed its restart limit: {problem}")

    async def outlast_workers(self) -> NoReturn:
        """Raises once no worker is left, and none will be started."""
        while True:
            self._check_places()
            await self._changed.wait_anew()

    async def open(self, worker: int | None) -> socket.socket:
        for member in await self._some_ready():
            if worker in (None, member.worker):
                return member.attach()
        raise WorkerLostError(f"worker {worker} is not running")

    async def locate(self, name: str, what: Literal["deployment", "tensor"]) -> Placement:
        if (home := await self._home_of(name, what)) is not None:
            return Placement(workers=[home.worker], is_stateful=True)
        workers = sorted(member.worker for member in await self._some_ready())
        return Placement(workers=workers, attempts=1 + self._limits.retries)

    async def _home_of(self, name: str, what: str) -> Member | None:
        """What `setup` makes comes back with its worker's replacement, so that is waited for."""
        while True:
            home, is_from_setup = self._names.home_of(name, what)
            if home is None:
                return None
            state = self._places[home.worker].state
            if not home.lost.is_set and state == "ready":
                return home
            is_replaced = state == "ready" and self._places[home.worker].member is not home
            if not is_from_setup or state == "stopped" or is_replaced or self._is_closing:
                raise lost_with(home, name, what)
            await self._changed.wait_anew()

    async def deploy(self, name: str, file: File, batching: Batching | None) -> None:
        await self._some_ready()
        async with self._names.changing:
            await self._names.deploy(self._ready(), name, file, batching)

    async def publish(self, name: str, worker: tuple[int, int] | None) -> None:
        found = [one for one in self._ready() if (one.worker, one.generation) == worker]
        if worker is not None and not found:
            raise WorkerLostError(f"the worker that held {name!r} has gone")
        await self._names.publish(name, found[0] if found else None)

    async def status(self) -> PoolStatus:
        return PoolStatus(
            workers=list(map(_status_of, self._places)),
            deployments=sorted(self._names.deployments),
            shared=sorted(self._names.tensors),
        )


def _status_of(place: _Place) -> WorkerStatus:
    member, figures = place.member, dict[str, Any]()
    if is_up := place.state == "ready" and member is not None and not member.lost.is_set:
        assert member is not None
        figures = member.beat.model_dump(include={"queues", "memory_used", "memory_limit"})
        figures |= {"pid": member.pid, "clients": member.clients}
    state = place.state if is_up or place.state == "stopped" else "starting"
    figures |= {"device": place.device, "generation": place.generation, "problem": place.problem}
    return WorkerStatus(worker=place.worker, state=state, **figures)
