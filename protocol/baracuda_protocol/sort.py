"""Ops that put values in order, or find their places in one."""

import math
from collections import namedtuple
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Literal

import numpy as np

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import FLOAT8, FLOATS, INTEGERS, DType
from baracuda_protocol.elementwise import promoted
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.fields import Int, Value
from baracuda_protocol.layout import Layout, resolve_dim
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import MultiResult, Request, message, require_tensor

SortResult = namedtuple("SortResult", "values indices")
TopkResult = namedtuple("TopkResult", "values indices")

_INT64 = dtypes.named("int64")


class Ordering(Request):
    """It gives the first elements of each row along `dim` in sorted order, or their indices."""

    family = "sort"
    accepts: ClassVar[frozenset[str]] = FLOATS | INTEGERS

    def rows(self) -> Operand:
        return self.tensors()[0]

    def axis(self) -> int:
        return resolve_dim(vars(self)["dim"], self.rows().ndim)

    def length(self) -> int:
        return (self.rows().shape or (1,))[self.axis()]

    def kept(self) -> int:
        return self.length()

    def is_descending(self) -> bool:
        return bool(vars(self)["descending"])

    def infer(self) -> Sequence[Layout]:
        rows, axis, kept = self.rows(), self.axis(), self.kept()
        dtypes.require(rows.dtype, self.accepts, "input")
        shape = [kept if dim == axis else size for dim, size in enumerate(rows.shape)]
        return [Layout.dense(shape, rows.dtype), Layout.dense(shape, _INT64)]


@message
class WholeOrdering(Ordering):
    input: Operand
    dim: Int = -1
    descending: bool = False
    _: KW_ONLY
    stable: bool = False


class Sort(WholeOrdering, MultiResult):
    """The values in order along `dim`, and their indices. It is always stable. NaN is largest."""

    def pack(self, results: Sequence[Any]) -> Any:
        return SortResult(*results)


class Argsort(WholeOrdering):
    """The indices that `sort` gives. It also takes float8."""

    accepts = FLOATS | INTEGERS | FLOAT8

    def infer(self) -> Sequence[Layout]:
        return super().infer()[1:]


@message
class Topk(Ordering, MultiResult):
    """The `k` largest or smallest values along `dim`, and their indices. They always come sorted,
    and of equal values the one with the lowest index is first. NaN is largest.
    """

    input: Operand
    k: Int
    dim: Int = -1
    largest: bool = True
    sorted: bool = True

    def kept(self) -> int:
        if not 0 <= self.k <= self.length():
            raise InvalidRequestError(f"k={self.k} is outside a dimension of size {self.length()}")
        return self.k

    def is_descending(self) -> bool:
        return self.largest

    def pack(self, results: Sequence[Any]) -> Any:
        return TopkResult(*results)


@message
class Searchsorted(Request):
    """Where each value of `input` would go in its row of `sorted_sequence`. NaN is largest, as in
    `sort`, so a sequence may end in NaNs, which mislead PyTorch's search.
    """

    family = "sort"
    sorted_sequence: Operand
    input: Value
    _: KW_ONLY
    out_int32: bool = False
    right: bool = False
    side: Literal["left", "right"] | None = None
    sorter: Operand | None = None

    def is_right(self) -> bool:
        if self.right and self.side == "left":
            raise InvalidRequestError("side='left' contradicts right=True")
        return self.right or self.side == "right"

    def common_dtype(self) -> DType:
        return promoted(self.sorted_sequence, self.input)

    def infer(self) -> Sequence[Layout]:
        sequence = self.sorted_sequence.shape
        shape = self.input.shape if isinstance(self.input, Operand) else ()
        dtypes.require(self.common_dtype(), FLOATS | INTEGERS, "the dtype")
        self.is_right()
        require_tensor("sorter", self.sorter, dtypes.INDICES, sequence)
        if not sequence:
            raise InvalidRequestError("sorted_sequence must have a dimension")
        if len(sequence) > 1 and sequence[:-1] != shape[:-1]:
            raise InvalidRequestError(
                f"shapes {sequence} and {shape} may differ only in their last dimension"
            )
        if self.out_int32 and sequence[-1] >= 2**31:
            raise InvalidRequestError(f"out_int32 cannot hold places among {sequence[-1]} values")
        return [Layout.dense(shape, dtypes.named("int32") if self.out_int32 else _INT64)]

    def checks_data(self) -> bool:
        return self.sorter is not None

    def data_error(self, status: int) -> IndexOutOfRangeError:
        """The status is the index at fault, which cannot be 0."""
        length = self.sorted_sequence.shape[-1]
        return IndexOutOfRangeError(
            f"searchsorted: sorter index {status} is outside a dimension of size {length}"
        )


@message
class Histc(Request):
    """How many values lie in each of `bins` equal parts of `[min, max]`, or of the range of the
    data if `min == max`. The counts are exact until they are rounded to the input's dtype.
    """

    family = "sort"
    input: Operand
    bins: Int = 100
    min: float = 0
    max: float = 0

    def limits(self) -> tuple[float, float]:
        """As the input's dtype holds them."""
        with np.errstate(over="ignore"):
            low, high = np.array([self.min, self.max], self.input.dtype).tolist()
        return low, high

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, dtypes.REALS, "input")
        if not 0 < self.bins < 2**31:
            raise InvalidRequestError(f"bins={self.bins} must be positive and below 2**31")
        if not (self.checks_data() or all(map(math.isfinite, self.limits()))):
            raise InvalidRequestError(f"the range [{self.min}, {self.max}] is not finite")
        if self.min > self.max:
            raise InvalidRequestError(f"min={self.min} is above max={self.max}")
        return [Layout.dense((self.bins,), self.input.dtype)]

    def checks_data(self) -> bool:
        """Whether the range is that of the data."""
        return self.min == self.max

    def data_error(self, status: int) -> InvalidRequestError:
        return InvalidRequestError("histc: the range of the data is not finite; give min and max")
