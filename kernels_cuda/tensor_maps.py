"""The rules of tensor maps. One that the driver refused would count against an actor."""

import re
from collections.abc import Sequence
from math import prod
from numbers import Integral

from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import ALIGNMENT, Layout, Shape
from kernels_cuda.calls import Pointer, TensorMap, Windows

MAX_RANK = 5
MAX_BOX_SIDE = 256
MAX_PIXELS = 1024
MAX_STEP = 8
MAX_BOX_BYTES = 227 * 1024
SWIZZLES = (0, 32, 64, 128)
_MAX_SIZE = 2**31
"""The driver takes twice that, but a coordinate is a signed 32-bit number."""
_STRIDE_LIMIT = 2**40
_CORNER_BITS = 16
"""The dimensions of an image share these, for a signed number each."""
_GRID_CONSTANT = "__grid_constant__"


def is_mappable(layout: Layout) -> bool:
    return _obstacle(layout) is None


def describe(
    pointer: Pointer,
    layout: Layout,
    box: Sequence[int],
    swizzle: int,
    *,
    window: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> TensorMap:
    if obstacle := _obstacle(layout):
        raise InvalidRequestError(f"a tensor map needs {obstacle}")
    if window:
        windows = _windows(layout.shape[1:-1], window, padding, stride)
        box = _sizes("box", box, 1, (MAX_PIXELS, MAX_BOX_SIDE))
    elif padding or stride:
        raise InvalidRequestError("padding and stride are for a map that has a window")
    else:
        windows, box = None, _sizes("box", box, 1, (MAX_BOX_SIDE,) * layout.ndim)
    itemsize = layout.dtype.itemsize
    _check_tile(box, itemsize, swizzle)
    return TensorMap(pointer, itemsize, layout.shape, _byte_strides(layout), box, swizzle, windows)


def check_never_copied(source: str) -> None:
    """TMA faults on a thread's own copy of a map, and C++ has no way to ask for the attribute."""
    code = re.sub(r"//[^\n]*|/\*.*?\*/", " ", source, flags=re.DOTALL)
    for piece in re.split(r"[,;(){}]|\btypedef\b[^;]*", code):
        if (
            re.search(r"\bTensorMap\s+(const\s+)?\w+\s*(=|$)", piece)
            and _GRID_CONSTANT not in piece
        ):
            raise InvalidRequestError(
                f"`{' '.join(piece.split())}` would copy a tensor map; make it a "
                f"`const {_GRID_CONSTANT}` parameter of the kernel, or a reference to one"
            )


def _sizes(name: str, given: Sequence[int], least: int, most: Shape) -> Shape:
    if len(given) != len(most) or not all(
        isinstance(size, Integral) and least <= size <= limit
        for size, limit in zip(given, most, strict=True)
    ):
        raise InvalidRequestError(
            f"{name} must be {len(most)} integers of at least {least} and at most {most}, "
            f"not {tuple(given)}"
        )
    return tuple(map(int, given))


def _windows(
    image: Shape, window: Sequence[int], padding: Sequence[int], stride: Sequence[int]
) -> Windows:
    if not (rank := len(image)):
        raise InvalidRequestError("an im2col map needs 3 to 5 dimensions: images, pixels, channels")
    reach = 2 ** (_CORNER_BITS // rank - 1)
    window = _sizes("window", window, 1, (reach,) * rank)
    padding = _sizes("padding", padding or (0,) * rank, 0, (reach - 1,) * rank)
    steps = _sizes("stride", stride or (1,) * rank, 1, (MAX_STEP,) * rank)
    upper = tuple(pad + 1 - size for pad, size in zip(padding, window, strict=True))
    if any(size + pad + end < 1 for size, pad, end in zip(image, padding, upper, strict=True)):
        raise InvalidRequestError(f"a window of {window} does not fit in a padded image of {image}")
    return Windows(tuple(-pad for pad in padding), upper, steps)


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
