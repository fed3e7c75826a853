"""Uploads a pinned array, and lets go of it before the device has all of it.

A source that reuses its buffer cannot be asked for more until then. Asking passes through several
sleeping threads, for some hundreds of microseconds in which the bus would otherwise be idle.
"""

import ctypes
from concurrent.futures import wait
from typing import Any

from baracuda_actor.staging import Conveyor

LEAST_SIZE = 32 * 2**20
"""For a smaller array, waking the copy threads takes as long as the bus does."""
_TAIL_SHARE = 3
"""The tail is one part in this many, which those threads stage well before the head has gone."""


class Handover(Conveyor):
    def upload_and_let_go(self, pointers: tuple[int, ...], values: list[Any]) -> None:
        """While the device reads the head, the tail moves to the conveyor's own memory."""
        host, size, let_go, _ = values
        staging = self._buffers[0][1]  # The buffers lie end to end.
        tail = min(size // _TAIL_SHARE, len(self._buffers) * self._piece_size) // 4096 * 4096
        head = size - tail
        staged = self._pool.submit(self._stage, staging, host + head, tail)
        try:
            self._backend.copy(pointers[0], host, head, self._lane)
        finally:
            staged.result()
        let_go()
        self._backend.copy(pointers[0] + head, staging, tail, self._lane)

    def _stage(self, to: int, source: int, size: int) -> None:
        step = -(-size // len(self._buffers))

        def move(start: int) -> None:
            ctypes.memmove(to + start, source + start, min(step, size - start))

        helpers = [self._pool.submit(move, start) for start in range(step, size, step)]
        move(0)
        wait(helpers)
