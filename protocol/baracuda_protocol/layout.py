"""Where a tensor's elements lie in its storage, and the arithmetic of shapes."""

from collections.abc import Sequence
from math import lcm, prod
from typing import NamedTuple, TypeAlias

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.errors import InvalidRequestError

Shape: TypeAlias = tuple[int, ...]

MAX_RANK = 8
MAX_ELEMENTS = 2**56
ALIGNMENT = 16
"""A handle points at a multiple of this many bytes, and a layout's offset covers the rest."""


class Layout(NamedTuple):
    """A shape, with strides and an offset counted in elements."""

    shape: Shape
    strides: Shape
    dtype: DType
    offset: int = 0

    @classmethod
    def dense(cls, shape: Sequence[int], dtype: DType) -> "Layout":
        """The row-major layout of a new tensor."""
        strides = (prod(max(size, 1) for size in shape[d + 1 :]) for d in range(len(shape)))
        return cls(tuple(shape), tuple(strides), dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take when packed."""
        return (self.size * dtypes.bits(self.dtype) + 7) // 8

    @property
    def byte_offset(self) -> int:
        return self.offset * dtypes.bits(self.dtype) // 8

    @property
    def is_contiguous(self) -> bool:
        step = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size != 1 and stride != step:
                return self.size == 0
            step *= size
        return True

    @property
    def may_overlap(self) -> bool:
        """Whether two elements might share an address, as in a broadcast or a sliding window."""
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return self.size > 0
            reach += stride * (size - 1)
        return False

    def reach(self) -> tuple[int, int]:
        """The lowest offset of any element, and one past the highest. It must have elements."""
        spans = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        below, above = sum(s for s in spans if s < 0), sum(s for s in spans if s > 0)
        return self.offset + below, self.offset + above + 1

    def bits_reached(self) -> range:
        """From the first bit of its lowest element to the last of its highest, if it has any."""
        first, end = self.reach() if self.size else (0, 0)
        return range(first * dtypes.bits(self.dtype), end * dtypes.bits(self.dtype))

    def checked(self) -> "Layout":
        """This layout, if it is within the limits of the service."""
        if self.ndim > MAX_RANK:
            raise InvalidRequestError(f"shape {self.shape} has more than {MAX_RANK} dimensions")
        if any(size < 0 for size in self.shape):
            raise InvalidRequestError(f"shape {self.shape} has a negative size")
        if prod(max(size, 1) for size in self.shape) > MAX_ELEMENTS:
            raise InvalidRequestError(f"shape {self.shape} has more than 2**56 elements")
        return self

    def rebased(self) -> tuple["Layout", int]:
        """Splits the offset into a small remainder and the bytes by which the handle moves.

        Plans are cached by layout, so views that differ by whole alignments then share one.
        """
        bits = dtypes.bits(self.dtype)
        period = lcm(8 * ALIGNMENT, bits)  # A packed row may have any size.
        blocks, offset = divmod(self.offset, period // bits)
        return self._replace(offset=offset), blocks * period // 8

    def take(self, dims: Sequence[int]) -> "Layout":
        """These dimensions in this order, with every other one fixed at its first index."""
        return self._replace(
            shape=tuple(self.shape[d] for d in dims), strides=tuple(self.strides[d] for d in dims)
        )

    def swap(self, first: int, second: int) -> "Layout":
        dims = list(range(self.ndim))
        dims[first], dims[second] = dims[second], dims[first]
        return self.take(dims)

    def move_last(self, dim: int) -> "Layout":
        return self.take([*(d for d in range(self.ndim) if d != dim), dim])

    def narrow(self, dim: int, start: int, length: int, step: int = 1) -> "Layout":
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + (start * strides[dim] if length else 0)
        shape[dim] = length
        strides[dim] *= step if length > 1 else 1
        return Layout(tuple(shape), tuple(strides), self.dtype, offset)

    def insert(self, dim: int, size: int = 1, stride: int = 0) -> "Layout":
        return self._replace(
            shape=(*self.shape[:dim], size, *self.shape[dim:]),
            strides=(*self.strides[:dim], stride, *self.strides[dim:]),
        )

    def broadcast_to(self, shape: Shape) -> "Layout":
        extra = len(shape) - self.ndim
        pairs = list(zip(self.shape, shape[extra:], self.strides, strict=False))
        if extra < 0 or any(old not in (1, new) for old, new, _ in pairs):
            raise InvalidRequestError(f"shape {self.shape} does not broadcast to {shape}")
        strides = (0,) * extra + tuple(stride if old == new else 0 for old, new, stride in pairs)
        return self._replace(shape=shape, strides=strides)

    def reshape(self, shape: Shape) -> "Layout | None":
        """The same elements under a shape of equal size, or None if only a copy can give that."""
        if self.is_contiguous:
            return Layout.dense(shape, self.dtype)._replace(offset=self.offset)
        sizes, (steps,) = coalesce(self.shape, [self.strides])
        runs = list(zip(sizes, steps, strict=True))
        strides: list[int] = []
        left, stride = runs.pop()
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.insert(0, stride)
            left, stride = left // size, stride * size
        return self._replace(shape=shape, strides=tuple(strides))


def storage_size(layout: Layout) -> int:
    """The bytes that a new tensor takes. They are whole words, as 4-bit values are written so."""
    return (layout.nbytes + 3) // 4 * 4


def coalesce(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Merges neighbouring dimensions that every operand walks evenly. At least one is left."""
    sizes: list[int] = []
    columns: list[list[int]] = []
    for dim, size in enumerate(shape):
        if size == 1:
            continue
        column = [operand[dim] for operand in strides]
        if columns and columns[-1] == [stride * size for stride in column]:
            sizes[-1] *= size
            columns[-1] = column
        else:
            sizes.append(size)
            columns.append(column)
    if not sizes:
        return (1,), [(1,)] * len(strides)
    return tuple(sizes), list(zip(*columns, strict=True))


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for dim, size in enumerate(shape, start=len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                listed = " and ".join(map(str, shapes))
                raise InvalidRequestError(f"shapes {listed} do not broadcast together")
    return tuple(result)


def resolve_dim(dim: int, ndim: int) -> int:
    """`dim` counted from the front. As in PyTorch, a 0-d tensor takes 0 and -1."""
    bound = max(ndim, 1)
    if not -bound <= dim < bound:
        raise InvalidRequestError(f"dim {dim} is outside the range [{-bound}, {bound - 1}]")
    return dim % bound


def resolve_dims(dims: Sequence[int], ndim: int) -> Shape:
    resolved = tuple(resolve_dim(dim, ndim) for dim in dims)
    if len(set(resolved)) != len(resolved):
        raise InvalidRequestError(f"dims {tuple(dims)} name a dimension twice")
    return resolved if ndim else ()
