"""Streams, events and pools are never destroyed, but pass from a closed service to the next.

The allocators of PyTorch and CuPy go on naming a stream, for what a user's function made on it.
And once a pool has been destroyed with frees still to come, `cuStreamSynchronize` can crash.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver

from baracuda_actor.cuda.driver import call

_idle = defaultdict[tuple[object, ...], list[int]](list)


@contextlib.contextmanager
def borrowed(ordinal: int, create: Any, *arguments: int) -> Iterator[int]:
    """Something that the driver's `create` has made of these arguments, on the current device."""
    idle = _idle[ordinal, create, *arguments]
    try:
        resource = idle.pop()
    except IndexError:
        resource = int(call(create, *arguments))
    try:
        yield resource
    finally:
        idle.append(resource)


@contextlib.contextmanager
def borrowed_pool(ordinal: int) -> Iterator[int]:
    """It keeps freed memory only while it is borrowed."""
    names = driver.CUmemPool_attribute
    kept = names.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    with borrowed(ordinal, _create_pool, ordinal) as pool:
        # That kind of reuse makes one stream wait for another.
        unordered = names.CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES
        call(driver.cuMemPoolSetAttribute, pool, unordered, 0)
        call(driver.cuMemPoolSetAttribute, pool, kept, driver.cuuint64_t(2**64 - 1))
        try:
            yield pool
        finally:
            driver.cuMemPoolSetAttribute(pool, kept, driver.cuuint64_t(0))
            driver.cuMemPoolTrimTo(pool, 0)


def _create_pool(ordinal: int) -> Any:
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    return driver.cuMemPoolCreate(properties)
