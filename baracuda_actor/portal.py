"""A service for synchronous code."""

import contextlib
import inspect
import os
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any, Concatenate, ParamSpec, TypeVar

from baracuda_actor.advice import NotOfPortals
from baracuda_actor.service import Service
from baracuda_actor.settings import Settings
from baracuda_protocol.errors import ServiceClosedError

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Portal(NotOfPortals):
    """A way into a service that runs on a thread of its own."""

    def __init__(self, gpu: Service, run: Callable[..., Any]) -> None:
        self._gpu = gpu
        self._pid = os.getpid()
        self._run: Callable[..., Any] | None = run

    def call(
        self,
        function: Callable[Concatenate[Service, _P], Awaitable[_T]],
        /,
        *args: _P.args,
        **kwargs: _P.kwargs,
    ) -> _T:
        """Returns `await function(gpu, *args, **kwargs)`. Any other thread may call this."""

        async def body() -> _T | SystemExit:
            try:
                called = function(self._gpu, *args, **kwargs)
                if not inspect.isawaitable(called):
                    raise TypeError("`portal.call` takes an `async def` function of the service")
                return await called
            except SystemExit as leaving:  # It is the caller's, and must not end the shared loop.
                return leaving

        if self._run is None or os.getpid() != self._pid:
            raise ServiceClosedError("the portal's block has ended, or is in another process")
        try:
            result: _T | SystemExit = self._run(body)
        except CancelledError:
            raise ServiceClosedError("the portal closed before the call was done") from None
        if isinstance(result, SystemExit):
            raise result
        return result


@contextlib.contextmanager
def blocking(device: str = "auto", settings: Settings | None = None) -> Iterator[Portal]:
    """Runs a `Service` on its own thread and event loop for the length of the block."""
    from anyio.from_thread import start_blocking_portal

    service = Service(device, settings)
    with start_blocking_portal() as loop, loop.wrap_async_context_manager(service) as gpu:
        portal = Portal(gpu, loop.call)
        try:
            yield portal
        finally:
            portal._run = None
