"""NumPy arrays in pinned memory, which the device reads and writes with no staging."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from baracuda_actor.backend import Backend

_dropped = deque[Callable[[], None]]()
"""Freeing pinned memory stalls the whole device, so a finaliser only leaves a note here."""


class _Block:
    """The base of a pinned array. It can outlive the service that made it."""

    def __init__(self, address: int, size: int, on_drop: Callable[[], None]) -> None:
        self._on_drop = on_drop
        self.__array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False)}

    def __del__(self) -> None:
        self._on_drop()


def pinned_bytes(backend: Backend, size: int) -> np.ndarray[Any, np.dtype[np.uint8]]:
    """This blocks."""
    free_dropped()
    address, free = backend.pin(max(size, 1))
    return as_pinned(address, size, partial(_dropped.append, free))


def as_pinned(
    address: int, size: int, on_drop: Callable[[], None]
) -> np.ndarray[Any, np.dtype[np.uint8]]:
    """An array over memory that has been pinned. `on_drop` is called by its finaliser."""
    return np.asarray(_Block(address, size, on_drop))


def free_dropped() -> None:
    """Frees the pinned arrays that are no longer referenced. This blocks."""
    while True:
        try:
            free = _dropped.popleft()
        except IndexError:
            return
        free()


def is_pinned(array: np.ndarray[Any, Any]) -> bool:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return isinstance(base, _Block)
