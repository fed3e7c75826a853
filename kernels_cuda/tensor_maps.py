"""The rules of tensor maps. One that the driver refused would count against an actor."""

from collections.abc import Sequence
from math import prod

from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import ALIGNMENT, Layout, Shape
from kernels_cuda.calls import Pointer, TensorMap

MAX_RANK = 5
MAX_BOX_SIDE = 256
MAX_BOX_BYTES = 227 * 1024
SWIZZLES = (0, 32, 64, 128)
_MAX_SIZE = 2**31
"""The driver takes twice that, but a coordinate is a signed 32-bit number."""
_STRIDE_LIMIT = 2**40


def is_mappable(layout: Layout) -> bool:
    return _obstacle(layout) is None


def tiled(pointer: Pointer, layout: Layout, box: Sequence[int], swizzle: int) -> TensorMap:
    if obstacle := _obstacle(layout):
        raise InvalidRequestError(f"a tensor map needs {obstacle}")
    box = tuple(box)
    if len(box) != layout.ndim or not all(1 <= side <= MAX_BOX_SIDE for side in box):
        raise InvalidRequestError(
            f"the box must be {layout.ndim} sizes from 1 to {MAX_BOX_SIDE}, not {box}"
        )
    _check_tile(box, layout.dtype.itemsize, swizzle)
    strides = _byte_strides(layout)
    return TensorMap(pointer, layout.dtype.itemsize, layout.shape, strides, box, swizzle)


def _byte_strides(layout: Layout) -> Shape:
    """Those of all but the last dimension. One that is never stepped along gets 0."""
    outer = zip(layout.shape[:-1], layout.strides, strict=False)
    return tuple(step * layout.dtype.itemsize if size > 1 else 0 for size, step in outer)


def _obstacle(layout: Layout) -> str | None:
    """What the layout lacks. Every storage is aligned, so its offset decides the alignment."""
    if dtypes.bits(layout.dtype) not in (8, 16, 32, 64):
        return f"elements of 1, 2, 4 or 8 bytes, not {layout.dtype}"
    if not 1 <= layout.ndim <= MAX_RANK or not all(0 < n <= _MAX_SIZE for n in layout.shape):
        return f"1 to {MAX_RANK} dimensions of sizes from 1 to 2**31, not shape {layout.shape}"
    if layout.shape[-1] > 1 and layout.strides[-1] != 1:
        return f"a last stride of 1, not {layout.strides[-1]}"
    if layout.byte_offset % ALIGNMENT:
        return f"a first element that is aligned to {ALIGNMENT} bytes"
    for dim, step in enumerate(_byte_strides(layout)):
        if layout.shape[dim] > 1 and (step % ALIGNMENT or not 0 < step < _STRIDE_LIMIT):
            return (
                f"strides that are positive multiples of {ALIGNMENT} bytes, under 2**40, "
                f"but that of dimension {dim} is {step} bytes"
            )
    return None


def _check_tile(box: Shape, itemsize: int, swizzle: int) -> None:
    row = box[-1] * itemsize
    if swizzle not in SWIZZLES:
        raise InvalidRequestError(f"swizzle must be one of {SWIZZLES}, not {swizzle!r}")
    if row % ALIGNMENT:
        raise InvalidRequestError(f"a box's rows must be multiples of {ALIGNMENT} bytes, not {row}")
    if swizzle and row != swizzle:
        raise InvalidRequestError(f"swizzle={swizzle} needs rows of that many bytes, not {row}")
    if prod(box) * itemsize > MAX_BOX_BYTES:
        raise InvalidRequestError(f"a box of {box} does not fit in shared memory")
