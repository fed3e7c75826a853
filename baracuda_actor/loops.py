"""The few things that the hot path asks of an event loop, without anyio's overhead."""

import asyncio
import types
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Protocol

from baracuda_protocol.errors import InvalidRequestError


class Loop(Protocol):
    """Calls back whenever a descriptor is readable, from its creation until `close`."""

    def is_current(self) -> bool: ...

    def checkpoint(self) -> Awaitable[None]:
        """Lets every other ready task take a step."""

    def waiter(self) -> tuple[Any, Awaitable[Any]]:
        """Something to pass to `wake`, and something that finishes then."""

    def wake(self, waiters: list[Any]) -> None: ...

    def close(self) -> None: ...


def wrong_loop() -> InvalidRequestError:
    return InvalidRequestError(
        "a service, and its tensors, belong to the event loop and thread that started it"
    )


class AsyncioLoop:
    def __init__(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._descriptor = descriptor
        self._loop.add_reader(descriptor, on_readable)

    def is_current(self) -> bool:
        return asyncio._get_running_loop() is self._loop

    @types.coroutine
    def checkpoint(self) -> Generator[None, None, None]:
        yield

    def waiter(self) -> tuple[Any, Awaitable[Any]]:
        future = self._loop.create_future()
        return future, future

    def wake(self, waiters: list[Any]) -> None:
        for future in waiters:
            if not future.done():
                future.set_result(None)

    def close(self) -> None:
        self._loop.remove_reader(self._descriptor)


class TrioLoop:
    def __init__(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        import trio

        self._trio = trio
        self._token = trio.lowlevel.current_trio_token()
        self._scope = trio.CancelScope()
        # A system task, so that the service need not start and close in one task.
        trio.lowlevel.spawn_system_task(self._watch, descriptor, on_readable)

    async def _watch(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        with self._scope:
            while not self._scope.cancel_called:
                await self._trio.lowlevel.wait_readable(descriptor)
                on_readable()

    def is_current(self) -> bool:
        lowlevel = self._trio.lowlevel
        return lowlevel.in_trio_run() and lowlevel.current_trio_token() is self._token

    def checkpoint(self) -> Awaitable[None]:
        return self._trio.lowlevel.checkpoint()

    def waiter(self) -> tuple[Any, Awaitable[Any]]:
        event = self._trio.Event()
        return event, event.wait()

    def wake(self, waiters: list[Any]) -> None:
        for event in waiters:
            event.set()

    def close(self) -> None:
        self._scope.cancel()


def current_loop(descriptor: int, on_readable: Callable[[], None]) -> Loop:
    kind = AsyncioLoop if asyncio._get_running_loop() else TrioLoop
    return kind(descriptor, on_readable)
