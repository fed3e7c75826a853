"""Lets intermediates whose lifetimes do not meet share one block of memory."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

ALIGNMENT = 256
"""What the libraries ask of a workspace."""
LARGE = 2**24
"""A block of this size is reused even if its new owner must then wait for another branch."""
MAX_IDLE = 8
"""So is a smaller one, once this many of its size are free."""
_NEAR_SIZES = (0, 1, -1, 2, -2)
"""Powers of two from the size that is wanted. A block that is too small is made to grow."""


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


@dataclass(eq=False)
class Block:
    size: int = 0
    users: set[int] = field(default_factory=set)
    """The tasks that used it last, which its next owner must follow."""


class Arena:
    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._homes: dict[int, Block] = {}
        self._free = defaultdict[int, deque[Block]](deque)

    def take(self, storage: int, size: int, follows: Callable[[int], bool]) -> set[int]:
        """Places a storage for a task that already `follows` some others. Gives those it must."""
        block = self._reuse(size, follows)
        if block is None:
            self._blocks.append(block := Block())
        block.size = max(block.size, aligned(size))
        self._homes[storage] = block
        return block.users

    def _reuse(self, size: int, follows: Callable[[int], bool]) -> Block | None:
        queues = [self._free[aligned(size).bit_length() + by] for by in _NEAR_SIZES]
        for queue in queues:
            for back, block in enumerate(itertools.islice(reversed(queue), MAX_IDLE), start=1):
                if all(map(follows, block.users)):
                    del queue[-back]
                    return block
        for queue in queues:
            if queue and (size >= LARGE or len(queue) >= MAX_IDLE):
                return queue.popleft()
        return None

    def give(self, storage: int, users: set[int]) -> None:
        block = self._homes[storage]
        block.users = users
        self._free[block.size.bit_length()].append(block)

    def lay_out(self) -> tuple[dict[int, int], int]:
        """The offset of each storage, and the size of the whole."""
        starts, end = {}, 0
        for block in self._blocks:
            starts[block], end = end, end + block.size
        return {storage: starts[block] for storage, block in self._homes.items()}, end
