"""The few things that the hot path asks of an event loop, without anyio's overhead."""

import asyncio
import contextlib
import types
from collections import deque
from collections.abc import Awaitable, Callable, Generator
from contextvars import Context, copy_context
from typing import Any, Protocol

import anyio

from baracuda_actor._lane import Waiter

_RESUMED_IN_A_TURN = 256

Work = Callable[[], Awaitable[None]]


class Loop(Protocol):
    def is_current(self) -> bool: ...

    def has_ended(self) -> bool:
        """Whether the event loop is gone, with its user still open."""

    def checkpoint(self) -> Awaitable[None]:
        """Lets every other ready task take a step."""

    def park(self, waiters: list[Any]) -> Awaitable[None]:
        """Adds a waiter to the list, and finishes when that is passed to `wake`."""

    def wake(self, waiters: list[Any]) -> None: ...

    def call_later(self, seconds: float, callback: Callable[[], None]) -> Callable[[], None]:
        """Gives a function that cancels the call."""

    def call_soon(self, callback: Callable[[], None]) -> None:
        """Any thread, or a finaliser, may ask. It does nothing once the loop has gone."""

    def spawn(self, work: Work, *, isolated: bool = False) -> Callable[[], None]:
        """Starts a task that must not raise, and gives a function that cancels it.

        It has a copy of the caller's context or, if `isolated`, an empty one. Even if it is
        cancelled at once, it runs as far as its first wait.
        """

    def watch(
        self, descriptor: int, callback: Callable[[], None], *, writing: bool = False
    ) -> Callable[[], None]:
        """Calls back whenever it is readable, or writable. Gives a function that stops that."""

    def close(self) -> None:
        """Cancels the tasks that it has spawned."""


class _AsyncioTask:
    """Cancelled through a scope, which as on trio lasts until the task has left it."""

    def __init__(self, work: Work, loop: asyncio.AbstractEventLoop, context: Context) -> None:
        self._is_cancelled = False
        self._scope: anyio.CancelScope | None = None
        self.task = loop.create_task(self._run(work), context=context)

    async def _run(self, work: Work) -> None:
        with anyio.CancelScope() as self._scope:  # Only a task can make one.
            if self._is_cancelled:
                self._scope.cancel()
            await work()

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._scope is not None:
            self._scope.cancel()


class AsyncioLoop:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._woken = deque[Waiter]()
        self._tasks = set[_AsyncioTask]()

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

    def call_soon(self, callback: Callable[[], None]) -> None:
        if self.is_current():
            self._loop.call_soon(callback)
        else:
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(callback)

    def spawn(self, work: Work, *, isolated: bool = False) -> Callable[[], None]:
        spawned = _AsyncioTask(work, self._loop, Context() if isolated else copy_context())
        self._tasks.add(spawned)
        spawned.task.add_done_callback(lambda _: self._tasks.discard(spawned))
        return spawned.cancel

    def watch(
        self, descriptor: int, callback: Callable[[], None], *, writing: bool = False
    ) -> Callable[[], None]:
        loop = self._loop
        Context().run(loop.add_writer if writing else loop.add_reader, descriptor, callback)

        def stop() -> None:
            (loop.remove_writer if writing else loop.remove_reader)(descriptor)

        return stop

    def close(self) -> None:
        for spawned in () if self.has_ended() else list(self._tasks):
            spawned.cancel()


class TrioLoop:
    def __init__(self) -> None:
        import trio

        self._trio = trio
        self._token = trio.lowlevel.current_trio_token()
        self._scope = trio.CancelScope()
        self._tasks = set[trio.CancelScope]()
        # A system task, so that the service need not start and close in one task.
        self._has_ended = False
        trio.lowlevel.spawn_system_task(self._last_as_long_as_the_run)

    async def _last_as_long_as_the_run(self) -> None:
        try:
            with self._scope:
                await self._trio.sleep_forever()
        finally:
            self._has_ended = not self._scope.cancel_called

    def watch(
        self, descriptor: int, callback: Callable[[], None], *, writing: bool = False
    ) -> Callable[[], None]:
        lowlevel, is_wanted = self._trio.lowlevel, True

        async def work() -> None:
            while is_wanted:
                await (lowlevel.wait_writable if writing else lowlevel.wait_readable)(descriptor)
                if is_wanted:
                    callback()

        def stop() -> None:
            nonlocal is_wanted
            is_wanted = False
            if not self._has_ended:
                cancel()

        cancel = self.spawn(work, isolated=True)
        return stop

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

        with contextlib.suppress(RuntimeError):  # The run is over, but for its last callbacks.
            self._trio.lowlevel.spawn_system_task(timer)
        return scope.cancel

    def call_soon(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(self._trio.RunFinishedError):
            self._token.run_sync_soon(callback)

    def spawn(self, work: Work, *, isolated: bool = False) -> Callable[[], None]:
        scope = self._trio.CancelScope()

        async def run() -> None:
            try:
                with scope:
                    await work()
            finally:
                self._tasks.discard(scope)

        context = Context() if isolated else copy_context()
        with contextlib.suppress(RuntimeError):  # The run is over, but for its last callbacks.
            self._trio.lowlevel.spawn_system_task(run, context=context)
            self._tasks.add(scope)
        return scope.cancel

    def close(self) -> None:
        for scope in () if self._has_ended else (self._scope, *self._tasks):
            scope.cancel()


def current_loop() -> Loop:
    return AsyncioLoop() if asyncio._get_running_loop() else TrioLoop()
