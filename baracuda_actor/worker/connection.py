"""One client of a worker: takes its messages in order, and answers its questions."""

import asyncio
import dataclasses
import socket
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from baracuda_actor.failure import logger
from baracuda_actor.pipelines.weights import alias_of
from baracuda_actor.remote.aside import answer_aside
from baracuda_actor.remote.channel import Channel, Parcel
from baracuda_actor.remote.questions import Answers, answer
from baracuda_actor.tensor import Tensor
from baracuda_actor.worker.copies import Copies
from baracuda_actor.worker.holdings import Holdings, extent_of
from baracuda_actor.worker.invoking import invoke
from baracuda_actor.worker.premises import Premises
from baracuda_actor.worker.progress import Ledger
from baracuda_actor.worker.requests import Requests
from baracuda_protocol import dtypes
from baracuda_protocol.encoding import refusal_of
from baracuda_protocol.errors import BaracudaError, DeviceFaultError, MailboxFullError
from baracuda_protocol.layout import Layout
from baracuda_protocol.wire import messages as wire
from baracuda_protocol.wire.errors import encode_error
from baracuda_protocol.wire.frames import ProtocolError

_MOST_ASIDES = 256
_NO_ELEMENTS = Layout((0,), (1,), dtypes.named("uint8"))


class Connection:
    def __init__(
        self, premises: Premises, client: socket.socket, on_end: Callable[["Connection"], None]
    ) -> None:
        self._premises, self._owner, self._on_end = premises, premises.owner, on_end
        owner, hello = premises.owner, premises.hello
        self._channel = Channel(
            owner.loop, client, wire.ToWorker, self._take, self.end, answers=True
        )
        self._answers = Answers(self._channel, hello.questions, self._before_reply)
        self._holdings = Holdings(owner, premises.limits.client_memory)
        self._copies = Copies(owner, self._holdings, hello.inline_size)
        self._ledger = Ledger(self._channel, owner.lanes.waits, hello.credits)
        self._requests = Requests(premises, self._holdings, self._copies, self._ledger)
        self._detour: asyncio.Task[None] | None = None
        self._asides = set[asyncio.Task[None]]()
        self._has_ended = False
        clock = None if hello.clock is None else time.monotonic_ns()
        self._channel.send(hello.model_copy(update={"clock": clock}))

    def warn(self, farewell: BaseException) -> None:
        self._channel.send(wire.Closing(error=encode_error(farewell)))

    def is_busy(self) -> bool:
        work = (self._ledger, self._answers.tasks, self._asides, self._channel.unsent_size)
        return self._detour is not None or any(work)

    def end(self, error: BaseException | None) -> None:
        """What the client has posted runs on, and its memory goes after that."""
        if self._has_ended:
            return
        self._has_ended = True
        if error is not None:
            self._ledger.report()
            self._channel.send(wire.Goodbye(error=encode_error(error)))
        self._channel.close()
        self._answers.cancel_all()
        if self._detour is not None:
            self._detour.cancel()
        for part in (self._ledger, self._requests, self._copies):
            part.close()
        self._holdings.clear()
        self._on_end(self)

    def _take(self, parcel: Parcel) -> None:
        try:
            rest = self._handle(parcel)
        except MailboxFullError:
            rest = self._requests.once_there_is_room(partial(self._handle, parcel))
        except Exception as error:
            self._break_off(error)
            return
        if rest is not None:
            self._channel.pause()
            self._detour = asyncio.create_task(rest)
            self._detour.add_done_callback(self._go_on)

    def _go_on(self, detour: asyncio.Task[None]) -> None:
        self._detour = None
        if not detour.cancelled() and (error := detour.exception()) is not None:
            self._break_off(error)
        self._channel.resume()

    def _break_off(self, error: BaseException) -> None:
        if not isinstance(error, BaracudaError | ValueError):
            logger.error("A client's message could not be handled", exc_info=error)
        self._check_device()
        self.end(ProtocolError(f"the worker ended the connection: {refusal_of(error)}"))

    def _check_device(self) -> None:
        if fault := self._owner.lanes.supervisor.fault():
            self._premises.fail(str(fault))

    def _before_reply(self, outcome: object) -> None:
        if isinstance(outcome, DeviceFaultError):
            self._check_device()
        self._ledger.report()
        self._premises.stay_awake()

    def _handle(self, parcel: Parcel) -> Coroutine[Any, Any, None] | None:
        """Gives whatever must still be done before the next message is taken."""
        match message := parcel.message:
            case wire.Call():
                return self._requests.call(message)
            case wire.Wait() if self._is_ready(message):  # This spares a task, and a message.
                done = self._ledger.count_done()
                self._channel.send({"kind": "answer", "question": message.question, "done": done})
                self._channel.flush()
                self._premises.stay_awake()
            case wire.Question():
                self._answers.start(message.question, self._work_for(parcel))
            case wire.Release():
                self._requests.release(message)
            case wire.Upload():
                self._requests.upload(message, parcel.data)
            case wire.DefineOp():
                self._requests.define_op(message)
            case wire.DefineGraph():
                return self._requests.define_graph(message)
            case wire.Import():
                return self._requests.bring_in(message, parcel)
            case wire.Cancel():
                self._answers.cancel(message.question)
            case wire.Withdraw():
                self._ledger.withdraw(message.request)
            case wire.Export():
                tensor = self._holdings.tensor(message.place, message.form.layout())
                self._start_aside(parcel, partial(self._copies.send_out, tensor))
            case wire.Measure():
                self._start_aside(parcel, self._measure)
        return None

    def _is_ready(self, wait: wire.Wait) -> bool:
        handle, waits = self._holdings.handle(wait.storage), self._owner.lanes.waits
        is_plain = not self._channel.has_more and wait.question not in self._answers.tasks
        return is_plain and waits.is_ready_at_once(handle)

    def _work_for(self, parcel: Parcel) -> Callable[[], Awaitable[Parcel | None]]:
        """Storages are looked up now, as the next message may release them."""
        holdings = self._holdings
        match message := parcel.message:
            case wire.Wait():
                tensor = Tensor(_NO_ELEMENTS, holdings.handle(message.storage), self._owner)
                return partial(self._wait, tensor)
            case wire.Read():
                return partial(self._copies.read, *self._copies.bytes_of(message))
            case wire.Write():
                return partial(self._wait, self._copies.write(message, parcel.data))
            case wire.Invoke():
                self._copies.check_inline(len(parcel.data))
                return invoke(self._premises, holdings, message, parcel.data)
            case wire.Synchronize():
                return partial(self._synchronize, self._ledger.unsettled())
            case wire.Share():
                tensor = holdings.tensor(message.place, message.form.layout())
                return partial(self._premises.share, message.name, tensor)
            case wire.Borrow():
                return partial(self._borrow, message)
        return self._copies.open_ring

    async def _wait(self, tensor: Tensor) -> None:
        await tensor

    async def _synchronize(self, tickets: list[Any]) -> None:
        for ticket in reversed(tickets):
            await self._owner.lanes.waits.settled(ticket)
        self._check_device()

    async def _borrow(self, message: wire.Borrow) -> Parcel:
        tensor = self._premises.registry.tensors.get(message.name)
        if tensor is None or self._has_ended:
            return answer(None)
        self._holdings.check_new(message.storage, 1)
        self._holdings.add(message.storage, alias_of(tensor.handle), extent_of(tensor.layout), 0)
        return answer(wire.Form.of(tensor.layout).model_dump())

    async def _measure(self) -> Parcel:
        return answer(dataclasses.asdict(self._premises.gpu.statistics()))

    def _start_aside(self, parcel: Parcel, work: Callable[[], Awaitable[Parcel]]) -> None:
        async def reply() -> None:
            try:
                answer_aside(target, await work())
            except Exception as error:
                answer_aside(target, error)

        if len(self._asides) >= _MOST_ASIDES:
            raise ProtocolError(f"a client may wait on {_MOST_ASIDES} sockets of its own at once")
        target = parcel.attached().socket()
        self._asides.add(task := asyncio.create_task(reply()))
        task.add_done_callback(self._asides.discard)
