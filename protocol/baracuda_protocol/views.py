"""The ops of the shape family that only give a new layout over the same storage."""

from collections.abc import Sequence
from itertools import accumulate
from types import EllipsisType
from typing import Any

from pydantic import InstanceOf

from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.fields import Int, IntOrInts, Ints
from baracuda_protocol.layout import Layout, resolve_dim, resolve_dims
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import MultiResult, Request, message

MAX_PIECES = 65_536


class View(Request):
    family = "shape"

    def view(self) -> Layout:
        raise NotImplementedError

    def views(self) -> Sequence[Layout]:
        return [self.view()]


def _existing_dim(dim: int, tensor: Operand) -> int:
    if tensor.ndim == 0:
        raise InvalidRequestError("the tensor has no dimensions")
    return resolve_dim(dim, tensor.ndim)


def _without(layout: Layout, *dims: int) -> Layout:
    return layout.take([d for d in range(layout.ndim) if d not in dims])


@message
class Permute(View):
    """The dimensions in the order `dims`."""

    input: Operand
    dims: Ints

    def view(self) -> Layout:
        if len(self.dims) != self.input.ndim:
            raise InvalidRequestError(f"dims {self.dims} do not cover shape {self.input.shape}")
        return self.input.layout.take(resolve_dims(self.dims, self.input.ndim))


@message
class Transpose(View):
    """Two dimensions swapped."""

    input: Operand
    dim0: Int
    dim1: Int

    def view(self) -> Layout:
        layout = self.input.layout
        first, second = resolve_dim(self.dim0, layout.ndim), resolve_dim(self.dim1, layout.ndim)
        return layout.swap(first, second) if layout.ndim else layout


@message
class Squeeze(View):
    """Without the dimensions of size 1, or without those of them named in `dim`."""

    input: Operand
    dim: Ints | None = None

    def view(self) -> Layout:
        layout = self.input.layout
        dims = range(layout.ndim) if self.dim is None else resolve_dims(self.dim, layout.ndim)
        return _without(layout, *(d for d in dims if layout.shape[d] == 1))


@message
class Unsqueeze(View):
    """With a dimension of size 1 at `dim`."""

    input: Operand
    dim: Int

    def view(self) -> Layout:
        return _unsqueeze(self.input.layout, resolve_dim(self.dim, self.input.ndim + 1))


def _unsqueeze(layout: Layout, dim: int) -> Layout:
    stride = layout.shape[dim] * layout.strides[dim] if dim < layout.ndim else 1
    return layout.insert(dim, 1, stride)


@message
class Narrow(View):
    """`length` indices of one dimension, from `start`."""

    input: Operand
    dim: Int
    start: Int
    length: Int

    def view(self) -> Layout:
        dim = _existing_dim(self.dim, self.input)
        size = self.input.shape[dim]
        start = self.start + size if self.start < 0 else self.start
        if not 0 <= start <= start + self.length <= size:
            raise InvalidRequestError(
                f"start {self.start} and length {self.length} leave a dimension of size {size}"
            )
        return self.input.layout.narrow(dim, start, self.length)


@message
class BroadcastTo(View):
    """Repeated, without a copy, to the shape `size`, where -1 keeps a dimension as it is."""

    input: Operand
    size: Ints

    def view(self) -> Layout:
        kept = (-1,) * (len(self.size) - self.input.ndim) + self.input.shape
        shape = [old if new == -1 else new for old, new in zip(kept, self.size, strict=False)]
        return self.input.layout.broadcast_to(tuple(shape))


@message
class Diagonal(View):
    """A diagonal of two dimensions, which becomes the last one."""

    input: Operand
    offset: Int = 0
    dim1: Int = 0
    dim2: Int = 1

    def view(self) -> Layout:
        layout = self.input.layout
        row, column = resolve_dims((self.dim1, self.dim2), layout.ndim)
        top, left = max(-self.offset, 0), max(self.offset, 0)
        length = max(min(layout.shape[row] - top, layout.shape[column] - left), 0)
        corner = layout.narrow(row, top, length).narrow(column, left, length)
        stride = layout.strides[row] + layout.strides[column]
        return _without(corner, row, column).insert(layout.ndim - 2, length, stride)


