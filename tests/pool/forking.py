"""Workers that are forked from a process that has done their imports, and so start at once."""

import contextlib
import importlib
import os
import signal
import socket
import subprocess
import sys

import baracuda_actor as ba
from tests.runtime.support import ROOT


class _Fork:
    def __init__(self, control, pid):
        self.control, self._pid = control, pid

    async def end(self):
        os.kill(self._pid, signal.SIGKILL)  # It is not yet reaped, so the number is its own.
        return "it was killed"


class Forks:
    is_local = True

    def __init__(self):
        self._socket, far = socket.socketpair()
        with far:
            command = [sys.executable, "-m", __name__, str(far.fileno())]
            self._parent = subprocess.Popen(command, pass_fds=[far.fileno()], cwd=ROOT)

    async def launch(self, worker):
        near, far = socket.socketpair()
        with far:
            socket.send_fds(self._socket, [b"!"], [far.fileno()])
        return _Fork(near, int(self._socket.recv(100)))

    def close(self):
        self._socket.close()
        self._parent.wait()


class ForkedPool(ba.Pool):
    def __init__(self, forks, device, **options):
        super().__init__(device, **options)
        self._placed = forks, [device]

    async def _place_workers(self):
        return self._placed


def _serve_forks(orders):
    process = importlib.import_module("baracuda_actor.worker.process")
    for name in ("baracuda_actor.cpu.backend", "tests.pool.latch_memory"):
        importlib.import_module(name)
    while descriptors := socket.recv_fds(orders, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as control:
            if not (pid := os.fork()):
                orders.close()
                process.serve(control)
        orders.send(b"%d" % pid)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


if __name__ == "__main__":
    _serve_forks(socket.socket(fileno=int(sys.argv[1])))
