"""Ops that pick out, in order, the elements that pass a test.

Marks are a bit for each element, lowest first, in whole tiles. A tile's offset is the count of the
marks before it.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from math import prod
from typing import Any, NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.deferred import MEASURE, Deferred, Send, first_of
from baracuda_protocol.elementwise import Sub
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import Int, Ints
from baracuda_protocol.index import IndexSelect
from baracuda_protocol.layout import Layout, resolve_dim
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import MultiResult, message
from baracuda_protocol.views import Narrow

TILE = 8192
_INDEX = MEASURE.dtype
_TESTED = dtypes.NUMBERS | dtypes.BOOL


def marking(size: int) -> list[Layout]:
    """The marks and the offsets of so many elements."""
    tiles = -(-size // TILE)
    words = Layout.dense((tiles * TILE // 32,), dtypes.named("uint32"))
    return [words, Layout.dense((tiles,), _INDEX)]


@message
class Nonzero(Deferred):
    """The indices of the elements that are not zero, a row for each, in row-major order.

    With `as_tuple` it gives a vector for each dimension. Await it for its result; a pipeline
    cannot hold it.
    """

    family = "index"
    input: Operand
    _: KW_ONLY
    as_tuple: bool = False

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, _TESTED, "input")
        return [*marking(self.input.layout.size), MEASURE]

    async def finish(self, send: Send, parts: Sequence[Operand], measure: int) -> Any:
        marks, offsets = parts
        return await send(MarkedIndices(marks, offsets, self.input.shape, measure, self.as_tuple))


@message
class MarkedIndices(MultiResult):
    """The second step of `Nonzero`: the indices, in `shape`, of the `count` marks."""

    family = "index"
    marks: Operand
    offsets: Operand
    shape: Ints
    count: Int
    as_tuple: bool

    def infer(self) -> Sequence[Layout]:
        size = Layout.dense(self.shape, _INDEX).checked().size
        if [self.marks.layout, self.offsets.layout] != marking(size) or self.count > size:
            raise InvalidRequestError(f"these are not {self.count} marks of shape {self.shape}")
        if self.as_tuple:
            return [Layout.dense((self.count,), _INDEX)] * max(len(self.shape), 1)
        return [Layout.dense((self.count, len(self.shape)), _INDEX)]

    def pack(self, results: Sequence[Any]) -> Any:
        return tuple(results) if self.as_tuple else results[0]


class WithInverse(NamedTuple):
    output: Any
    inverse_indices: Any


class WithCounts(NamedTuple):
    output: Any
    counts: Any


class WithInverseAndCounts(NamedTuple):
    output: Any
    inverse_indices: Any
    counts: Any


@message
class UniqueConsecutive(Deferred):
    """The first of each run of equal elements, or of equal slices along `dim`.

    It can also give the run that each belongs to, and the runs' lengths, in a named tuple of
    `output`, `inverse_indices` and `counts`. Await it for its result; a pipeline cannot hold it.
    """

    family = "sort"
    input: Operand
    return_inverse: bool = False
    return_counts: bool = False
    dim: Int | None = None

    def axis(self) -> int | None:
        """None if it compares single elements."""
        axis = None if self.dim is None else resolve_dim(self.dim, self.input.ndim)
        return axis if self.input.ndim > 1 else None

    def infer(self) -> Sequence[Layout]:
        """The values, the inverse, and where each run starts and the last one ends.

        The values are the runs' first elements, or with an axis the whole input. What is not
        needed is empty.
        """
        shape, axis = self.input.shape, self.axis()
        dtypes.require(self.input.dtype, _TESTED - dtypes.COMPLEX, "input")
        if self.dim is not None and not shape:
            raise InvalidRequestError("the tensor has no dimensions")
        if axis is not None and 0 in shape[:axis] + shape[axis + 1 :]:
            raise InvalidRequestError(f"the slices of {shape} along dim {self.dim} are empty")
        compared = shape if axis is None else (shape[axis],)
        has_starts = self.return_counts or axis is not None
        return [
            Layout.dense((prod(shape),) if axis is None else shape, self.input.dtype),
            Layout.dense(compared if self.return_inverse else (0,), _INDEX),
            Layout.dense((prod(compared) + 1 if has_starts else 0,), _INDEX),
            MEASURE,
        ]

    async def finish(self, send: Send, parts: Sequence[Operand], measure: int) -> Any:
        values, inverse, starts = parts
        output = await self._output(send, values, starts, measure)
        if not self.return_counts:
            return WithInverse(output, inverse) if self.return_inverse else output
        ends, begins = [await send(Narrow(starts, 0, first, measure)) for first in (1, 0)]
        counts = await send(Sub(ends, begins))
        if self.return_inverse:
            return WithInverseAndCounts(output, inverse, counts)
        return WithCounts(output, counts)

    async def _output(self, send: Send, values: Operand, starts: Operand, count: int) -> Any:
        if (axis := self.axis()) is not None:
            return await send(IndexSelect(values, axis, await send(Narrow(starts, 0, 0, count))))
        return await first_of(send, values, count)
