"""A worker's life: it starts a service, takes its supervisor's orders, and ends."""

import asyncio
import importlib
import inspect
import json
import os
import socket
import sys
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
from baracuda_protocol.wire.messages import Cancel, Goodbye

BEAT_TIME = 0.25
_QUIET_TIME = 0.1
"""A draining worker ends after so long with nothing to do, as a client may yet fetch a result."""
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
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._connections = set[Connection]()
        self._detached = 0

    async def run(self) -> None:
        self._loop = current_loop()
        self._channel = Channel(self._loop, self._control, orders.Order, self._obey, _orphaned)
        self._answers = Answers(self._channel, _ORDERS_AT_ONCE)
        self._drain = asyncio.Future[orders.Drain]()
        error = decode_error((await self._drain).error)
        self._premises.draining = error
        await self._wait_until_quiet(self._gpu.settings.close_timeout)
        self._dismiss_clients(error)
        _exit(0)

    def _obey(self, parcel: Parcel) -> None:
        match order := parcel.message:
            case orders.Start():
                self._answers.start(order.question, partial(self._start, order))
            case orders.Attach():
                client = parcel.attached().socket()
                self._connections.add(Connection(self._premises, client, self._detach))
            case orders.Stage():
                stage = partial(self._premises.stage, order, parcel.attached())
                self._answers.start(order.question, stage)
            case orders.Switch():
                self._premises.switch(order.name, order.version)
            case orders.Discard():
                self._premises.staged = None
            case orders.Unshare():
                self._premises.registry.tensors.pop(order.name, None)
            case orders.Drain():
                self._drain.set_result(order)
            case Cancel():
                self._answers.cancel(order.question)

    async def _start(self, order: orders.Start) -> Parcel:
        self._gpu = await Service(order.device, Settings(**json.loads(order.settings))).start()
        if order.setup is not None:
            await _set_up(order.setup, self._gpu)
        self._premises = Premises(self._gpu, order, self._fail)
        self._beat()
        registry = self._premises.registry
        started = orders.Started(
            pid=os.getpid(),
            device=self._gpu.device,
            deployments={name: one.is_stateful for name, one in registry.deployments.items()},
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
        _exit(1)

    def _dismiss_clients(self, error: BaseException) -> None:
        for connection in list(self._connections):
            connection.end(error)

    async def _wait_until_quiet(self, seconds: float) -> None:
        clock = asyncio.get_running_loop().time
        end, last_busy = clock() + seconds, clock()
        while clock() < end:
            has_work = any(actor.depth for actor in self._gpu.statistics().actors.values())
            if has_work or any(one.is_busy() for one in self._connections):
                last_busy = clock()
            elif not self._connections or clock() > last_busy + _QUIET_TIME:
                return
            await asyncio.sleep(0.005)


def _orphaned(error: object) -> NoReturn:
    _exit(0)


async def _set_up(setup: str, gpu: Service) -> None:
    module, _, name = setup.partition(":")
    try:
        function: Any = getattr(importlib.import_module(module), name)
        if inspect.isawaitable(outcome := function(gpu)):
            await outcome
    except (Exception, SystemExit) as error:
        logger.exception("The setup %s failed", setup)
        raise InvalidRequestError(f"setup {setup!r} raised {error!r}") from None
