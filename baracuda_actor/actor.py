"""The three ways to deliver a request, which a service and each of its actors share."""

from collections.abc import Callable
from typing import Any, overload

from baracuda_actor.host import Host
from baracuda_actor.tensor import Tensor
from baracuda_actor.topology import Route
from baracuda_protocol.request import MultiResult, Request


class Recipient:
    _route: Route | None = None

    def _running(self) -> Host:
        raise NotImplementedError

    @overload
    def submit(self, request: MultiResult) -> Any: ...
    @overload
    def submit(self, request: Request) -> Tensor: ...
    def submit(self, request: Request) -> Any:
        """Returns the pending result at once, or raises `MailboxFullError`."""
        return self._running().submit(_checked(request), self._route)

    @overload
    async def send(self, request: MultiResult) -> Any: ...
    @overload
    async def send(self, request: Request) -> Tensor: ...
    async def send(self, request: Request) -> Any:
        """Waits its turn for room in the mailbox, then returns the pending result."""
        return await self._running().send(_checked(request), self._route)

    @overload
    async def ask(self, request: MultiResult, timeout: float | None = None) -> Any: ...
    @overload
    async def ask(self, request: Request, timeout: float | None = None) -> Tensor: ...
    async def ask(self, request: Request, timeout: float | None = None) -> Any:
        """Sends the request and waits until its result is ready.

        After `timeout` seconds it raises `DeadlineError`. That, or being cancelled, withdraws the
        request if it has not started.
        """
        host = self._running()
        if timeout is None:
            return await host.ask(_checked(request), self._route)
        with host.deadlines.within(timeout):
            return await host.ask(_checked(request), self._route)


class Actor(Recipient):
    """A mailbox, a stream and library handles, or several. On each, requests start in order."""

    def __init__(self, running: Callable[[], Host], name: str, lanes: range) -> None:
        self._find_host = running
        self._route = Route.to(lanes)
        self.name = name

    def _running(self) -> Host:
        return self._find_host()

    def __repr__(self) -> str:
        return f"Actor({self.name!r})"


def _checked(request: Request) -> Request:
    if not isinstance(request, Request):
        raise TypeError(
            f"expected a message from baracuda_protocol, not {type(request).__name__}; build one, "
            "as in `Relu(x)`, or just call `ops.relu(x)`, which submits its own"
        )
    return request
