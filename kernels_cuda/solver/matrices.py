"""Batches of matrices, in the forms that our kernels and the libraries take."""

import math
from enum import Enum
from typing import NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.solver import Factorisation
from kernels_cuda.calls import Stack, Word
from kernels_cuda.geometry import coalesced
from kernels_cuda.kernel import template
from kernels_cuda.map import dense_copy, fill, map_into
from kernels_cuda.plan import Buffer, Builder, Constant
from kernels_cuda.source import Input, Position

FUNCTORS = "solver/functors.cuh"
INT32, INT64 = dtypes.named("int32"), dtypes.named("int64")
ABSENT: list[Word] = [0] * 5
"""The words of matrices that a kernel is not given."""

MAX_LOOPED = 16
MAX_BATCHED_ORDER = 256
"""A few matrices that are larger than this are quicker one by one."""


class Part(Enum):
    """The weights of a row and a column, and a base. Their sum is negative outside the part."""

    ALL = (0, 0, 1)
    LOWER = (1, -1, 0)
    UPPER = (-1, 1, 0)


class Matrices(NamedTuple):
    """The last two dimensions of a buffer. Transposing and conjugating them copies nothing."""

    buffer: Buffer
    is_conjugated: bool = False

    @classmethod
    def columns_of(cls, vectors: Buffer) -> "Matrices":
        return cls(vectors.view(vectors.layout.insert(vectors.layout.ndim)))

    @classmethod
    def new(cls, builder: Builder, batch: Shape, sizes: Shape, dtype: DType) -> "Matrices":
        """Dense and column-major, as the libraries have them."""
        return cls(builder.scratch((*batch, *sizes[::-1]), dtype)).T

    @property
    def layout(self) -> Layout:
        return self.buffer.layout

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def batch(self) -> Shape:
        return self.layout.shape[:-2]

    @property
    def batch_size(self) -> int:
        return math.prod(self.batch)

    @property
    def sizes(self) -> Shape:
        return self.layout.shape[-2:]

    @property
    def T(self) -> "Matrices":
        return self._viewed(self.layout.swap(-2, -1))

    @property
    def H(self) -> "Matrices":
        return Matrices(self.T.buffer, dtypes.is_complex(self.dtype) and not self.is_conjugated)

    @property
    def is_column_major(self) -> bool:
        """Whether a library can take it as it is."""
        is_dense = self.layout.take((-1, -2)).is_contiguous and not self.is_conjugated
        return is_dense and self._step() is not None

    def _viewed(self, layout: Layout) -> "Matrices":
        return self._replace(buffer=self.buffer.view(layout))

    def _step(self) -> int | None:
        """From one matrix to the next, if that is always the same."""
        (starts,) = coalesced(self.layout.take(range(len(self.batch))))
        return None if starts.ndim > 1 else starts.strides[0] * (starts.size > 1)

    def corner(self, rows: int, columns: int) -> "Matrices":
        return self._viewed(self.layout.narrow(-2, 0, rows).narrow(-1, 0, columns))

    def over(self, batch: Shape) -> "Matrices":
        return self._viewed(self.layout.broadcast_to(batch + self.sizes))

    def diagonal(self) -> Buffer:
        *outer, down, across = self.layout.strides
        shape, strides = (*self.batch, min(self.sizes)), (*outer, down + across)
        return self.buffer.view(self.layout._replace(shape=shape, strides=strides))

    def side(self, part: Part) -> Position:
        *weights, base = part.value
        return Position((0,) * len(self.batch) + tuple(weights), base)

    def words(self, builder: Builder) -> list[Word]:
        """For a kernel. A batch with no single step is copied, so a target must have one."""
        if (step := self._step()) is None:
            return self._replace(buffer=dense_copy(builder, self.buffer)).words(builder)
        return [self.buffer.pointer, step, *self.layout.strides[-2:], int(self.is_conjugated)]

    def column_major(self, builder: Builder) -> "Matrices":
        return self if self.is_column_major else self.copied(builder)

    def copied(self, builder: Builder) -> "Matrices":
        copy(builder, work := Matrices.new(builder, self.batch, self.sizes, self.dtype), self)
        return work

    def stack(self, builder: Builder, *, is_batched: bool = False) -> Stack:
        """For a library. A batched routine also needs each matrix's address."""
        step, table = self._step(), None
        assert self.is_column_major and step is not None
        if is_batched:
            addresses = builder.scratch((self.batch_size,), INT64)
            position = Position((step * self.dtype.itemsize,), self.buffer.pointer)
            map_into(builder, addresses, "Identity", [position])
            table = addresses.pointer
        rows, columns = self.sizes
        return Stack(self.dtype, self.batch_size, rows, columns, step, self.buffer.pointer, table)


def suits_batching(matrices: Matrices) -> bool:
    count = matrices.batch_size
    return count > MAX_LOOPED or (count > 1 and matrices.sizes[0] <= MAX_BATCHED_ORDER)


def copy(builder: Builder, target: Matrices, source: Matrices, part: Part = Part.ALL) -> None:
    """Broadcasts the source's batch. Zeros go outside the part."""
    function = template("Part", source.is_conjugated != target.is_conjugated)
    map_into(builder, target.buffer, function, [source.buffer, target.side(part)], header=FUNCTORS)


def take_rows(builder: Builder, target: Matrices, source: Matrices, order: Buffer) -> None:
    """Copies the rows that `order` names. It broadcasts both batches."""
    *outer, down, across = (
        n * source.dtype.itemsize for n in source.over(target.batch).layout.strides
    )
    tops = Position((*outer, 0, across), source.buffer.pointer)
    inputs: list[Input] = [tops, Matrices.columns_of(order).buffer, Constant.of(down, INT64)]
    function = template("InRow", source.dtype, source.is_conjugated != target.is_conjugated)
    map_into(builder, target.buffer, function, inputs, header=FUNCTORS)


def fill_identity(builder: Builder, target: Matrices) -> None:
    map_into(builder, target.buffer, "IsZero", [target.side(Part.LOWER)], header="shape.cuh")


def screened(builder: Builder, source: Matrices, infos: Buffer, part: Part = Part.ALL) -> Matrices:
    """A finite copy for a library to overwrite. It starts each matrix's info."""
    work = Matrices.new(builder, source.batch, source.sizes, source.dtype)
    fill(builder, infos, 0)
    steps = (*(INT32.itemsize * step for step in infos.layout.strides), 0, 0)
    inputs: list[Input] = [source.buffer, work.side(part), Position(steps, infos.pointer)]
    function = template("Screen", source.is_conjugated)
    map_into(builder, work.buffer, function, inputs, header=FUNCTORS)
    return work


def new_codes(builder: Builder, infos: Buffer) -> Buffer:
    """For a library's own infos, which `merge` then takes."""
    fill(builder, codes := builder.scratch(infos.layout.shape, INT32), 0)
    return codes


def merge(builder: Builder, infos: Buffer, codes: Buffer) -> None:
    map_into(builder, infos, "MergeInfo", [infos, codes], header=FUNCTORS)


def infos_of(request: Factorisation, builder: Builder) -> Buffer:
    is_own = request.is_checked()
    return builder.scratch(request.batch_shape(), INT32) if is_own else builder.results[-1]


def report(request: Factorisation, builder: Builder, infos: Buffer) -> None:
    """Has the request raise for its first bad matrix, unless it gives their infos."""
    if request.is_checked():
        words: list[Word] = [infos.pointer, infos.layout.size, builder.status()]
        builder.launch([FUNCTORS], "ReportFirst", words, blocks=1, threads=1024)
