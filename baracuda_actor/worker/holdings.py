"""The storages that one client may use, and how far it may reach in each."""

from typing import NamedTuple

from baracuda_actor._lane import Handle
from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import OutOfMemoryError
from baracuda_protocol.layout import ALIGNMENT, Layout
from baracuda_protocol.wire.frames import ProtocolError

MAX_STORAGES = 2**20

ANYWHERE = range(-(2**80), 2**80)
"""The extent of a storage whose request failed, and which is therefore never read."""


class Held(NamedTuple):
    handle: Handle
    extent: range
    """In bits from the handle."""
    size: int
    """What counts against the client's limit."""


def extent_of(layout: Layout) -> range:
    """It starts at a whole alignment, as a graph's weights do, and ends at a whole byte."""
    bits = layout.bits_reached()
    return range(bits.start - bits.start % (8 * ALIGNMENT), bits.stop + -bits.stop % 8)


def _not_held(number: int) -> ProtocolError:
    return ProtocolError(f"this client has no storage {number}")


class Holdings:
    def __init__(self, owner: object, limit: int | None) -> None:
        self._owner, self._limit = owner, limit
        self._held: dict[int, Held] = {}
        self._size = 0

    def check_new(self, first: int, count: int) -> None:
        if len(self._held) + count > MAX_STORAGES:
            raise ProtocolError(f"a client may hold {MAX_STORAGES:,} tensors")
        if not self._held.keys().isdisjoint(range(first, first + count)):
            raise ProtocolError(f"storage {first}, or one after it, is made twice")

    def check_size(self, size: int) -> None:
        if self._limit is not None and self._size + size > self._limit:
            raise OutOfMemoryError(
                f"no room for {size:,} bytes, where this client holds {self._size:,} and may hold "
                f"{self._limit:,}"
            )

    def add(self, number: int, handle: Handle, extent: range, size: int) -> None:
        self._held[number] = Held(handle, extent, size)
        self._size += size

    def release(self, numbers: list[int]) -> None:
        for number in numbers:
            if (held := self._held.pop(number, None)) is None:
                raise _not_held(number)
            self._size -= held.size

    def clear(self) -> None:
        self._held.clear()

    def handle(self, number: int) -> Handle:
        return self.reach((number, 0), range(0))

    def reach(self, place: tuple[int, int], bits: range) -> Handle:
        """The handle of a place, if these bits from there are all the client's."""
        number, offset = place
        if (held := self._held.get(number)) is None:
            raise _not_held(number)
        handle, extent, _ = held
        shift = 8 * offset
        if bits and not extent.start <= bits.start + shift < bits.stop + shift <= extent.stop:
            raise ProtocolError(f"a tensor reaches outside storage {number}")
        return handle.view(offset) if offset else handle

    def tensor(self, place: tuple[int, int], layout: Layout) -> Tensor:
        layout, shift = layout.rebased()
        handle = self.reach((place[0], place[1] + shift), layout.bits_reached())
        return Tensor(layout, handle, self._owner)
