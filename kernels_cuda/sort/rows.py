"""How the kernels that sort see their operands: as rows of keys, along the last dimension."""

from math import prod
from typing import NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from kernels_cuda.calls import Word
from kernels_cuda.geometry import coalesced
from kernels_cuda.kernel import template
from kernels_cuda.map import dense_copy
from kernels_cuda.plan import Buffer, Builder

_LARGEST_NUMBER = {
    "float8_e4m3fn": 0x7E,
    "float8_e5m2": 0x7C,
    "float16": 0x7C00,
    "bfloat16": 0x7F80,
    "float32": 0x7F80 << 16,
    "float64": 0x7FF0 << 48,
}
"""The bits of each float's largest magnitude that is not a NaN."""


def keys_of(dtype: DType) -> str:
    """The C++ type that turns values into keys."""
    raw, largest = f"uint{dtypes.bits(dtype)}", _LARGEST_NUMBER.get(dtypes.name_of(dtype))
    if largest is None:
        return template("sorting::IntegerKeys", raw)
    return template("sorting::FloatKeys", raw, hex(largest))


def flip_of(dtype: DType, descending: bool = False) -> int:
    """The one word of that type."""
    sign = -(1 << dtypes.bits(dtype) - 1) if dtype.kind == "i" else 0
    return ~sign if descending else sign


def entry_bytes(dtype: DType, place_bytes: int) -> int:
    """The size of a key together with its place."""
    return next(size for size in (4, 8, 16) if dtype.itemsize + place_bytes <= size)


def _row_words(buffer: Buffer) -> list[Word] | None:
    """None if the rows cannot be numbered along two dimensions."""
    (batch,) = coalesced(buffer.layout.take(range(buffer.layout.ndim - 1)))
    step = buffer.layout.strides[-1]
    if batch.ndim == 1:
        return [1, *batch.strides, 0, step]
    return [batch.shape[1], *batch.strides, step] if batch.ndim == 2 else None


class Unsorted(NamedTuple):
    buffer: Buffer
    descending: bool

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def length(self) -> int:
        return self.buffer.layout.shape[-1]

    @property
    def rows(self) -> int:
        return prod(self.buffer.layout.shape[:-1])

    @property
    def keys(self) -> str:
        return keys_of(self.dtype)

    def over(self, buffer: Buffer) -> "Unsorted":
        return self._replace(buffer=buffer)

    def readable(self, builder: Builder, *, strided: bool = False) -> "Unsorted":
        """These rows, or a copy if need be. Unless `strided`, each row's elements are adjacent."""
        if _row_words(self.buffer) and (strided or self.buffer.layout.strides[-1] == 1):
            return self
        return self.over(dense_copy(builder, self.buffer))

    def words(self) -> list[Word]:
        flip, rows = flip_of(self.dtype, self.descending), _row_words(self.buffer)
        assert rows is not None
        return [flip, self.buffer.pointer, self.length, *rows]


class Sorted(NamedTuple):
    """The results, which have the same strides. They may be shorter than the rows."""

    values: Buffer | None
    indices: Buffer

    @property
    def kept(self) -> int:
        return self.indices.layout.shape[-1]

    @property
    def is_dense(self) -> bool:
        return self.indices.layout.is_contiguous

    def pointers(self) -> list[Word]:
        return [self.values.pointer if self.values else 0, self.indices.pointer]

    def words(self) -> list[Word]:
        rows = _row_words(self.indices)
        assert rows is not None
        return [*self.pointers(), self.kept, *rows]
