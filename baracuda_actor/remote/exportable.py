"""Device memory that a descriptor opens in another process. All of this blocks.

Sharing the pool would share every tensor in it, so each array that crosses has memory of its own.
"""

import ctypes
import fcntl
import mmap
import os
from typing import Protocol

from baracuda_actor.remote.channel import File
from baracuda_protocol.errors import InvalidRequestError

_FIXED_SIZE = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW


class Mapped(Protocol):
    """It is unmapped when it is dropped, which must not happen on an event loop."""

    address: int
    size: int

    def fill(self, source: int, size: int, is_ordered: bool) -> None:
        """Copies to it, after the default stream's work if that is enough, or else after all."""

    def wait_for_users(self) -> None:
        """Waits for whatever this process has queued on the device."""


class HostMapping:
    """Its file cannot shrink, which would make reading it a crash."""

    def __init__(self, file: File, size: int) -> None:
        try:
            is_fixed = fcntl.fcntl(file, fcntl.F_GET_SEALS) & _FIXED_SIZE == _FIXED_SIZE
            self.memory = mmap.mmap(file.fileno(), size)
        except (OSError, ValueError) as error:
            raise InvalidRequestError(
                f"a descriptor is not {size} bytes of memory: {error}"
            ) from None
        if not is_fixed:
            raise InvalidRequestError("shared memory must be sealed at its size")
        self.address, self.size = ctypes.addressof(ctypes.c_char.from_buffer(self.memory)), size

    def fill(self, source: int, size: int, is_ordered: bool) -> None:
        ctypes.memmove(self.address, source, size)

    def wait_for_users(self) -> None:
        """Nothing is queued on the host."""


def create_on_host(size: int) -> tuple[HostMapping, File]:
    """It has no name, so nothing is left of it once its last user has gone."""
    file = File(os.memfd_create("baracuda", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING))
    os.ftruncate(file.fileno(), size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, _FIXED_SIZE)
    return HostMapping(file, size), file


def create(device: str, size: int) -> tuple[Mapped, File]:
    """At least `size` bytes."""
    if device == "cpu":
        return create_on_host(max(size, 1))
    from baracuda_actor.cuda import exportable

    mapping, descriptor = exportable.create(int(device.partition(":")[2]), max(size, 1))
    return mapping, File(descriptor)


def open_exported(device: str, file: File, size: int) -> Mapped:
    if device == "cpu":
        return HostMapping(file, size)
    from baracuda_actor.cuda import exportable

    return exportable.open_exported(int(device.partition(":")[2]), file.fileno(), size)
