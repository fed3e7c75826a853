"""One device, served by five actors."""

from collections.abc import Sequence
from types import TracebackType
from typing import Any, Self

import anyio
import anyio.to_thread
import numpy as np

from baracuda_actor import lanes
from baracuda_actor.actor import Actor
from baracuda_actor.backend import check_device_name, open_backend
from baracuda_actor.creation import Creation
from baracuda_actor.dispatcher import Dispatcher
from baracuda_actor.pinned import free_dropped, pinned_bytes
from baracuda_actor.settings import Settings
from baracuda_actor.staging import Array
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Empty
from baracuda_protocol.errors import InvalidRequestError, ServiceClosedError
from baracuda_protocol.fields import as_dtype


class Service(Creation):
    """Runs requests on one device, without ever making its event loop wait for that device.

    `device` is "cpu", a GPU such as "cuda:1", or "auto": the first GPU if there is one.
    Use it with `async with`, or call `start` and `aclose`, from any task of one event loop.
    """

    def __init__(self, device: str = "auto", settings: Settings | None = None) -> None:
        check_device_name(device)
        self._device = device
        self.settings = Settings() if settings is None else Settings.model_validate(settings)
        self._dispatcher: Dispatcher | None = None
        self._closed = False
        self._transition = anyio.Lock()
        self.blas = Actor(self._running, lanes.BLAS)
        self.solver = Actor(self._running, lanes.SOLVER)
        self.fft = Actor(self._running, lanes.FFT)
        self.elementwise = Actor(self._running, lanes.ELEMENTWISE)
        self.attention = Actor(self._running, lanes.ATTENTION)

    @property
    def device(self) -> str:
        """Once started, "cpu" or a name like "cuda:0"."""
        return self._device

    def __repr__(self) -> str:
        state = "closed" if self._closed else "running" if self._dispatcher else "not started"
        return f"Service({self._device!r}, {state})"

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self.aclose()

    async def start(self) -> Self:
        """Opens the device and starts the actors, unless they are running already."""
        async with self._transition:
            if self._closed:
                raise ServiceClosedError("a closed service cannot start again; make a new one")
            if self._dispatcher is None:
                self._dispatcher = await anyio.to_thread.run_sync(self._open)
                self._dispatcher.lanes.attach()
                self._device = self._dispatcher.device
        return self

    def _open(self) -> Dispatcher:
        backend = open_backend(self._device, self.settings, len(lanes.NAMES))
        return Dispatcher(lanes.Lanes(backend, self.settings), self.settings)

    async def aclose(self) -> None:
        """Waits up to `settings.close_timeout` for posted work, fails the rest, and frees all."""
        with anyio.CancelScope(shield=True):
            async with self._transition:
                if self._dispatcher is not None and not self._closed:
                    self._dispatcher.lanes.check_loop()
                    self._closed = True
                    await self._shut_down(self._dispatcher)
                self._closed = True

    async def _shut_down(self, dispatcher: Dispatcher) -> None:
        dispatcher.lanes.refuse(ServiceClosedError("the service is closed"))
        try:
            with anyio.move_on_after(self.settings.close_timeout):
                await dispatcher.lanes.drain()
        finally:
            is_clean = dispatcher.lanes.stop()
        # Otherwise the device may be using anything, and leaking is safer than waiting.
        if is_clean:
            dispatcher.jobs.clear()
            await anyio.to_thread.run_sync(_release, dispatcher)

    def _running(self) -> Dispatcher:
        if self._dispatcher is None:
            raise ServiceClosedError("the service has not started; use `async with` or `start()`")
        return self._dispatcher

    async def upload(self, data: Any, dtype: Any = None) -> Tensor:
        """A tensor with the values of a NumPy array or a nested list, converted to any `dtype`.

        It returns once `data` may be changed again, which can be before the tensor is ready.
        """
        return await self._running().transfers.upload(data, _dtype_or_none(dtype))

    async def pinned_empty(self, shape: int | Sequence[int], dtype: Any = "float32") -> Array:
        """A NumPy array that `upload` and `Tensor.numpy(out=...)` copy with no staging.

        Pinning stalls the device's other work, so make these early and reuse them.
        """
        group = self._running().lanes
        group.check_open()
        (layout,) = Empty(shape, dtype=dtype).infer()
        size = layout.checked().size * layout.dtype.itemsize
        memory = await anyio.to_thread.run_sync(pinned_bytes, group.backend, size)
        return np.ndarray(layout.shape, layout.dtype, memory)

    async def wait_for_room(self, n: int = 1) -> None:
        """Waits until every actor's mailbox has room for `n` requests."""
        group = self._running().lanes
        if not isinstance(n, int | np.integer) or not 0 <= n <= group.capacity:
            raise InvalidRequestError(f"n is {n!r}, but a mailbox holds {group.capacity} requests")
        actors = range(len(lanes.ACTORS))
        group.check_open()
        while full := [lane for lane in actors if not group.has_room(lane, n)]:
            await group.wait_for_room(full[0], n)

    async def synchronize(self) -> None:
        """Waits for everything posted so far. Of their errors, it raises only a device fault."""
        group = self._running().lanes
        group.check_open()
        await group.drain()
        if group.group.fault:
            raise group.fault()


def _dtype_or_none(dtype: Any) -> Any:
    try:
        return None if dtype is None else as_dtype(dtype)
    except ValueError as error:
        raise InvalidRequestError(f"upload: {error}") from None


def _release(dispatcher: Dispatcher) -> None:
    dispatcher.lanes.release()
    dispatcher.transfers.close()
    dispatcher.lanes.backend.close()
    free_dropped()
