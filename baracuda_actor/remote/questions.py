"""Messages that are answered, from the side that asks and from the side that answers."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, TypeAlias

from baracuda_actor.failure import Failure
from baracuda_actor.loops import Loop
from baracuda_actor.remote.channel import Channel, File, Parcel
from baracuda_protocol.errors import DeadlineError
from baracuda_protocol.wire.errors import decode_error, encode_error
from baracuda_protocol.wire.frames import Outgoing, ProtocolError
from baracuda_protocol.wire.messages import Answer, Cancel, Failed, Question

Send: TypeAlias = Callable[[Outgoing, bytes, File | None], None]


@cache
def _name_of(kind: type[Question]) -> str:
    return str(kind.model_fields["kind"].default)


class Pending:
    __slots__ = ("failure", "is_settled", "number", "take", "value", "waiters")

    def __init__(self, number: int, take: Callable[[Parcel], Any] | None) -> None:
        self.number = number
        self.take = take
        self.waiters: list[Any] = []
        self.is_settled = False
        self.value: Any = None
        self.failure: Failure | None = None


class Questions:
    """A question stays open until its answer comes, even if its asker has gone."""

    def __init__(self, loop: Loop, send: Send) -> None:
        self._loop, self._send = loop, send
        self._numbers = itertools.count()
        self.open: dict[int, Pending] = {}
        self.ending: Failure | None = None

    def put(
        self,
        kind: type[Question],
        data: bytes = b"",
        file: File | None = None,
        take: Callable[[Parcel], Any] | None = None,
        **fields: Any,
    ) -> Pending:
        """`take` makes something of the answer, which is dropped if no one is waiting."""
        if self.ending is not None:
            raise self.ending.error()
        if data or file:
            fields |= {"size": len(data), "files": int(file is not None)}
        pending = Pending(next(self._numbers), take)
        self._send({"kind": _name_of(kind), "question": pending.number, **fields}, data, file)
        self.open[pending.number] = pending
        return pending

    async def answer_to(self, pending: Pending) -> Any:
        try:
            if not pending.is_settled:
                await self._loop.park(pending.waiters)
        except BaseException:
            self.cancel(pending)
            raise
        if pending.failure is not None:
            raise pending.failure.error()
        return pending.value

    def cancel(self, pending: Pending) -> None:
        if not pending.is_settled:
            self._send(Cancel(question=pending.number), b"", None)

    async def ask(self, kind: type[Question], file: File | None = None, **fields: Any) -> Parcel:
        parcel: Parcel = await self.answer_to(self.put(kind, file=file, **fields))
        return parcel

    def settle(self, parcel: Parcel) -> None:
        message = parcel.message
        if (pending := self.open.get(message.question)) is None:
            raise ProtocolError("an answer came to a question that was not asked")
        if isinstance(message, Failed):
            pending.failure = Failure(decode_error(message.error), raised=True)
        else:
            pending.value = parcel if pending.take is None else pending.take(parcel)
        self._wake(self.open.pop(message.question))

    def end(self, ending: Failure) -> None:
        self.ending = self.ending or ending
        while self.open:
            _, pending = self.open.popitem()
            pending.failure = ending
            self._wake(pending)

    def _wake(self, pending: Pending) -> None:
        pending.is_settled = True
        if pending.waiters:
            self._loop.wake(pending.waiters)


def answer(value: Any = None, data: bytes = b"", file: File | None = None) -> Parcel:
    """What the work behind a question gives. Its message is still only the answer's value."""
    return Parcel(value, data, file)


def reply_of(question: int, outcome: Parcel | BaseException | None) -> Parcel:
    if isinstance(outcome, BaseException):
        return Parcel(Failed(question=question, error=encode_error(outcome)))
    if outcome is None:
        return Parcel({"kind": "answer", "question": question})
    value, data, file = outcome
    files = int(file is not None)
    return Parcel(Answer(question=question, value=value, size=len(data), files=files), data, file)


class Answers:
    """Works on each question in a task of its own. Only asyncio's processes answer."""

    def __init__(
        self,
        channel: Channel,
        limit: int,
        on_reply: Callable[[Parcel | BaseException | None], None] = lambda outcome: None,
    ) -> None:
        self._channel, self._limit, self._on_reply = channel, limit, on_reply
        self._loop = asyncio.get_running_loop()
        self.tasks: dict[int, asyncio.Task[None]] = {}

    def start(self, question: int, work: Callable[[], Awaitable[Parcel | None]]) -> None:
        if question in self.tasks or len(self.tasks) >= self._limit:
            raise ProtocolError(f"a question is repeated, or over {self._limit} are unanswered")
        self.tasks[question] = self._loop.create_task(self._answer(question, work))

    async def _answer(self, question: int, work: Callable[[], Awaitable[Parcel | None]]) -> None:
        try:
            try:
                self.reply(question, await work())
            except asyncio.CancelledError:
                raise DeadlineError("the caller stopped waiting") from None
        except (Exception, SystemExit) as error:  # That may be from a user's own function.
            self.reply(question, error)

    def reply(self, question: int, outcome: Parcel | BaseException | None) -> None:
        self._on_reply(outcome)
        self._channel.send(*reply_of(question, outcome))
        self.tasks.pop(question, None)
        if not self.tasks:
            self._channel.flush()

    def cancel(self, question: int) -> None:
        if (task := self.tasks.get(question)) is not None:
            self._loop.call_soon(task.cancel)  # By then it has started, and so will reply.

    def cancel_all(self) -> None:
        for question in self.tasks:
            self.cancel(question)
