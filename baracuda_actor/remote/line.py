"""One connection to a worker: its order, its credits, and its end. It takes messages at once,
even while it is still being made.
"""

import os
import socket
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NoReturn, TypeAlias

import anyio

from baracuda_actor.deadline import Deadlines
from baracuda_actor.failure import Failure
from baracuda_actor.loops import Loop
from baracuda_actor.pipelines.background import Flag
from baracuda_actor.remote.aside import ask_aside
from baracuda_actor.remote.channel import Channel, File, Parcel
from baracuda_actor.remote.questions import Pending, Questions
from baracuda_protocol.errors import (
    BaracudaError,
    InvalidRequestError,
    MailboxFullError,
    ServiceClosedError,
    WorkerLostError,
)
from baracuda_protocol.wire import messages
from baracuda_protocol.wire.errors import decode_error
from baracuda_protocol.wire.frames import Outgoing, ProtocolError, text_of
from baracuda_protocol.wire.messages import (
    Answer,
    Closing,
    Goodbye,
    Hello,
    Model,
    Progress,
    Question,
)

_MOST_REDIALS, _REDIAL_DELAY = 20, 0.05

Connect: TypeAlias = Callable[[], Awaitable[socket.socket]]
Make: TypeAlias = Callable[[], Awaitable[Parcel]]
Held: TypeAlias = tuple[bytes, bytes, File | None] | Make
"""A message that is ready to go, or what will make it."""


