"""The few things that the hot path asks of an event loop, without anyio's overhead."""

import asyncio
import types
from collections import deque
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Protocol

from baracuda_actor._lane import Waiter

_RESUMED_IN_A_TURN = 256


class Loop(Protocol):
    """Calls back whenever a descriptor is readable, from its creation until `close`."""

    def is_current(self) -> bool: ...

    def has_ended(self) -> bool: ...

    def checkpoint(self) -> Awaitable[None]:
        """Lets every other ready task take a step."""

    def park(self, waiters: list[Any]) -> Awaitable[None]:
        """Adds a waiter to the list, and finishes when that is passed to `wake`."""

    def wake(self, waiters: list[Any]) -> None: ...

    def call_later(self, seconds: float, callback: Callable[[], None]) -> Callable[[], None]:
        """Gives a function that cancels the call."""

    def close(self) -> None: ...


class AsyncioLoop:
    def __init__(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._descriptor = descriptor
        self._woken = deque[Waiter]()
        self._loop.add_reader(descriptor, on_readable)

    def is_current(self) -> bool:
        return asyncio._get_running_loop() is self._loop

    def has_ended(self) -> bool:
        return self._loop.is_closed()

    @types.coroutine
    def checkpoint(self) -> Generator[None, None, None]:
        yield

    def park(self, waiters: list[Any]) -> Awaitable[None]:
        return Waiter(self._loop, waiters)

    def wake(self, waiters: list[Any]) -> None:
        if not self._woken and not self._loop.is_closed():
            self._loop.call_soon(self._resume_some)
        self._woken += waiters

    def _resume_some(self) -> None:
        """Those that are woken meanwhile, or left over, wait for the loop's next turn."""
        woken = self._woken
        try:
            for _ in range(min(len(woken), _RESUMED_IN_A_TURN)):
                woken.popleft().resume()
        finally:
            if woken:
                self._loop.call_soon(self._resume_some)

    def call_later(self, seconds: float, callback: Callable[[], None]) -> Callable[[], None]:
        return self._loop.call_later(seconds, callback).cancel

    def close(self) -> None:
        self._loop.remove_reader(self._descriptor)


class TrioLoop:
    def __init__(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        import trio

        self._trio = trio
        self._token = trio.lowlevel.current_trio_token()
        self._scope = trio.CancelScope()
        # A system task, so that the service need not start and close in one task.
        self._has_ended = False
        trio.lowlevel.spawn_system_task(self._watch, descriptor, on_readable)

    async def _watch(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        try:
            with self._scope:
                while not self._scope.cancel_called:
                    await self._trio.lowlevel.wait_readable(descriptor)
                    on_readable()
        finally:
            self._has_ended = True

    def has_ended(self) -> bool:
        return self._has_ended

    def is_current(self) -> bool:
        lowlevel = self._trio.lowlevel
        return lowlevel.in_trio_run() and lowlevel.current_trio_token() is self._token

    def checkpoint(self) -> Awaitable[None]:
        return self._trio.lowlevel.checkpoint()

    def park(self, waiters: list[Any]) -> Awaitable[None]:
        waiters.append(event := self._trio.Event())
        return event.wait()

    def wake(self, waiters: list[Any]) -> None:
        for event in () if self._has_ended else waiters:
            event.set()

    def call_later(self, seconds: float, callback: Callable[[], None]) -> Callable[[], None]:
        scope = self._trio.CancelScope()

        async def timer() -> None:
            with scope:
                await self._trio.sleep(max(seconds, 0))
                callback()

        self._trio.lowlevel.spawn_system_task(timer)
        return scope.cancel

    def close(self) -> None:
        if not self._has_ended:
            self._scope.cancel()


def current_loop(descriptor: int, on_readable: Callable[[], None]) -> Loop:
    kind = AsyncioLoop if asyncio._get_running_loop() else TrioLoop
    return kind(descriptor, on_readable)
