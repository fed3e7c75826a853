"""Users' own functions see the device through CuPy, which is imported when one first runs."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from baracuda_protocol.errors import BaracudaError
from baracuda_protocol.layout import Layout


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise BaracudaError(
            f"a function on a GPU needs CuPy; install baracuda-actor[cupy] ({error})"
        ) from error
    return cupy


@contextlib.contextmanager
def scope(ordinal: int, stream: int) -> Iterator[None]:
    cupy = _cupy()
    described = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
    with cupy.cuda.Device(ordinal), cupy.cuda.Stream.from_external(described):
        yield


def array(ordinal: int, layout: Layout, address: int, owner: object) -> Any:
    cupy = _cupy()
    if not layout.size:
        return cupy.empty(layout.shape, layout.dtype)
    size = layout.dtype.itemsize
    first, end = layout.reach()
    memory = cupy.cuda.UnownedMemory(address + first * size, (end - first) * size, owner, ordinal)
    start = cupy.cuda.MemoryPointer(memory, (layout.offset - first) * size)
    return cupy.ndarray(layout.shape, layout.dtype, start, [s * size for s in layout.strides])
