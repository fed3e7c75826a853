"""Users' own functions see the device through CuPy, which is imported when one first runs."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from baracuda_protocol.layout import Layout


@contextlib.contextmanager
def scope(ordinal: int, stream: int) -> Iterator[None]:
    import cupy

    described = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
    with cupy.cuda.Device(ordinal), cupy.cuda.Stream.from_external(described):
        yield


def array(ordinal: int, layout: Layout, address: int, owner: object) -> Any:
    import cupy

    if not layout.size:
        return cupy.empty(layout.shape, layout.dtype)
    size = layout.dtype.itemsize
    first, end = layout.reach()
    memory = cupy.cuda.UnownedMemory(address + first * size, (end - first) * size, owner, ordinal)
    start = cupy.cuda.MemoryPointer(memory, (layout.offset - first) * size)
    return cupy.ndarray(layout.shape, layout.dtype, start, [s * size for s in layout.strides])
