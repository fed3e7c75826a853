"""`python -m baracuda_actor.worker DESCRIPTOR PARENT` is how a pool starts a worker."""

import ctypes
import os
import signal
import socket
import sys

from baracuda_actor.worker.process import serve

_PR_SET_PDEATHSIG = 1


def main() -> None:
    descriptor, parent = map(int, sys.argv[1:])
    # The socket's end would not stop a worker that is hung, or whose parent has forked.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() == parent:
        os.set_inheritable(descriptor, False)
        serve(socket.socket(fileno=descriptor))


main()
