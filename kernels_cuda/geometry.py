"""The arithmetic that planners share: sizes of grids and packs, and what a layout allows."""

from typing import Any

import numpy as np

from baracuda_protocol.dtypes import DType
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import ALIGNMENT, Layout, coalesce

WARP = 32
MULTIPROCESSORS = 132
"""Those of an H100. Plans are tuned for so many, and are right for any number."""
THREADS_TO_FILL_DEVICE = 2**17


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two_above(n: int) -> int:
    """The smallest power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def index_type(*layouts: Layout) -> str:
    """32-bit arithmetic if that reaches every element, with room for threads past the end."""
    reaches = [
        max(one.size, sum(n * abs(step) for n, step in zip(one.shape, one.strides, strict=True)))
        for one in layouts
    ]
    return "int32" if max(reaches) < 2**31 - 2**24 else "int64"


def is_packable(layout: Layout, width: int) -> bool:
    """Whether each row of the last dimension is a run of aligned packs of `width` elements."""
    unit = min(width, max(ALIGNMENT // layout.dtype.itemsize, 1))
    outer = [step for n, step in zip(layout.shape[:-1], layout.strides, strict=False) if n > 1]
    return layout.strides[-1] == 1 and not any(n % unit for n in (layout.offset, *outer))


def pack_width(*dtypes: DType) -> int:
    """Enough elements for 16 bytes of the narrowest dtype, but at most 32 of the widest."""
    sizes = [dtype.itemsize for dtype in dtypes]
    return min(ALIGNMENT // min(sizes), 2 * ALIGNMENT // max(sizes))


def coalesced(*layouts: Layout) -> list[Layout]:
    """Layouts of one shape, with as few dimensions as all of them allow."""
    shape, strides = coalesce(layouts[0].shape, [layout.strides for layout in layouts])
    pairs = zip(layouts, strides, strict=True)
    return [layout._replace(shape=shape, strides=steps) for layout, steps in pairs]


def joined(outer: Layout, inner: Layout) -> Layout:
    """The dimensions of one and then of the other, which are parts of the same tensor."""
    return outer._replace(shape=outer.shape + inner.shape, strides=outer.strides + inner.strides)


def as_rows(layout: Layout, axis: int) -> Layout:
    """With that dimension last. A 0-d tensor is a row of one."""
    return layout.move_last(axis) if layout.ndim else layout.insert(0, 1, 1)


def three_dimensional(size: Any, what: str) -> tuple[int, int, int]:
    sizes = list(size) if isinstance(size, tuple | list) else [size]
    if not 1 <= len(sizes) <= 3 or not all(
        isinstance(n, int | np.integer) and n >= 0 for n in sizes
    ):
        raise InvalidRequestError(f"{what} must be one to three sizes, not {size!r}")
    x, y, z, *_ = (*map(int, sizes), 1, 1)
    return x, y, z
