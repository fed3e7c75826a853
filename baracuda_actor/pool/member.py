"""One worker, as its supervisor knows it, from its start to its loss."""

import socket

from baracuda_actor.failure import Failure
from baracuda_actor.loops import Loop
from baracuda_actor.pipelines.background import Flag
from baracuda_actor.remote.channel import Channel, File, Parcel
from baracuda_actor.remote.questions import Questions
from baracuda_actor.worker import orders
from baracuda_protocol.errors import WorkerLostError
from baracuda_protocol.wire.messages import Goodbye

_TICK = 0.25


class Member:
    def __init__(self, loop: Loop, control: socket.socket, worker: int, generation: int) -> None:
        self._loop = loop
        self.worker, self.generation = worker, generation
        self.channel = Channel(loop, control, orders.Report, self._take, lambda _: self.lose(None))
        self.questions = Questions(loop, self.channel.send)
        self.pid: int | None = None
        self.beat = orders.Beat(detached=0, queues={}, memory_used=0, memory_limit=0)
        self.lost = Flag(loop)
        self.cause: str | None = None
        """Why it was lost, if that is known before it has been reaped."""
        self._attached = 0
        self._silence = 0.0

    @property
    def clients(self) -> int:
        return self._attached - self.beat.detached

    def load(self) -> int:
        return self.clients + sum(self.beat.queues.values())

    def attach(self) -> socket.socket:
        near, far = socket.socketpair()
        self.channel.send(orders.Attach(files=1), file=File.of(far))
        self._attached += 1
        return near

    def watch(self, limit: float) -> None:
        """Counts ticks rather than time, so that a stall of this loop is not blamed on it."""
        if self._silence > limit:
            self.lose(f"it was silent for {limit} s")
        elif not self.lost.is_set:
            self._silence += _TICK
            self._loop.call_later(_TICK, lambda: self.watch(limit))

    def _take(self, parcel: Parcel) -> None:
        self._silence = 0
        if isinstance(parcel.message, orders.Beat):
            self.beat = parcel.message
        elif isinstance(parcel.message, Goodbye):
            self.lose(parcel.message.error.text)
        else:
            self.questions.settle(parcel)

    def lose(self, cause: str | None) -> None:
        self.cause = self.cause or cause
        error = WorkerLostError(f"worker {self.worker} has gone{f': {cause}' if cause else ''}")
        self.questions.end(Failure(error, raised=True))
        self.channel.close()
        self.lost.set()
