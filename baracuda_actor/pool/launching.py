"""Starts workers as child processes."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from typing import Protocol

import anyio.to_thread


class Process(Protocol):
    control: socket.socket
    """Its supervisor's end of a socket that the worker serves."""

    async def end(self) -> str:
        """Kills it if need be, waits until it has gone, and says how it ended."""


class Launcher(Protocol):
    is_local: bool
    """Whether workers can share memory with their clients."""

    async def launch(self, worker: int) -> Process: ...


class Child:
    """It imports this package, and never the parent's `__main__`, so a script needs no guard."""

    def __init__(self) -> None:
        self.control, far = socket.socketpair()
        with far:
            # The child dies with the thread that starts it, so that must be the event loop's.
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "baracuda_actor.worker",
                    *map(str, (far.fileno(), os.getpid())),
                ],
                pass_fds=[far.fileno()],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the parent, which then drains it.
            )

    async def end(self) -> str:
        with contextlib.suppress(ProcessLookupError):  # Whatever it has started goes too.
            os.killpg(self._process.pid, signal.SIGKILL)
        status = await anyio.to_thread.run_sync(self._process.wait)
        return f"it ended by signal {-status}" if status < 0 else f"it ended with status {status}"


class Children:
    is_local = True

    async def launch(self, worker: int) -> Process:
        return Child()
