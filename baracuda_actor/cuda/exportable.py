"""GPU memory that is exported as a file descriptor. It needs no service, as a client has none."""

import contextlib
from collections.abc import Iterator
from functools import cache
from typing import Any

from cuda.bindings import driver

from baracuda_actor.cuda.driver import call
from baracuda_actor.cuda.ordering import wait_for_others

_AS_DESCRIPTOR = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR


@cache
def _context(ordinal: int) -> Any:
    call(driver.cuInit, 0)
    return call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, ordinal))


@contextlib.contextmanager
def _within(context: Any) -> Iterator[None]:
    """The thread may be the user's, whose current device must stay as it is."""
    call(driver.cuCtxPushCurrent, context)
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()


def _on_device(location: Any, ordinal: int) -> None:
    location.type, location.id = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, ordinal


class DeviceMapping:
    """Takes over an allocation's handle."""

    def __init__(self, ordinal: int, handle: Any, size: int) -> None:
        self._context, self.size = _context(ordinal), size
        access = driver.CUmemAccessDesc()
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        _on_device(access.location, ordinal)
        self._undo = contextlib.ExitStack()
        self._undo.callback(driver.cuMemRelease, handle)
        self.address = int(call(driver.cuMemAddressReserve, size, 0, 0, 0))
        self._undo.callback(driver.cuMemAddressFree, self.address, size)
        call(driver.cuMemMap, self.address, size, 0, handle, 0)
        self._undo.callback(driver.cuMemUnmap, self.address, size)
        call(driver.cuMemSetAccess, self.address, size, [access], 1)

    def fill(self, source: int, size: int, is_ordered: bool) -> None:
        if not is_ordered:
            self.wait_for_users()
        with _within(self._context):
            call(driver.cuMemcpyAsync, self.address, source, size, driver.CU_STREAM_LEGACY)
            call(driver.cuStreamSynchronize, driver.CU_STREAM_LEGACY)

    def wait_for_users(self) -> None:
        with _within(self._context):
            wait_for_others(self._context, any_stream=True)

    def __del__(self) -> None:
        # The interpreter may be finalising.
        with contextlib.suppress(Exception), _within(self._context):
            self._undo.close()


def create(ordinal: int, size: int) -> tuple[DeviceMapping, int]:
    properties = driver.CUmemAllocationProp()
    properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.requestedHandleTypes = _AS_DESCRIPTOR
    _on_device(properties.location, ordinal)
    least = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    with _within(_context(ordinal)):
        size += -size % call(driver.cuMemGetAllocationGranularity, properties, least)
        handle = call(driver.cuMemCreate, size, properties, 0)
        mapping = DeviceMapping(ordinal, handle, size)
        return mapping, int(call(driver.cuMemExportToShareableHandle, handle, _AS_DESCRIPTOR, 0))


def open_exported(ordinal: int, descriptor: int, size: int) -> DeviceMapping:
    with _within(_context(ordinal)):
        handle = call(driver.cuMemImportFromShareableHandle, descriptor, _AS_DESCRIPTOR)
        return DeviceMapping(ordinal, handle, size)
