"""A client's names for what a worker holds. Dropping one tells the worker to let go."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from baracuda_actor.remote.link import Link


class Storage:
    """It belongs to one link, and so to one generation of one worker."""

    __slots__ = ("is_shared", "known_good", "link", "number", "written")

    def __init__(self, link: "Link", number: int, written: int) -> None:
        self.link = link
        self.number = number
        self.written = written
        """The count of the link's requests, as of the last one to write it."""
        self.known_good = -1
        """The same, as of the last time that awaiting it succeeded."""
        self.is_shared = False
        """Whether other clients may write it too."""

    def __del__(self) -> None:
        self.link.drop(self.link.dropped_storages, self.number)


class RemoteHandle:
    __slots__ = ("block", "offset")
    lender = None

    def __init__(self, block: Storage, offset: int = 0) -> None:
        self.block = block
        self.offset = offset

    @property
    def storage(self) -> int:
        return id(self.block)

    @property
    def place(self) -> tuple[int, int]:
        return self.block.number, self.offset

    def view(self, shift: int) -> "RemoteHandle":
        return RemoteHandle(self.block, self.offset + shift)

    def shares_storage(self, other: object) -> bool:
        return isinstance(other, RemoteHandle) and other.block is self.block


class Routine:
    """An op or a graph that has been defined."""

    def __init__(self, link: "Link", number: int) -> None:
        self._link = link
        self.number = number

    def __del__(self) -> None:
        self._link.drop(self._link.dropped_routines, self.number)
