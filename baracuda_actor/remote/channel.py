"""Messages and descriptors over one Unix socket, on any event loop. Only `drain` waits."""

import array
import contextlib
import os
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from baracuda_actor.loops import Loop
from baracuda_protocol.wire.frames import Decoder, Outgoing, ProtocolError, frame, text_of
from baracuda_protocol.wire.messages import Carrier, Model

_READ_SIZE = 2**18
_READS_IN_A_TURN = 2
_POLL_TIME = 50e-6
_EAGER_COUNT = 64
_EAGER_SIZE = 2**16
"""So many messages, or bytes, go without waiting for the loop's turn to end."""
_MOST_FILES = 64
_FILES_SPACE = socket.CMSG_SPACE(4 * _MOST_FILES)
_MOST_UNSENT = 2**24
"""A peer that leaves this much unread is not listened to, if the channel `answers`."""


class File:
    """A descriptor, which is closed with this object."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def of(cls, owned: socket.socket) -> "File":
        return cls(owned.detach())

    def fileno(self) -> int:
        return self._descriptor

    def socket(self) -> socket.socket:
        """A socket of its own, over the same connection."""
        copy = os.dup(self._descriptor)
        try:
            return socket.socket(fileno=copy)
        except OSError:
            os.close(copy)
            raise ProtocolError("a descriptor that should be a socket is not one") from None

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self._descriptor)


class Parcel(NamedTuple):
    message: Any
    data: bytes = b""
    file: File | None = None

    def attached(self) -> File:
        if self.file is None:
            raise ProtocolError(f"{self.message.kind} came with no descriptor")
        return self.file


class _Scratch(threading.local):
    """Allocating this much for each read would take longer than the read."""

    def __init__(self) -> None:
        self.buffer = memoryview(bytearray(_READ_SIZE))


_scratch = _Scratch()


def receive_some(source: socket.socket, files: deque[File]) -> bytes:
    buffer = _scratch.buffer
    size, ancillary, _, _ = source.recvmsg_into([buffer], _FILES_SPACE, socket.MSG_CMSG_CLOEXEC)
    for _, kind, descriptors in ancillary:
        if kind == socket.SCM_RIGHTS:
            files += map(File, array.array("i", descriptors))
    return bytes(buffer[:size])


def send_some(target: socket.socket, data: bytes | memoryview, file: File | None) -> int:
    if file is None:
        return target.send(data, socket.MSG_NOSIGNAL)
    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [file.fileno()]))
    return target.sendmsg([data], [rights], socket.MSG_NOSIGNAL)


class Channel:
    """`on_end` is called once, unless it is closed first: with None if the peer just went away."""

    def __init__(
        self,
        loop: Loop,
        connection: socket.socket,
        kinds: Any,
        on_parcel: Callable[[Parcel], None],
        on_end: Callable[[ProtocolError | None], None],
        *,
        answers: bool = False,
    ) -> None:
        connection.setblocking(False)
        self._loop, self._socket = loop, connection
        self._on_parcel, self._on_end = on_parcel, on_end
        self._answers = answers
        self._readable = select.poll()
        self._readable.register(connection, select.POLLIN)
        self._decoder = Decoder(kinds)
        self._files = deque[File]()
        self._inbox = deque[tuple[Model, bytes]]()
        self._texts: list[bytes] = []
        self._data: list[bytes] = []
        self._size = 0
        self._unsent = deque[tuple[memoryview, File | None]]()
        self.unsent_size = 0
        self._will_flush = self._will_read = self._is_delivering = False
        self._is_paused = self.is_closed = False
        self._stop_reading: Callable[[], None] | None = None
        self._stop_writing: Callable[[], None] | None = None
        self._watch()

    def send(self, message: Outgoing, data: bytes = b"", file: File | None = None) -> None:
        self.send_text(text_of(message), data, file)

    def send_text(self, text: bytes, data: bytes = b"", file: File | None = None) -> None:
        size = len(text) + len(data)
        if size > _EAGER_SIZE:  # It may need a whole frame.
            self.flush()
        self._texts.append(text)
        self._data.append(data)
        self._size += size
        if file or self._size > _EAGER_SIZE or len(self._texts) == _EAGER_COUNT:
            self.flush(file)
        elif not (self._will_flush or self._is_delivering):
            self._will_flush = True
            self._loop.call_soon(self._flush_turn)

    def _flush_turn(self) -> None:
        self._will_flush = False
        self.flush()

    def flush(self, file: File | None = None) -> None:
        if texts := self._texts:
            whole = frame(texts, self._data)
            self._texts, self._data, self._size = [], [], 0
            if not self.is_closed:
                self._unsent.append((memoryview(whole), file))
                self.unsent_size += len(whole)
                self._write()

    def drain(self, seconds: float) -> None:
        """Blocks until all has been sent, or the peer has taken nothing for so long."""
        writable = select.poll()
        writable.register(self._socket, select.POLLOUT)
        while self._unsent and writable.poll(1000 * seconds):
            self._write()

    def _write(self) -> None:
        try:
            while self._unsent:
                rest, file = self._unsent[0]
                sent = send_some(self._socket, rest, file)
                self.unsent_size -= sent
                self._unsent[0] = rest[sent:], None
                if sent == len(rest):
                    self._unsent.popleft()
        except BlockingIOError:
            pass
        except OSError:  # The peer has gone. Reading will tell, after any last words of its.
            self._unsent.clear()
            self.unsent_size = 0
            with contextlib.suppress(OSError):  # If it has not, it must not wait for the rest.
                self._socket.shutdown(socket.SHUT_WR)
        if self._unsent or self._stop_writing:
            self._watch()

    def _watch(self) -> None:
        """Asks the loop for just the events that are wanted now."""
        is_deaf = self.is_closed or self._is_paused
        is_deaf |= self._answers and self.unsent_size > _MOST_UNSENT
        if is_deaf and self._stop_reading:
            self._stop_reading = self._stop_reading()
        elif not is_deaf and not self._stop_reading:
            self._stop_reading = self._loop.watch(self._socket.fileno(), self._read)
        if not self._unsent and self._stop_writing:
            self._stop_writing = self._stop_writing()
        elif self._unsent and not self._stop_writing:
            self._stop_writing = self._loop.watch(self._socket.fileno(), self._write, writing=True)

    def _read(self) -> None:
        """After a reset uvloop calls this only once more, so it must reach the end by itself."""
        for _ in range(_READS_IN_A_TURN):
            if not (self._read_once() and self._stop_reading):
                return
        if not self._will_read:
            self._will_read = True
            self._loop.call_soon(self._read_on)

    def _read_on(self) -> None:
        self._will_read = False
        if self._stop_reading:
            self._read()

    def poll(self) -> None:
        """Holds up the loop for a moment, and delivers what comes sooner than the loop would."""
        end = time.monotonic() + _POLL_TIME
        while self._stop_reading and time.monotonic() < end:
            if self._readable.poll(0) and self._read_once():
                return

    def _read_once(self) -> bool:
        """Says whether there was anything to read."""
        try:
            received = receive_some(self._socket, self._files)
        except BlockingIOError:
            return False
        except OSError:
            received = b""
        try:
            if len(self._files) > _MOST_FILES:
                raise ProtocolError(f"over {_MOST_FILES} descriptors came that no message took")
            if not received and self._decoder.is_mid_frame:
                raise ProtocolError("the last frame is cut off")
            self._inbox += self._decoder.feed(received)
        except ProtocolError as error:
            self._end(error)
        else:
            self._deliver() if received else self._end(None)
        return True

    def _deliver(self) -> None:
        """What is sent meanwhile goes at its end, which saves the loop a turn."""
        self._is_delivering = True
        try:
            while self._inbox and not self._is_paused:
                message, data = self._inbox.popleft()
                has_file = self._files and isinstance(message, Carrier) and message.files
                self._on_parcel(Parcel(message, data, self._files.popleft() if has_file else None))
            # A descriptor comes with the first byte of its frame.
            if self._files and not (self._inbox or self._decoder.is_mid_frame):
                raise ProtocolError("a descriptor came that no message took")
        except ProtocolError as error:
            self._end(error)
        finally:
            self._is_delivering = False
            self.flush()

    @property
    def has_more(self) -> bool:
        """Whether messages have come that it has yet to deliver."""
        return bool(self._inbox)

    def pause(self) -> None:
        """Delivers nothing more until `resume`, and lets the socket fill."""
        self._is_paused = True
        self._watch()

    def resume(self) -> None:
        self._is_paused = False
        self._deliver()
        self._watch()

    def _end(self, error: ProtocolError | None) -> None:
        if not self.is_closed:
            try:
                self._on_end(error)
            finally:
                self.close()

    def close(self) -> None:
        """Sends what the socket will take at once, and drops the rest."""
        self.flush()
        self.is_closed = True
        for queue in (self._unsent, self._inbox, self._files):
            queue.clear()
        self.unsent_size = 0
        self._watch()
        with contextlib.suppress(OSError):  # A forked child may hold it open too.
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
