"""A client of the daemon, which it asks for workers and names, and finds again after a restart."""

import contextlib
import math
import os
import socket
import struct
import tempfile
import time
from pathlib import Path
from typing import Any, Literal

import anyio

from baracuda_actor.failure import Failure
from baracuda_actor.loops import Loop, current_loop
from baracuda_actor.remote.channel import Channel, File, Parcel
from baracuda_actor.remote.questions import Questions
from baracuda_actor.remote.session import Session
from baracuda_protocol.errors import InvalidRequestError, ServiceClosedError, WorkerLostError
from baracuda_protocol.wire import messages
from baracuda_protocol.wire.errors import decode_error
from baracuda_protocol.wire.frames import ProtocolError
from baracuda_protocol.wire.messages import Batching, Placement, PoolStatus, Question

MAX_PATH = 107
_RETRY_DELAY = 0.05
_QUESTIONS_AT_ONCE = 1024


def socket_path(path: str | os.PathLike[str] | None) -> Path:
    folder = os.environ.get("XDG_RUNTIME_DIR") or tempfile.gettempdir()
    found = (
        Path(folder, f"baracuda-{os.getuid()}.sock") if path is None else Path(path).expanduser()
    )
    if len(os.fsencode(found)) > MAX_PATH or "\0" in str(found):
        raise InvalidRequestError(f"a socket's path has at most {MAX_PATH} bytes, unlike {found}")
    return found


def user_of(connection: socket.socket) -> int:
    credentials = struct.Struct("iII")
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    return int(credentials.unpack(peer)[1])


def connect(path: str | os.PathLike[str] | None = None, *, timeout: float = 30.0) -> Session:
    """A session with the daemon that `baracuda serve` runs, for use with `async with`.

    Opening it fails at once if there is no daemon. If the daemon goes later, requests wait up to
    `timeout` seconds for the next, and after that fail at once until there is one.
    """
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout >= 0:
        raise InvalidRequestError(f"timeout must be 0 seconds or more, not {timeout!r}")
    daemon = DaemonClient(socket_path(path), timeout)
    return Session(daemon, daemon.close)


class DaemonClient:
    def __init__(self, path: Path, timeout: float) -> None:
        self._path, self._timeout = path, timeout
        self._patience_ends = 0.0
        """Until it has once been answered, a missing daemon is more likely a wrong path."""
        self._room = anyio.Semaphore(_QUESTIONS_AT_ONCE, fast_acquire=True)
        self._loop: Loop | None = None
        self._connection: tuple[Channel, Questions] | None = None
        self._is_closed = False
        self._pid = os.getpid()

    async def open(self, worker: int | None) -> socket.socket:
        return (await self._ask(messages.Open, worker=worker)).attached().socket()

    async def locate(self, name: str, what: Literal["deployment", "tensor"]) -> Placement:
        parcel = await self._ask(messages.Locate, name=name, what=what)
        return Placement.model_validate(parcel.message.value)

    async def deploy(self, name: str, file: File, batching: Batching | None) -> None:
        await self._ask(messages.Deploy, file=file, name=name, batching=batching)

    async def publish(self, name: str, worker: tuple[int, int] | None) -> None:
        await self._ask(messages.Publish, name=name, worker=worker)

    async def status(self) -> PoolStatus:
        return PoolStatus.model_validate((await self._ask(messages.Survey)).message.value)

    async def _ask(self, kind: type[Question], **fields: Any) -> Parcel:
        """Every question for the daemon can safely be asked twice."""
        while True:
            try:
                async with self._room:
                    parcel = await self._questions().ask(kind, **fields)
            except _Unreachable as error:
                # All share one wait, or those that queue for their turn would each wait afresh.
                self._patience_ends = min(self._patience_ends, time.monotonic() + self._timeout)
                if time.monotonic() >= self._patience_ends:
                    raise WorkerLostError(str(error)) from None
                await anyio.sleep(_RETRY_DELAY)
            else:
                self._patience_ends = math.inf
                return parcel

    def _questions(self) -> Questions:
        if self._is_closed:
            raise ServiceClosedError("the session is closed")
        if self._connection is None or self._connection[0].is_closed:
            self._pid = os.getpid()
            self._loop = self._loop or current_loop()
            channel = Channel(self._loop, self._dial(), messages.ToClient, self._take, self._lose)
            self._connection = channel, Questions(self._loop, channel.send)
        return self._connection[1]

    def _dial(self) -> socket.socket:
        with contextlib.ExitStack() as undo:
            connection = undo.enter_context(socket.socket(socket.AF_UNIX))
            connection.setblocking(False)
            try:
                connection.connect(os.fspath(self._path))
            except OSError as error:
                raise _Unreachable(
                    f"no daemon answers at {self._path} ({error.strerror}); "
                    "`baracuda serve` starts one"
                ) from None
            if user_of(connection) != os.getuid():
                raise InvalidRequestError(f"the socket {self._path} is another user's")
            undo.pop_all()
        return connection

    def _take(self, parcel: Parcel) -> None:
        assert self._connection is not None
        if isinstance(parcel.message, messages.Goodbye):
            self._end(decode_error(parcel.message.error))
        elif isinstance(parcel.message, Question):
            self._connection[1].settle(parcel)

    def _lose(self, error: ProtocolError | None) -> None:
        self._end(error or _Unreachable(f"the daemon at {self._path} has gone"))

    def _end(self, error: Exception) -> None:
        if self._connection is not None:
            channel, questions = self._connection
            questions.end(Failure(error, raised=True))
            channel.close()

    def close(self) -> None:
        self._is_closed = True
        if os.getpid() != self._pid:  # The socket is still in use, by the parent.
            return
        self._end(ServiceClosedError("the session is closed"))
        if self._loop is not None:
            self._loop.close()


class _Unreachable(Exception):
    pass
