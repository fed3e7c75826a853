"""Carries a Unix socket over remote calls, which only its near side makes. It runs on asyncio.

Each direction has one call open at a time, which keeps the order and passes back-pressure on.
Descriptors go from near to far, by emulation: a socket as another tunnel, a file as its content.
"""

import asyncio
import contextlib
import mmap
import os
import socket
import stat
import tempfile
import uuid
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

import numpy as np

from baracuda_actor.remote.channel import File, receive_some, send_some
from baracuda_actor.staging import Array

_MOST_BYTES, _MOST_CHUNKS = 2**22, 64
"""What an end reads ahead while a call is under way, and so what the next call carries."""


class Chunk(NamedTuple):
    data: bytes
    attached: str | Array | None = None
    """The name of a new tunnel, or the content of a file."""


class Far(Protocol):
    """No chunks mean that nothing more will come."""

    async def read(self, tunnel: str) -> list[Chunk]: ...

    async def write(self, tunnel: str, chunks: list[Chunk]) -> None: ...


class _End:
    """A socket with one reader and one writer."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket, self._loop = connection, asyncio.get_running_loop()
        self._received: list[tuple[bytes, File | None]] = []
        self._has_news = asyncio.Event()
        self._is_exhausted = False
        self._directions = 2
        self._loop.add_reader(connection, self._receive)

    def _receive(self) -> None:
        """Reads all that it can, since uvloop calls only once more after a connection is reset."""
        with contextlib.suppress(BlockingIOError):
            while not (self._is_exhausted or self._is_full()):
                self._receive_chunk()
                self._has_news.set()
            self._loop.remove_reader(self._socket)

    def _receive_chunk(self) -> None:
        files = deque[File]()
        try:
            data = receive_some(self._socket, files)
        except ConnectionError:
            data = b""
        if data:  # A channel sends one descriptor at a time, and a read stops after each.
            self._received.append((data, files.pop() if files else None))
        self._is_exhausted = not data

    def _is_full(self) -> bool:
        size = sum(len(data) for data, _ in self._received)
        return size >= _MOST_BYTES or len(self._received) >= _MOST_CHUNKS

    async def take(self) -> list[tuple[bytes, File | None]]:
        await self._has_news.wait()
        taken, self._received = self._received, []
        if not self._is_exhausted:
            self._has_news.clear()
            self._loop.add_reader(self._socket, self._receive)
        return taken

    async def give(self, data: bytes, file: File | None = None) -> None:
        with contextlib.suppress(ConnectionError):  # Reading tells, after the peer's last words.
            rest = memoryview(data)
            while rest:
                try:
                    rest, file = rest[send_some(self._socket, rest, file) :], None
                except BlockingIOError:
                    await self._wait_for_room()

    async def _wait_for_room(self) -> None:
        def wake() -> None:
            self._loop.remove_writer(self._socket)  # After a reset, uvloop must forget it at once.
            has_room.set()

        has_room = asyncio.Event()
        self._loop.add_writer(self._socket, wake)
        try:
            await has_room.wait()
        finally:
            self._loop.remove_writer(self._socket)

    def end_direction(self, how: int) -> bool:
        """Gives whether it was the last, which closes the socket."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(how)
        self._directions -= 1
        if not self._directions:
            self._loop.remove_reader(self._socket)
            self._socket.close()
            self._received.clear()
        return not self._directions


class NearSide:
    """Pumps every tunnel to one far side. `spawn` runs a pump, and cancels all if one fails."""

    def __init__(
        self, far: Far, spawn: Callable[[Awaitable[None]], "asyncio.Future[None]"]
    ) -> None:
        self._far, self._spawn = far, spawn

    def open(self, tunnel: str, connection: socket.socket) -> None:
        end = _End(connection)
        outward, inward = (
            self._spawn(self._send(tunnel, end)),
            self._spawn(self._fetch(tunnel, end)),
        )
        # Unlike a `finally`, these run even for a task that is cancelled before its first step.
        outward.add_done_callback(lambda _: end.end_direction(socket.SHUT_RD))
        inward.add_done_callback(lambda _: end.end_direction(socket.SHUT_WR))

    async def _send(self, tunnel: str, end: _End) -> None:
        while await self._send_some(tunnel, await end.take()):
            pass

    async def _send_some(self, tunnel: str, taken: list[tuple[bytes, File | None]]) -> bool:
        chunks = [Chunk(data, None if file is None else _stand_in(file)) for data, file in taken]
        try:
            await self._far.write(tunnel, chunks)
            for (_, file), chunk in zip(taken, chunks, strict=True):
                if file is not None and isinstance(chunk.attached, str):
                    self.open(chunk.attached, file.socket())
        finally:
            taken.clear()  # A traceback must not hold open a socket that a client waits on.
        return bool(chunks)

    async def _fetch(self, tunnel: str, end: _End) -> None:
        while chunks := await self._far.read(tunnel):
            for chunk in chunks:
                await end.give(chunk.data)


class FarSide:
    """Answers a near side's calls. A tunnel that it does not know reads as ended."""

    def __init__(self) -> None:
        self._ends: dict[str, _End] = {}

    def open(self, tunnel: str) -> socket.socket:
        inner, outer = socket.socketpair()
        self._ends[tunnel] = _End(inner)
        return outer

    async def read(self, tunnel: str) -> list[Chunk]:
        if (end := self._ends.get(tunnel)) is None:
            return []
        if not (taken := await end.take()):
            self._end_direction(tunnel, socket.SHUT_RD)
        return [Chunk(data) for data, _ in taken]

    async def write(self, tunnel: str, chunks: list[Chunk]) -> None:
        if (end := self._ends.get(tunnel)) is None:
            return
        for data, attached in chunks:
            if attached is None:
                await end.give(data)
            else:  # Only the last byte is sure to be of the frame that the descriptor came with.
                await end.give(data[:-1])
                await end.give(data[-1:], await self._descriptor(attached))
        if not chunks:
            self._end_direction(tunnel, socket.SHUT_WR)

    async def _descriptor(self, attached: str | Array) -> File:
        if isinstance(attached, str):
            return File.of(self.open(attached))
        return await asyncio.to_thread(_file_with, attached)

    def _end_direction(self, tunnel: str, how: int) -> None:
        if self._ends[tunnel].end_direction(how):
            del self._ends[tunnel]


def _stand_in(file: File) -> str | Array:
    """What is neither a socket nor a regular file goes as an empty one, to be refused there."""
    facts = os.fstat(file.fileno())
    if stat.S_ISSOCK(facts.st_mode):
        return uuid.uuid4().hex
    if not (stat.S_ISREG(facts.st_mode) and facts.st_size):
        return np.empty(0, np.uint8)
    return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def _file_with(content: Array) -> File:
    with tempfile.TemporaryFile(prefix="baracuda-") as file:
        file.write(content.data)
        file.flush()
        return File(os.dup(file.fileno()))
