"""A worker's life: it starts a service, takes its supervisor's orders, and ends."""

import asyncio
import gc
import importlib
import inspect
import json
import os
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from baracuda_actor.failure import logger
from baracuda_actor.loops import current_loop
from baracuda_actor.remote.channel import Channel, Parcel
from baracuda_actor.remote.questions import Answers, answer
from baracuda_actor.service import Service
from baracuda_actor.settings import Settings
from baracuda_actor.worker import orders
from baracuda_actor.worker.connection import Connection
from baracuda_actor.worker.premises import Premises
from baracuda_protocol.errors import InvalidRequestError, WorkerLostError
from baracuda_protocol.wire.errors import decode_error, encode_error
from baracuda_protocol.wire.frames import ProtocolError
from baracuda_protocol.wire.messages import Cancel, Goodbye

BEAT_TIME = 0.25
_QUIET_TIME = 0.1
"""A draining worker keeps an idle client for so long, as that may yet fetch a result."""
_ORDERS_AT_ONCE = 16


def serve(control: socket.socket) -> NoReturn:
    """Runs this process as a worker, on a new event loop, and ends the process."""
    asyncio.run(Worker(control).run())
    _exit(0)


def _exit(status: int) -> NoReturn:
    """Tidying up could hang, and gains nothing: no other process needs anything of this one's."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (OSError, ValueError):
            continue
    os._exit(status)


class Worker:
    """`leave` ends the process, with a status."""

    def __init__(self, control: socket.socket, leave: Callable[[int], NoReturn] = _exit) -> None:
        self._control, self._leave = control, leave
        self._connections = set[Connection]()
        self._detached = 0

    async def run(self) -> None:
        self._loop = current_loop()
        self._channel = Channel(self._loop, self._control, orders.Order, self._obey, self._orphaned)
        self._answers = Answers(self._channel, _ORDERS_AT_ONCE)
        self._drain = asyncio.Future[orders.Drain]()
        error = decode_error((await self._drain).error)
        self._premises.draining = error
        for connection in self._connections:
            connection.warn(error)
        await self._finish(error)
        self._dismiss_clients(error)
        self._leave(0)

    def _orphaned(self, error: object) -> NoReturn:
        self._leave(0)

    def _obey(self, parcel: Parcel) -> None:
        match order := parcel.message:
            case orders.Start():
                self._answers.start(order.question, partial(self._start, order))
            case orders.Attach():
                self._attach(parcel)
            case orders.Stage():
                stage = partial(self._premises.stage, order, parcel.attached())
                self._answers.start(order.question, stage)
            case orders.Switch():
                self._premises.switch(order.name, order.version)
                self._answers.reply(order.question, None)
            case orders.Discard():
                self._premises.staged.clear()
            case orders.Claim():
                is_held = self._premises.claim(order.name, order.claim)
                self._answers.reply(order.question, answer(is_held))
            case orders.Unshare():
                self._premises.unshare(order.name, order.claim)
            case orders.Drain():
                self._drain.set_result(order)
            case Cancel():
                self._answers.cancel(order.question)

    async def _start(self, order: orders.Start) -> Parcel:
        self._gpu = await Service(order.device, Settings(**json.loads(order.settings))).start()
        if order.setup is not None:
            await _set_up(order.setup, self._gpu)
        self._premises = Premises(self._gpu, order, self._fail)
        gc.freeze()  # Otherwise a busy client has the collector walk every module, over and over.
        self._beat()
        registry = self._premises.registry
        started = orders.Started(
            pid=os.getpid(),
            device=self._gpu.device,
            deployments={name: registry.must_stay(name) for name in registry.deployments},
            tensors=[*registry.tensors],
        )
        return answer(started.model_dump())

    def _beat(self) -> None:
        if not (health := self._gpu.health()):
            self._fail("; ".join(health.problems) or f"its service is {health.state}")
        self._report()
        self._loop.call_later(BEAT_TIME, self._beat)

    def _report(self) -> None:
        if self._channel.unsent_size:  # The supervisor's loop is busy, and has news enough.
            return
        figures = self._gpu.statistics()
        beat = orders.Beat(
            detached=self._detached,
            queues={name: actor.depth for name, actor in figures.actors.items()},
            memory_used=figures.memory_used,
            memory_limit=figures.memory_limit,
        )
        self._channel.send(beat)

    def _attach(self, parcel: Parcel) -> None:
        try:
            client = parcel.attached().socket()
        except (OSError, ProtocolError) as error:  # It is out of descriptors.
            logger.error("A client could not be accepted: %s", error)
            self._detached += 1
        else:
            self._connections.add(Connection(self._premises, client, self._detach))

    def _detach(self, connection: Connection) -> None:
        self._connections.discard(connection)
        self._detached += 1
        self._report()

    def _fail(self, cause: str) -> NoReturn:
        """Only a new process can cure this."""
        hello = self._premises.hello
        error = WorkerLostError(f"worker {hello.worker} (generation {hello.generation}): {cause}")
        self._channel.send(Goodbye(error=encode_error(error)))
        self._channel.flush()
        self._dismiss_clients(error)
        self._leave(1)

    def _dismiss_clients(self, error: BaseException) -> None:
        for connection in list(self._connections):
            connection.end(error)

    async def _finish(self, farewell: BaseException) -> None:
        """Each client is dismissed once it is idle, so that it can go to the next daemon."""
        clock = asyncio.get_running_loop().time
        end, last_busy = clock() + self._gpu.settings.close_timeout, dict[Connection, float]()
        while clock() < end:
            for connection in list(self._connections):
                if connection.is_busy() or connection not in last_busy:
                    last_busy[connection] = clock()
                elif clock() > last_busy[connection] + _QUIET_TIME:
                    connection.end(farewell)
            actors = self._gpu.statistics().actors.values()
            if not self._connections and not any(actor.depth for actor in actors):
                return
            await asyncio.sleep(0.005)


async def _set_up(setup: str, gpu: Service) -> None:
    module, _, name = setup.partition(":")
    try:
        function: Any = getattr(importlib.import_module(module), name)
        if inspect.isawaitable(outcome := function(gpu)):
            await outcome
    except (Exception, SystemExit) as error:
        logger.exception("The setup %s failed", setup)
        raise InvalidRequestError(f"setup {setup!r} raised {error!r}") from None