@message
class SlidingWindow(View):
    """Windows of `size` along a dimension, `step` apart. Each lies in a new last dimension.

    It is the view that PyTorch's `Tensor.unfold` gives.
    """

    input: Operand
    dimension: Int
    size: Int
    step: Int

    def view(self) -> Layout:
        dim = resolve_dim(self.dimension, self.input.ndim)
        layout = self.input.layout if self.input.ndim else self.input.layout.insert(0, 1, 1)
        if not 0 <= self.size <= layout.shape[dim] or self.step < 1:
            raise InvalidRequestError(
                f"windows of size {self.size} and step {self.step} "
                f"do not fit a dimension of size {layout.shape[dim]}"
            )
        count = (layout.shape[dim] - self.size) // self.step + 1
        starts = layout.narrow(dim, 0, count, self.step)
        windows = starts.insert(layout.ndim, self.size, layout.strides[dim])
        return windows if self.input.ndim else _without(windows, 0)


@message
class Split(MultiResult):
    """A tuple of pieces of one dimension: all of one size but the last, or of the given sizes."""

    family = "shape"
    tensor: Operand
    split_size_or_sections: IntOrInts
    dim: Int = 0

    def views(self) -> Sequence[Layout]:
        dim = _existing_dim(self.dim, self.tensor)
        sizes = self._sizes(self.tensor.shape[dim])
        pieces = zip(accumulate(sizes, initial=0), sizes, strict=False)
        return [self.tensor.layout.narrow(dim, start, size) for start, size in pieces]

    def _sizes(self, total: int) -> Sequence[int]:
        asked = self.split_size_or_sections
        if isinstance(asked, tuple):
            if asked and sum(asked) == total and min(asked) >= 0:
                return asked
        elif total == 0 and asked >= 0:
            return [0]
        elif asked > 0:
            if total > asked * MAX_PIECES:
                raise InvalidRequestError(f"the split would make over {MAX_PIECES} pieces")
            return [min(asked, total - start) for start in range(0, total, asked)]
        raise InvalidRequestError(f"a dimension of size {total} cannot be split by {asked}")

    def pack(self, results: Sequence[Any]) -> Any:
        return tuple(results)


_Slice = tuple[Int | None, Int | None, Int | None]
_Ellipsis = InstanceOf[EllipsisType]
"""pydantic 2.12 has no schema of its own for it."""


@message
class Subscript(View):
    """Basic indexing. A slice is given as its start, stop and step, which can be hashed."""

    input: Operand
    index: tuple[Int | _Slice | _Ellipsis | None, ...]

    def view(self) -> Layout:
        layout, dim = self.input.layout, 0
        consumed = sum(isinstance(item, int | tuple) for item in self.index)
        if consumed > layout.ndim or self.index.count(...) > 1:
            raise IndexOutOfRangeError(f"too many indices for shape {layout.shape}")
        for item in self.index:
            if isinstance(item, int):
                layout = _select(layout, dim, item)
            elif item is ...:
                dim += self.input.ndim - consumed
            else:
                layout = _unsqueeze(layout, dim) if item is None else _slice(layout, dim, item)
                dim += 1
        return layout


def _select(layout: Layout, dim: int, index: int) -> Layout:
    size = layout.shape[dim]
    if not -size <= index < size:
        raise IndexOutOfRangeError(f"index {index} is outside a dimension of size {size}")
    return _without(layout.narrow(dim, index % size, 1), dim)


def _slice(layout: Layout, dim: int, bounds: _Slice) -> Layout:
    if bounds[2] == 0:
        raise InvalidRequestError("a slice's step cannot be zero")
    picked = range(layout.shape[dim])[slice(*bounds)]
    return layout.narrow(dim, picked.start, len(picked), picked.step)
