"""Pinned memory through which ordinary host arrays reach the device, and come back."""

from collections import deque
from collections.abc import Iterator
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

    def __init__(self, pool: deque[tuple[int, Array]]) -> None:
        self._pool = pool
        self.address, self._memory = pool.pop()

    def array(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return np.ndarray(shape, dtype, self._memory)

    def __del__(self) -> None:
        self._pool.append((self.address, self._memory))


class Slots:
    def __init__(self, backend: Backend) -> None:
        self._pools = {
            size: deque(pinned_rows(backend, count, size)) for size, count in SLOT_COUNTS.items()
        }

    def take(self, size: int) -> Slot | None:
        for limit, pool in self._pools.items():
            if size <= limit and pool:
                return Slot(pool)
        return None

    def close(self) -> None:
        self._pools.clear()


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


def pinned_rows(backend: Backend, count: int, size: int) -> list[tuple[int, Array]]:
    memory = pinned_bytes(backend, count * size)
    start = memory.ctypes.data
    return [(start + i * size, row) for i, row in enumerate(memory.reshape(count, size))]