class Line:
    """`hello` is the worker's. Until that comes, it is what an earlier worker of the pool said."""

    def __init__(
        self,
        loop: Loop,
        deadlines: Deadlines,
        connect: Connect,
        hello: Hello,
        on_end: Callable[[], None],
    ) -> None:
        self._loop, self._deadlines, self._on_end = loop, deadlines, on_end
        self.hello = hello
        self.questions = Questions(loop, self.post)
        self.posted = self.done = 0
        """How many requests have been made, and how many of the first have settled."""
        self.is_greeted = False
        self.changed = Flag(loop)
        """Set by a greeting, by new room, and by the end."""
        self.thread: int | None = threading.get_ident()
        """The one that may post, or None after the end."""
        self.refusal: Failure | None = None
        """Why new work must go elsewhere: the line has ended, or its worker is about to."""
        self._pid = os.getpid()
        self._channel: Channel | None = None
        self._held = deque[Held]()
        self._clock_lead = 0
        self.senders = 0
        """How many callers are waiting for room."""
        self._sending, self._asking = (anyio.Lock(fast_acquire=True) for _ in range(2))
        self._dial, self._redials = connect, _MOST_REDIALS
        self._cancel_connecting = loop.spawn(partial(self._connect, 0), isolated=True)

    async def _connect(self, delay: float) -> None:
        try:
            await anyio.sleep(delay)
            connection = await self._dial()
        except Exception as error:
            self.end(error)
            return
        self._channel = Channel(self._loop, connection, messages.ToClient, self._take, self._lose)
        if self.questions.ending is not None:
            self._channel.close()

    async def greeted(self) -> None:
        self.check_open()
        while not self.is_greeted:
            await self._wait_for_change()

    async def _wait_for_change(self) -> None:
        with self._deadlines.enforce():
            await self.changed.wait_anew()
        self.check_open()

    def _take(self, parcel: Parcel) -> None:
        message = parcel.message
        if isinstance(message, Answer):
            self.done = message.done or self.done
            self.questions.settle(parcel)
        elif isinstance(message, Progress):
            self.done = message.done
        elif isinstance(message, Hello):
            self.hello, self.is_greeted = message, True
            self._clock_lead = 0 if message.clock is None else message.clock - time.monotonic_ns()
            self._advance()
        elif isinstance(message, Closing):
            self.refusal = Failure(decode_error(message.error), raised=True)
        elif isinstance(message, Goodbye):
            self.end(decode_error(message.error))
        else:
            self.questions.settle(parcel)
        self.changed.set()

    def _lose(self, error: ProtocolError | None) -> None:
        if not self.is_greeted and error is None and self._redials:
            # The supervisor had yet to hear that this worker was lost. Nothing was sent to it.
            self._redials -= 1
            again = partial(self._connect, _REDIAL_DELAY)
            self._cancel_connecting = self._loop.spawn(again, isolated=True)
            return
        name = f"worker {self.hello.worker} (generation {self.hello.generation})"
        cause = "" if error is None else f": {error}"
        self.end(WorkerLostError(f"{name if self.is_greeted else 'the worker'} has gone{cause}"))

    def end(self, error: BaseException) -> None:
        """Everything that is open, and every later request, raises this."""
        self.thread = None
        self.questions.end(Failure(error, raised=True))
        self.refusal = self.questions.ending
        self._held.clear()
        self._cancel_connecting()
        if self._channel is not None:
            self._channel.close()
        self._on_end()
        self.changed.set()

    def check_open(self) -> None:
        if threading.get_ident() != self.thread or self._pid != _process[0]:
            self._refuse()

    def _check_loop(self) -> None:
        """A wait on another loop of the same thread would never end."""
        if self.thread is None or not self._loop.is_current() or self._pid != _process[0]:
            self._refuse()

    def _refuse(self) -> NoReturn:
        if os.getpid() != self._pid:
            raise ServiceClosedError("a session does not survive a fork; open a new one")
        if self.questions.ending is not None:
            raise self.questions.ending.error()
        raise InvalidRequestError(
            "a session, and its tensors, belong to the event loop and thread that opened it"
        )

    def post(self, message: Outgoing, data: bytes = b"", file: File | None = None) -> None:
        text = text_of(message)
        if self.is_greeted and not self._held:
            assert self._channel is not None
            self._channel.send_text(text, data, file)
        elif self.thread is not None:
            self._held.append((text, data, file))

    def post_later(self, make: Make) -> None:
        """Keeps a place for a message that takes time to make. Later ones wait behind it."""
        self._held.append(make)
        if len(self._held) == 1:
            self._advance()

    def _advance(self) -> None:
        while self.is_greeted and self._held and self._channel is not None:
            if not isinstance(first := self._held[0], tuple):
                self._loop.spawn(partial(self._make, first, self._channel), isolated=True)
                return
            self._held.popleft()
            self._channel.send_text(*first)

    async def _make(self, make: Make, channel: Channel) -> None:
        """Each holds a descriptor and memory, so none is made while the worker is behind."""
        try:
            while channel.unsent_size:
                await anyio.sleep(0.001)
            message, data, file = await make()
            if self._held:
                self._held[0] = text_of(message), data, file
                self._advance()
        except Exception as error:
            self.end(error if isinstance(error, BaracudaError) else BaracudaError(repr(error)))

    def has_room(self, count: int = 1) -> bool:
        return self.posted - self.done + count <= self.hello.credits

    def check_room(self) -> None:
        if self.posted - self.done >= self.hello.credits:
            raise MailboxFullError(
                f"the session has its limit of {self.hello.credits} unfinished requests; "
                "`await gpu.wait_for_room(n)` first, or use `gpu.send`"
            )

    async def wait_for_room(self, count: int = 1) -> None:
        """Callers get their room in the order they asked, if they use it without awaiting."""
        self.check_open()
        if self.senders or not self.has_room(count):
            self.senders += 1
            try:
                await self._wait_in_turn(self._sending, partial(self.has_room, count))
            finally:
                self.senders -= 1

    async def _wait_in_turn(self, turn: anyio.Lock, is_over: Callable[[], bool]) -> None:
        """Only the first in line is woken by a change."""
        self._check_loop()
        with self._deadlines.enforce():
            async with turn:
                while self.thread is not None and not is_over():
                    await self.changed.wait_anew()
        self.check_open()

    def deadline(self) -> int | None:
        """The calling task's, on the worker's clock."""
        deadline = self._deadlines.current()
        return None if deadline is None else max(deadline.at + self._clock_lead, 0)

    async def put(self, kind: type[Question], **fields: Any) -> Pending:
        self._check_loop()
        if not self._may_ask() or self._asking.locked():
            await self._wait_in_turn(self._asking, self._may_ask)
        return self.questions.put(kind, **fields)

    def _may_ask(self) -> bool:
        return len(self.questions.open) < self.hello.questions

    async def ask(self, kind: type[Question], **fields: Any) -> Any:
        pending = await self.put(kind, **fields)
        if (deadline := self._deadlines.current()) is None:
            return await self._answer_to(pending)
        with deadline.enforce():
            return await self._answer_to(pending)

    async def _answer_to(self, pending: Pending) -> Any:
        """A lone asker keeps the loop turning for a moment, as waking it would take longer."""
        others = self.questions.open
        if len(others) == 1 and self._channel is not None:
            self._channel.flush()
            end = time.monotonic() + self.hello.poll_time
            try:
                while not pending.is_settled and len(others) == 1 and time.monotonic() < end:
                    await self._loop.checkpoint()
                    if not pending.is_settled:
                        self._channel.poll()
            except BaseException:
                self.questions.cancel(pending)
                raise
        return await self.questions.answer_to(pending)

    def ask_aside(self, message: Model, seconds: float) -> Parcel:
        """Blocks. Any thread may ask. It overtakes messages that are still being made."""
        if self.thread is None or self._pid != _process[0]:
            self._refuse()
        if (channel := self._channel) is None or not self.is_greeted:
            raise WorkerLostError("the session is still waiting for a worker")

        def send(file: File) -> None:
            if self._loop.is_current():
                channel.send(message, file=file)
                channel.drain(seconds)
            else:
                self._loop.call_soon(partial(channel.send, message, file=file))

        return ask_aside(send, seconds)


_process = [os.getpid()]
"""Looking here is quicker than `os.getpid`."""

os.register_at_fork(after_in_child=lambda: _process.insert(0, os.getpid()))
