"""What runs in a Ray actor: one worker, on a thread of its own, and the far side of its tunnels."""

import asyncio
import contextlib
import os
import socket
import threading
import time
from functools import partial
from typing import NoReturn

from baracuda_actor.failure import logger
from baracuda_actor.pool.tunnel import FarSide
from baracuda_actor.worker.process import Worker

_LINGER_TIME = 5.0


class BaracudaWorker(FarSide):
    """Ray's dashboard and logs show this name."""

    def __init__(self) -> None:
        super().__init__()
        self._control: str | None = None

    async def begin(self, control: str) -> None:
        if self._control is not None:  # A worker needs a new process, which Ray will provide.
            os._exit(1)
        self._control = control
        threading.Thread(target=_serve, args=(self.open(control),), daemon=True).start()

    async def last(self, control: str) -> None:
        """Stays open for as long as that worker's process lives."""
        if control == self._control:
            await asyncio.Event().wait()


def _serve(control: socket.socket) -> None:
    try:
        # Ray makes uvloop the default, but a worker is to behave as it does in any other pool.
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(Worker(control, partial(_leave, control)).run())
    except BaseException:
        logger.exception("The worker failed")
    _leave(control, 1)


def _leave(control: socket.socket, status: int) -> NoReturn:
    """Its last words are still in the tunnels, so it waits for its supervisor to kill it."""
    with contextlib.suppress(OSError):
        control.shutdown(socket.SHUT_RDWR)
    time.sleep(_LINGER_TIME)
    os._exit(status)
