"""Large host arrays whose memory is used again once their owner has dropped them.

A download into new memory spends most of its time on page faults.
"""

import weakref
from collections import defaultdict, deque
from functools import partial

import numpy as np

from baracuda_actor.staging import Array
from baracuda_protocol.layout import Layout

LEAST_SIZE = 2**22
"""The allocator keeps smaller blocks itself."""
MOST_SIZES = 8


class _Loan:
    """The base of an array, which lives as long as any view of it does."""

    def __init__(self, memory: Array, shelf: deque[Array]) -> None:
        self.__array_interface__ = memory.__array_interface__
        self._memory = memory
        self._shelf = weakref.ref(shelf)  # An array that is kept must not keep the free ones.

    def __del__(self) -> None:
        if (shelf := self._shelf()) is not None:
            shelf.append(self._memory)


class Recycler:
    """Keeps up to `count` free blocks of each of a few sizes."""

    def __init__(self, count: int) -> None:
        self._shelves = defaultdict[int, deque[Array]](partial(deque, maxlen=count))

    def empty(self, layout: Layout) -> Array:
        size = layout.size * layout.dtype.itemsize
        if size < LEAST_SIZE:
            return np.empty(layout.shape, layout.dtype)
        if size not in self._shelves and len(self._shelves) == MOST_SIZES:
            self._shelves.clear()
        shelf = self._shelves[size]
        memory = shelf.pop() if shelf else np.empty(size, np.uint8)
        return np.asarray(_Loan(memory, shelf)).view(layout.dtype).reshape(layout.shape)
