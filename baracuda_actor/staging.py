"""Pinned memory through which ordinary host arrays reach the device, and come back."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeAlias

import numpy as np

from baracuda_actor.backend import Backend
from baracuda_actor.pinned import pinned_bytes
from baracuda_protocol.dtypes import DType

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

SLOT_COUNTS = {4096: 1024, 256 * 1024: 32}
"""How many slots there are of each size. The event loop fills these itself, so they are small."""


class Slot:
    """A small piece of pinned memory, which returns to its pool when the last user drops it."""

    __slots__ = ("_memory", "_pool", "address")

    def __init__(self, pool: deque[tuple[Array, int]]) -> None:
        self._pool = pool
        self._memory, self.address = pool.pop()

    def array(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return np.ndarray(shape, dtype, self._memory)

    def __del__(self) -> None:
        self._pool.append((self._memory, self.address))


class Slots:
    def __init__(self, backend: Backend) -> None:
        self._pools = {
            size: deque(_rows(backend, count, size)) for size, count in SLOT_COUNTS.items()
        }

    def take(self, size: int) -> Slot | None:
        for limit, pool in self._pools.items():
            if size <= limit and pool:
                return Slot(pool)
        return None

    def close(self) -> None:
        self._pools.clear()


class Conveyor:
    """Moves arrays of any size for one lane, in pieces, on several threads.

    Each thread has one buffer. While it converts a piece, the device copies the others' pieces.
    """

    def __init__(self, backend: Backend, lane: int, size: int, threads: int) -> None:
        self._backend = backend
        self._lane = lane
        self._piece_size = size // threads // 4096 * 4096
        self._buffers = _rows(backend, threads, self._piece_size)
        self._pool = ThreadPoolExecutor(threads, "baracuda-copy", backend.enter_thread)

    def upload(self, pointers: tuple[int, ...], values: list[Any]) -> None:
        def move(piece: Array, staged: Array, host: int, device: int) -> None:
            np.copyto(staged, piece, casting="unsafe")
            self._backend.copy(device, host, staged.nbytes, self._lane)

        self._share(move, pointers[0], *values)

    def upload_and_tell(self, pointers: tuple[int, ...], values: list[Any]) -> None:
        """For a pinned array whose owner is waiting to fill it again."""
        host, size, let_go, _ = values
        self._backend.copy(pointers[0], host, size, self._lane)
        let_go()

    def download(self, pointers: tuple[int, ...], values: list[Any]) -> None:
        def move(piece: Array, staged: Array, host: int, device: int) -> None:
            self._backend.copy(host, device, staged.nbytes, self._lane)
            np.copyto(piece, staged)

        self._share(move, pointers[0], *values)

    def _share(
        self, move: Callable[[Array, Array, int, int], None], start: int, array: Array, dtype: DType
    ) -> None:
        queue = deque(pieces(array, self._piece_size // dtype.itemsize))

        def work(memory: Array, address: int) -> None:
            while True:
                try:
                    first, piece = queue.popleft()
                except IndexError:
                    return
                staged = np.ndarray(piece.shape, dtype, memory)
                move(piece, staged, address, start + first * dtype.itemsize)

        helpers = [self._pool.submit(work, *buffer) for buffer in self._buffers[1 : len(queue)]]
        try:
            work(*self._buffers[0])
        finally:
            wait(helpers)
        for helper in helpers:
            helper.result()

    def close(self) -> None:
        self._pool.shutdown()
        self._buffers.clear()


def pieces(array: Array, limit: int, first: int = 0) -> Iterator[tuple[int, Array]]:
    """Views of at most `limit` elements, each a run of the row-major order, and where it starts."""
    if array.size <= limit:
        if array.size:
            yield first, array
        return
    if array.flags.c_contiguous:
        array = array.reshape(-1)
    row = array.size // len(array)
    step = limit // row
    for index in range(0, len(array), max(step, 1)):
        part = array[index : index + step] if step else array[index]
        yield from pieces(part, limit, first + index * row)


def _rows(backend: Backend, count: int, size: int) -> list[tuple[Array, int]]:
    memory = pinned_bytes(backend, count * size)
    start = memory.ctypes.data
    return [(row, start + i * size) for i, row in enumerate(memory.reshape(count, size))]
