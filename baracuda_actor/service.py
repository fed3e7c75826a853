"""One device, served by five actors."""

import contextlib
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Self

import anyio
import anyio.to_thread
import numpy as np

from baracuda_actor import lifecycle
from baracuda_actor.backend import check_device_name
from baracuda_actor.deployment import Deployed
from baracuda_actor.dispatcher import Dispatcher
from baracuda_actor.frontend import Frontend
from baracuda_actor.functions import Function
from baracuda_actor.observe.health import Health, health_of
from baracuda_actor.observe.statistics import Statistics, statistics_of
from baracuda_actor.observe.trace import tracing
from baracuda_actor.pinned import pinned_bytes
from baracuda_actor.registry import Registry
from baracuda_actor.settings import Settings
from baracuda_actor.staging import Array
from baracuda_actor.tensor import Tensor
from baracuda_actor.topology import Topology
from baracuda_actor.warmup import prepare_everywhere, run_once
from baracuda_protocol import Empty
from baracuda_protocol.errors import InvalidRequestError, ServiceClosedError


class Service(Frontend):
    """Runs requests on one device, without ever making its event loop wait for that device.

    `device` is "cpu", a GPU such as "cuda:1", or "auto": the first GPU if there is one.
    Use it with `async with`, or call `start` and `aclose`, from any task of one event loop.
    """

    def __init__(self, device: str = "auto", settings: Settings | None = None) -> None:
        check_device_name(device)
        self._device = device
        self.settings = Settings() if settings is None else Settings.model_validate(settings)
        self._dispatcher: Dispatcher | None = None
        self._registry: Registry | None = None
        self._closed = False
        self._releasing: Future[None] | None = None
        self._transition = anyio.Lock(fast_acquire=True)
        self._topology = Topology(self.settings)
        self._function_lanes = itertools.cycle(self._topology.functions)
        super().__init__(self._topology.owners)

    @property
    def device(self) -> str:
        """Once started, "cpu" or a name like "cuda:0"."""
        return self._device

    def __repr__(self) -> str:
        state = "closed" if self._closed else "running" if self._dispatcher else "not started"
        return f"Service({self._device!r}, {state})"

    async def start(self) -> Self:
        """Opens the device and starts the actors, unless they are running already."""
        async with self._transition:
            if self._closed:
                raise ServiceClosedError("a closed service cannot start again; make a new one")
            if self._dispatcher is None:
                dispatcher = await lifecycle.start(self._device, self._topology, self.settings)
                self._dispatcher, self._device = dispatcher, dispatcher.device
                self._registry = Registry(dispatcher)
        return self

    async def aclose(self) -> None:
        """Waits up to `settings.close_timeout` for posted work, fails the rest, and frees all."""
        if self._dispatcher is not None and not self._closed:
            loop = self._dispatcher.loop
            if not (loop.is_current() or loop.has_ended()):
                self._dispatcher.lanes.raise_refusal()
        with anyio.CancelScope(shield=True):
            async with self._transition:
                was_closed, self._closed = self._closed, True
                if self._dispatcher is not None and not was_closed:
                    try:
                        await lifecycle.drain(self._dispatcher, self.settings.close_timeout)
                    finally:
                        self._names().clear()
                        self._releasing = lifecycle.stop(self._dispatcher)
                if self._releasing is not None:
                    await anyio.to_thread.run_sync(self._releasing.result)

    def _running(self) -> Dispatcher:
        if self._dispatcher is None:
            raise ServiceClosedError("the service has not started; use `async with` or `start()`")
        return self._dispatcher

    def _names(self) -> Registry:
        self._running()
        assert self._registry is not None
        return self._registry

    async def pinned_empty(self, shape: int | Sequence[int], dtype: Any = "float32") -> Array:
        """A NumPy array that `upload` and `Tensor.numpy(out=...)` copy with no staging.

        Pinning stalls the device's other work, so make these early and reuse them.
        """
        lanes = self._running().lanes
        lanes.check_open()
        (layout,) = Empty(shape, dtype=dtype).infer()
        size = layout.checked().size * layout.dtype.itemsize
        memory = await anyio.to_thread.run_sync(pinned_bytes, lanes.backend, size)
        return np.ndarray(layout.shape, layout.dtype, memory)

    def function(self, fn: Callable[..., Any], *, out: Callable[..., Any]) -> Callable[..., Any]:
        """Makes an op of a Python function, which runs on a lane of its own.

        It gets CuPy arrays for tensors (NumPy's on the CPU), with that lane's stream current, and
        returns DLPack arrays. It must not change its arguments or use the service. `out` gets the
        same arguments at submission, and gives a tensor to imitate, `(shape, dtype)`, or a list.
        """
        return Function(self._running(), next(self._function_lanes), fn, out)

    async def warmup(self, fn: Callable[..., Any], *examples: Any) -> None:
        """Runs `fn(*examples)` once, so that the same work later compiles, plans and loads nothing.

        `fn` may be async. NumPy arrays among the examples are uploaded first.
        """
        await run_once(self._running(), fn, examples)
        await prepare_everywhere(self._running())

    async def wait_for_room(self, n: int = 1) -> None:
        """Waits until the mailbox of every actor and function has room for `n` requests."""
        lanes = self._running().lanes
        if not isinstance(n, int | np.integer) or not 0 <= n <= lanes.capacity:
            raise InvalidRequestError(f"n is {n!r}, but a mailbox holds {lanes.capacity} requests")
        mailboxes = range(self._topology.functions.stop)
        lanes.check_open()
        while full := [lane for lane in mailboxes if not lanes.has_room(lane, n)]:
            await lanes.wait_for_room(full[0], n)

    async def synchronize(self) -> None:
        """Waits for everything posted so far. Of their errors, it raises only a device fault."""
        lanes = self._running().lanes
        lanes.check_open()
        with lanes.waits.deadlines.enforce():
            await lanes.drain()
        if lanes.group.fault or lanes.has_abandoned:
            raise lanes.supervisor.fault() or ServiceClosedError("the service closed first")

    async def deploy(self, name: str, served: Any, *examples: Any) -> None:
        """Gives a name to a pipeline, a batched function, a function of tensors or a saved file.

        It is compiled for the examples, each one argument or a tuple of them. In a pool's `setup`,
        this offers it to the pool's clients.
        """
        await self._names().deploy(name, served, examples)

    def deployed(self, name: str) -> Deployed:
        """What has been deployed under a name, to be awaited with host arrays."""
        return Deployed(self._names(), name)

    async def share(self, name: str, tensor: Tensor | None) -> None:
        """Keeps a tensor under a name, once it is ready. None lets go of it."""
        await self._names().share(name, tensor)

    async def shared(self, name: str) -> Tensor:
        """The tensor itself, so that a write to it is seen by all who have it."""
        return self._names().shared(name)

    def health(self) -> Health:
        """Whether the service is fit for more work, and if not, why. Any thread may ask."""
        if self._dispatcher is None:
            return Health("closed" if self._closed else "not started")
        return health_of(self._dispatcher.lanes, self.settings.slow_request_time)

    def statistics(self) -> Statistics:
        """A frozen snapshot of queues, times, memory, compiles and errors. Any thread may ask."""
        return statistics_of(self._running())

    def trace(self, path: str | os.PathLike[str]) -> contextlib.AbstractContextManager[None]:
        """Writes a timeline, for Perfetto, of the requests that begin and end in the block."""
        return tracing(self._running().lanes, path)
