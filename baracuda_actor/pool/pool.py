"""Worker processes that each run a service, under a supervisor that replaces them."""

import json
import os
import weakref
from collections.abc import Sequence
from typing import Any, Self

import anyio
import anyio.to_thread

from baracuda_actor.advice import NotOfPools
from baracuda_actor.backend import check_device_name, count_gpus
from baracuda_actor.deployment import Deployed
from baracuda_actor.lifetime import Lifetime
from baracuda_actor.pipelines.items import is_count
from baracuda_actor.pool.launching import Children, Launcher
from baracuda_actor.pool.settings import PoolSettings
from baracuda_actor.pool.supervisor import Supervisor
from baracuda_actor.remote.fleet import Fleet
from baracuda_actor.remote.session import Session
from baracuda_actor.settings import Settings
from baracuda_protocol.errors import BaracudaError, InvalidRequestError, ServiceClosedError
from baracuda_protocol.wire.messages import PoolStatus

MAX_WORKERS = 256
WORKER_POLL_TIME = 250e-6
"""Unless it is set. A lane must outlast a client's round trip, or it sleeps before each request."""


class BasePool(Lifetime, NotOfPools):
    """The interface of a pool, wherever its workers run."""

    _allows_kernels = True
    _farewell: BaracudaError = ServiceClosedError("the pool is closed")

    def __init__(
        self, setup: str | None, settings: Settings | None, pool_settings: PoolSettings | None
    ) -> None:
        self._setup = _checked_setup(setup)
        self.settings = Settings.model_validate({} if settings is None else settings)
        self.pool_settings = PoolSettings.model_validate(pool_settings or {})
        self._running: tuple[Supervisor, Fleet] | None = None
        self._sessions = weakref.WeakSet[Session]()
        self._is_closed = False
        self._transition = anyio.Lock(fast_acquire=True)
        self._pid = os.getpid()

    async def _place_workers(self) -> tuple[Launcher, list[str]]:
        """What starts the workers, and the device of each."""
        raise NotImplementedError

    async def start(self) -> Self:
        """Returns once every worker has run its setup, or raises the first one's error."""
        try:
            async with self._transition:
                if self._is_closed:
                    raise ServiceClosedError("a closed pool cannot start again; make a new one")
                if self._running is None:
                    self._pid = os.getpid()
                    supervisor = Supervisor(
                        *await self._place_workers(), self.pool_settings, self._orders()
                    )
                    self._running = supervisor, Fleet(supervisor)
                    await supervisor.started()
        except BaseException:
            await self.aclose()
            raise
        return self

    def _orders(self) -> dict[str, Any]:
        chosen = (
            {} if "poll_time" in self.settings.model_fields_set else {"poll_time": WORKER_POLL_TIME}
        )
        settings = json.dumps(self.settings.model_dump() | chosen, default=os.fspath)
        return {"settings": settings, "setup": self._setup, "allows_kernels": self._allows_kernels}

    async def aclose(self) -> None:
        """Closes its sessions, lets the workers finish what they have, and ends them."""
        with anyio.CancelScope(shield=True):
            async with self._transition:
                was_closed, self._is_closed = self._is_closed, True
                if self._running is None or was_closed or os.getpid() != self._pid:
                    return
                supervisor, fleet = self._running
                try:
                    with anyio.move_on_after(self.settings.close_timeout):
                        for session in list(self._sessions):
                            await session.aclose()
                        await fleet.aclose()
                finally:
                    await supervisor.aclose(self._farewell, self.settings.close_timeout)

    def _parts(self) -> tuple[Supervisor, Fleet]:
        if self._running is None:
            raise ServiceClosedError("the pool has not started; use `async with` or `start()`")
        self._running[1].check_open()
        return self._running

    def session(self) -> Session:
        """A service's interface to the least loaded worker, for use with `async with`."""
        self._sessions.add(session := Session(self._parts()[0]))
        return session

    async def deploy(self, name: str, served: Any, *examples: Any) -> None:
        """Puts a pipeline or a batched function, with a copy of its weights, on every worker.

        It serves the layouts of the examples, each one argument or a tuple of them. `served` may
        also be the path of a saved pipeline. One that writes state goes to one worker alone.
        """
        await self._parts()[1].deploy(name, served, examples)

    def deployed(self, name: str) -> Deployed:
        """Calls a deployment on whichever worker has least to do."""
        return Deployed(self._parts()[1], name)

    async def status(self) -> PoolStatus:
        """Each worker's state, queues and memory, as it last reported them, and the names."""
        return await self._parts()[0].status()


class Pool(BasePool):
    """Runs `workers_per_device` processes for each of `devices`: by default every GPU, or the CPU.

    `setup` is "module:function", an `async def setup(gpu)` that each worker runs before it serves.
    Use it with `async with`, or call `start` and `aclose`.
    """

    def __init__(
        self,
        devices: str | Sequence[str] = "auto",
        workers_per_device: int = 1,
        *,
        setup: str | None = None,
        settings: Settings | None = None,
        pool_settings: PoolSettings | None = None,
    ) -> None:
        super().__init__(setup, settings, pool_settings)
        is_several = isinstance(devices, Sequence) and not isinstance(devices, str) and devices
        self._devices: list[Any] = [*devices] if is_several else [devices]
        for device in self._devices:
            check_device_name(device)
        if not is_count(workers_per_device) or workers_per_device > MAX_WORKERS:
            raise InvalidRequestError(
                f"workers_per_device must be 1 to {MAX_WORKERS}, not {workers_per_device!r}"
            )
        self._workers_per_device = workers_per_device

    async def _place_workers(self) -> tuple[Launcher, list[str]]:
        devices = self._devices
        if devices == ["auto"] and (gpus := await anyio.to_thread.run_sync(count_gpus)):
            devices = [f"cuda:{ordinal}" for ordinal in range(gpus)]
        return Children(), devices * self._workers_per_device


def _checked_setup(setup: object) -> str | None:
    if setup is None:
        return None
    module, _, name = setup.partition(":") if isinstance(setup, str) else ("", "", "")
    if not all(map(str.isidentifier, (*module.split("."), name))) or module == "__main__":
        raise InvalidRequestError(
            f'setup must be "module:function", in a module that a worker can import, not {setup!r}'
        )
    return f"{module}:{name}"
