"""Keeps a graph in order against writes to its weights, at no cost for each weight."""

import weakref
from collections.abc import Iterable

from baracuda_actor._lane import Group, Handle


class WeightGroup:
    """Storages that every command of one program reads, on one lane, without naming them.

    A command names only those with a write that has yet to succeed. A write looks for the groups
    that hold its storage, and goes after their newest commands.
    """

    def __init__(self, handles: Iterable[Handle], lane: int) -> None:
        self.lane = lane
        self.newest = 0
        """The number of the newest command."""
        self._members = {handle.storage: handle for handle in handles}
        self._unsettled = dict(self._members)
        for handle in self._members.values():
            _readers_of(handle).add(self)

    def unsettled(self) -> tuple[Handle, ...]:
        if self._unsettled:
            members = self._unsettled.items()
            self._unsettled = {key: one for key, one in members if one.pending() or one.failure}
        return tuple(self._unsettled.values())

    def before_write(self, lanes: Group, handle: Handle) -> None:
        lanes.note_use(handle, self.lane, self.newest)
        self._unsettled[handle.storage] = self._members[handle.storage]


def announce_write(lanes: Group, handle: Handle) -> None:
    """Must come just before a write in place is posted."""
    for group in handle.readers or ():
        group.before_write(lanes, handle)


def alias_of(handle: Handle) -> Handle:
    """For another client, which must neither suffer this one's failed writes nor hide them."""
    _readers_of(handle)
    return handle.alias()


def _readers_of(handle: Handle) -> weakref.WeakSet[WeightGroup]:
    if handle.readers is None:
        handle.readers = weakref.WeakSet()
    readers: weakref.WeakSet[WeightGroup] = handle.readers
    return readers
