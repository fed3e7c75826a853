"""A client that writes frames by hand, and one valid message of every kind for it to send."""

import array
import contextlib
import json
import socket
import struct
from collections import deque
from typing import NamedTuple

import numpy as np

from baracuda_actor.remote import exportable
from baracuda_protocol.wire import messages as wire
from baracuda_protocol.wire.frames import MAGIC, VERSION, Decoder

VALUES = np.arange(16, dtype=np.float32)
_LAST = 2**61 + 12345
"""A number that nothing else uses."""


def header(text, data=0, magic=MAGIC, version=VERSION):
    return struct.pack("<4sIII", magic, version, text, data)


def framed(text, data=b""):
    return header(len(text), len(data)) + text + data


def form(shape=(16,), strides=(1,), offset=0, dtype="float32"):
    return {"dtype": dtype, "shape": [*shape], "strides": [*strides], "offset": offset}


def upload(storage):
    return {"kind": "upload", "storage": storage, "length": 64, "size": 64}


def define_neg(routine, **layout):
    fields = {"input": {"tensor": form(**layout)}}
    return {"kind": "define_op", "routine": routine, "op": "neg", "fields": fields}


def call(routine, places, result, numbers=(), **rest):
    operands = {"tensors": [[*place] for place in places], "numbers": [*numbers]}
    return {"kind": "call", "routine": routine, **operands, "result": result, "results": 1} | rest


def read(question, storage, start=0, length=64, **rest):
    span = {"storage": storage, "start": start, "length": length}
    return {"kind": "read", "question": question, **span} | rest


def define_graph(routine, weight=((0, 0), 64), offset=0, **layout):
    """It adds a weight, of this layout, to its argument."""
    x, w, out = ({"storage": n} | form(**own) for n, own in enumerate(({}, layout, {})))
    node = {"op": "add", "fields": {"input": {"tensor": x}, "other": {"tensor": w}}}
    graph = {"args": [{"tensor": x}], "kwargs": {}, "weights": {"w": 1}}
    graph |= {"nodes": [node | {"results": [out]}], "outputs": [{"tensor": out}]}
    fields = {"name": "f", "stream": 0, "graph": graph, "offsets": [offset]}
    weights = {"w": [[*weight[0]], weight[1]]}
    return {"kind": "define_graph", "routine": routine, "weights": weights, **fields}


def conversation():
    """Its reads, questions 100 and up, give `ANSWERS`."""
    scale = {"input": {"tensor": form()}, "other": {"float": "1.0"}}
    host = {"tensor": {"dtype": "float32", "shape": [16], "start": 0}}
    return [
        upload(0),
        {"kind": "define_op", "routine": 0, "op": "mul", "fields": scale},
        call(0, [(0, 0)], 1, [{"float": "3.0"}], actor="blas", deadline=2**61),
        define_graph(1),
        call(1, [(1, 0)], 2),
        {"kind": "define_op", "routine": 2, "op": "mul_in_place", "fields": scale},
        call(2, [(2, 0)], 3, [{"float": "2.0"}], results=0, target=2),
        {"kind": "upload", "storage": 3, "length": 64},
        read(1, 3) | {"kind": "write", "size": 64},
        {"kind": "import", "storage": 4, "form": form(), "length": 64, "files": 1},
        {"kind": "wait", "question": 2, "storage": 2},
        {"kind": "cancel", "question": 2},
        {"kind": "open_ring", "question": 3},
        {"kind": "share", "question": 4, "name": "fuzz", "place": [0, 0], "form": form()},
        {"kind": "borrow", "question": 5, "name": "fuzz", "storage": 5},
        {"kind": "export", "place": [1, 0], "form": form(), "files": 1},
        {"kind": "measure", "files": 1},
        {"kind": "invoke", "question": 6, "name": "f", "version": 0, "result": 9, "size": 64}
        | {"arguments": [[host], {"dict": []}]},
        call(0, [(0, 0)], 6, [{"float": "0.0"}], release=[4]),
        {"kind": "withdraw", "request": 6},
        *[read(100 + storage, storage) for storage in (1, 2, 3)],
        {"kind": "release", "storages": [0, 1], "routines": [0]},
        {"kind": "synchronize", "question": 7},
    ]


ANSWERS = {101: 3 * VALUES, 102: 8 * VALUES, 103: VALUES}


class Outcome(NamedTuple):
    replies: dict
    """The message and the data that each question got."""
    goodbye: wire.Error | None


class RawClient(contextlib.ExitStack):
    def __init__(self, hosted):
        super().__init__()
        self.socket = self.enter_context(hosted.connect())
        self.socket.settimeout(60)
        self._decoder, self._inbox = Decoder(wire.ToClient), deque()
        self._replies, self._asked = {}, set()
        self.hello, _ = self.receive()

    def write(self, data, files=()):
        """The worker may have hung up already, which `outcome` tells."""
        numbers = array.array("i", [file.fileno() for file in files])
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, numbers)] if files else []
        with contextlib.suppress(ConnectionError):
            sent = self.socket.sendmsg([data], rights)
            self.socket.sendall(data[sent:])

    def send(self, *messages):
        """Each in a frame of its own, with the data and the descriptor that a good one needs."""
        for message in messages:
            data = VALUES.tobytes() if message.get("size") else b""
            self.send_frame([message], data, self._files_for(message))

    def send_frame(self, messages, data=b"", files=()):
        numbers = [one.get("question") for one in messages if one.get("kind") != "cancel"]
        self._asked |= {number for number in numbers if type(number) is int}
        self.write(framed(json.dumps(messages).encode(), data), files)

    def _files_for(self, message):
        if not message.get("files"):
            return []
        if message.get("kind") == "import":
            return [exportable.create_on_host(64)[1]]
        return [*map(self.enter_context, socket.socketpair())][:1]

    def receive(self):
        while not self._inbox:
            received = self.socket.recv(2**18)
            assert received, "the worker hung up without saying why"
            self._inbox += self._decoder.feed(received)
        return self._inbox.popleft()

    def outcome(self):
        """Waits for a goodbye, or else for every answer and a right result of a new request."""
        number, self._replies = _LAST, {}
        self.send(upload(number), define_neg(number), call(number, [(number, 0)], number + 1))
        self.send(read(number, number + 1))
        self.send({"kind": "release", "storages": [number, number + 1], "routines": [number]})
        while self._asked:
            message, data = self.receive()
            if isinstance(message, wire.Goodbye):
                return Outcome(self._replies, message.error)
            if isinstance(message, wire.Question):
                self._asked.discard(message.question)
                self._replies[message.question] = message, data
        assert self._replies.pop(number)[1] == (-VALUES).tobytes()
        return Outcome(self._replies, None)

    def refusal(self):
        """The text of the goodbye, or else of the one question that failed."""
        replies, goodbye = self.outcome()
        failed = [one.error for one, _ in replies.values() if isinstance(one, wire.Failed)]
        (error,) = [goodbye] if goodbye else failed
        return error.text
