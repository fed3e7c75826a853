"""Reads the items of any kind of source without blocking the event loop."""

import contextvars
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from queue import SimpleQueue
from typing import Any, Protocol

from baracuda_actor.loops import Loop
from baracuda_actor.pipelines.background import Flag

END = object()


class Release(Flag):
    """Set once the uploads have let go of an item."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self.early = threading.Event()
        """A lane may set this itself. Going through the loop would leave the bus idle longer."""

    def set(self) -> None:
        self.early.set()
        super().set()


class Reader(Protocol):
    may_reuse: bool
    """Whether reading an item may overwrite the one before."""

    async def read(self, previous: Release | None) -> Any:
        """The next item, or `END`."""

    async def aclose(self) -> None: ...


def reader_of(source: Iterable[Any] | AsyncIterable[Any], loop: Loop) -> Reader:
    if isinstance(source, AsyncIterable):
        return _AsyncReader(source)
    if type(source) is list or type(source) is tuple:
        return _ListReader(source)
    return _ThreadReader(source, loop)


class _ListReader:
    may_reuse = False

    def __init__(self, source: Iterable[Any]) -> None:
        self._items = iter(source)

    async def read(self, previous: Release | None) -> Any:
        return next(self._items, END)

    async def aclose(self) -> None:
        pass


class _AsyncReader:
    may_reuse = True

    def __init__(self, source: AsyncIterable[Any]) -> None:
        self._items = aiter(source)

    async def read(self, previous: Release | None) -> Any:
        if previous is not None:
            await previous.wait()
        return await anext(self._items, END)

    async def aclose(self) -> None:
        """A generator may be inside a cancel scope, which only the task that read it can leave."""
        if isinstance(self._items, AsyncGenerator):
            await self._items.aclose()


class _ThreadReader:
    """Has one thread throughout, as some sources need. A read that never ends holds up nothing."""

    may_reuse = True

    def __init__(self, source: Iterable[Any], loop: Loop) -> None:
        self._loop = loop
        self._wanted = SimpleQueue[Release | bool]()
        self._answered = Flag(loop)
        self._item: Any = END
        self._error: BaseException | None = None
        run = contextvars.copy_context().run
        threading.Thread(
            target=run, args=(self._serve, source), name="source-baracuda", daemon=True
        ).start()

    async def read(self, previous: Release | None) -> Any:
        self._wanted.put(previous or True)
        await self._answered.wait_anew()
        if self._error is not None:
            raise self._error
        item, self._item = self._item, END
        return item

    async def aclose(self) -> None:
        self._wanted.put(False)

    def _serve(self, source: Iterable[Any]) -> None:
        items = None
        while wanted := self._wanted.get():
            if isinstance(wanted, Release):
                wanted.early.wait()
            try:
                items = iter(source) if items is None else items
                self._item = next(items, END)
            except BaseException as error:
                self._error = error
            self._loop.call_soon(self._answered.set)
