"""Offers a pool on a Unix socket. It only makes introductions: requests go straight to workers."""

import contextlib
import errno
import os
import socket
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from baracuda_actor.failure import logger
from baracuda_actor.loops import Loop, current_loop
from baracuda_actor.pool.supervisor import Supervisor
from baracuda_actor.remote.channel import Channel, File, Parcel
from baracuda_actor.remote.connecting import user_of
from baracuda_actor.remote.questions import Answers, answer
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.wire import messages as wire
from baracuda_protocol.wire.errors import encode_error
from baracuda_protocol.wire.frames import ProtocolError

QUESTIONS = 4096
_ACCEPT_DELAY = 0.1


@contextlib.contextmanager
def listening(path: Path) -> Iterator[socket.socket]:
    """A socket that only its owner can open, whose file goes with the block."""
    _remove_if_stale(path)
    with socket.socket(socket.AF_UNIX) as listener:
        os.fchmod(listener.fileno(), 0o600)  # Linux makes the file with this mode.
        try:
            listener.bind(os.fspath(path))
        except OSError as error:
            raise InvalidRequestError(f"cannot listen at {path}: {error.strerror}") from None
        made = path.stat()
        try:
            path.chmod(0o600)
            listener.listen(socket.SOMAXCONN)
            yield listener
        finally:
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(made, path.stat()):
                    path.unlink()


def _remove_if_stale(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise InvalidRequestError(f"{path} exists, and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(os.fspath(path)) != errno.ECONNREFUSED:
            raise InvalidRequestError(f"{path} is in use by another daemon, or another user")
    path.unlink()


class Daemon:
    def __init__(self, supervisor: Supervisor, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._supervisor, self._listener = supervisor, listener
        self._loop = current_loop()
        self._clients: list[_Client] = []
        self._listen()

    def _listen(self) -> None:
        self._stop_listening = self._loop.watch(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except BlockingIOError:
            return
        except OSError as error:  # Out of descriptors, say, which trying at once would not cure.
            logger.error("A client could not be accepted: %s", error)
            self._stop_listening()
            self._stop_listening = self._loop.call_later(_ACCEPT_DELAY, self._listen)
            return
        if user_of(connection) != os.getuid():
            connection.close()
            return
        self._clients = [one for one in self._clients if not one.channel.is_closed]
        self._clients.append(_Client(self._loop, connection, self._supervisor))

    def close(self) -> None:
        """Its clients then look for the next daemon."""
        self._stop_listening()
        for client in self._clients:
            client.end(None)
        self._loop.close()


class _Client:
    def __init__(self, loop: Loop, connection: socket.socket, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self.channel = Channel(loop, connection, wire.ToDaemon, self._take, self.end, answers=True)
        self._answers = Answers(self.channel, QUESTIONS)

    def end(self, error: ProtocolError | None) -> None:
        if error is not None:
            self.channel.send(wire.Goodbye(error=encode_error(error)))
        self.channel.close()
        self._answers.cancel_all()

    def _take(self, parcel: Parcel) -> None:
        if isinstance(parcel.message, wire.Cancel):
            self._answers.cancel(parcel.message.question)
        else:
            self._answers.start(parcel.message.question, partial(self._answer, parcel))

    async def _answer(self, parcel: Parcel) -> Parcel | None:
        supervisor = self._supervisor
        match message := parcel.message:
            case wire.Open():
                return answer(file=File.of(await supervisor.open(message.worker)))
            case wire.Locate():
                return answer((await supervisor.locate(message.name, message.what)).model_dump())
            case wire.Deploy():
                await supervisor.deploy(message.name, parcel.attached(), message.batching)
            case wire.Publish():
                await supervisor.publish(message.name, message.worker)
            case wire.Survey():
                return answer((await supervisor.status()).model_dump())
        return None
