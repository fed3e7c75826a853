"""Ops that reduce each of many groups of rows to one row."""

from collections.abc import Sequence
from typing import Literal

from baracuda_protocol import dtypes
from baracuda_protocol.errors import BaracudaError, IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.fields import Int
from baracuda_protocol.index import Lookup
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message, require_shape, shared_dtype

DISORDERED = -(2**63)
"""The status for bounds that are out of order. Any other is the index at fault."""


@message
class EmbeddingBag(Lookup):
    """The sum, mean or maximum of the rows of `weight` in each bag. A bag is a row of `input`, or
    the part of it from one of `offsets` to the next. An empty bag gives 0, and a NaN always wins
    the maximum.
    """

    offsets: Operand | None = None
    max_norm: float | None = None
    norm_type: float = 2.0
    scale_grad_by_freq: bool = False
    mode: Literal["sum", "mean", "max"] = "mean"
    sparse: bool = False
    per_sample_weights: Operand | None = None
    include_last_offset: bool = False
    padding_idx: Int | None = None

    def padding(self) -> int:
        """The row that bags leave out, or -1."""
        return -1 if self.padding_idx is None else self.padding_idx % self.weight.shape[0]

    def infer(self) -> Sequence[Layout]:
        self.check_table(self.padding_idx)
        if (scales := self.per_sample_weights) is not None:
            shared_dtype(dtypes.FLOATS, weight=self.weight, per_sample_weights=scales)
            if self.mode != "sum":
                raise InvalidRequestError("per_sample_weights needs mode='sum'")
            require_shape(self.input.shape, per_sample_weights=scales)
        return [Layout.dense((self._bags(), self.weight.shape[1]), self.weight.dtype)]

    def _bags(self) -> int:
        if self.input.ndim != (2 if self.offsets is None else 1):
            raise InvalidRequestError("input must be a vector with offsets, or a matrix without")
        if self.offsets is None:
            return self.input.shape[0]
        dtypes.require(self.offsets.dtype, dtypes.INDICES, "offsets")
        if self.offsets.ndim != 1:
            raise InvalidRequestError(f"offsets must be a vector, not {self.offsets.shape}")
        if self.offsets.shape[0] < self.include_last_offset:
            raise InvalidRequestError("include_last_offset needs at least one offset")
        return self.offsets.shape[0] - self.include_last_offset

    def data_error(self, status: int) -> IndexOutOfRangeError:
        if status != DISORDERED or self.offsets is None:
            return super().data_error(status)
        (count,) = self.input.shape
        return IndexOutOfRangeError(
            f"embedding_bag: offsets must start at 0, never fall, and not pass {count}"
        )


@message
class SegmentReduce(Request):
    """Reduces the rows of `input` that share an id, into the row of that number. An empty segment
    gives 0, or 1 for 'prod'. With `sorted`, the ids must never fall, and results are the same on
    each run; without, atomics may vary the rounding.
    """

    family = "index"
    input: Operand
    segment_ids: Operand
    num_segments: Int
    op: Literal["sum", "mean", "max", "min", "prod"]
    sorted: bool = False

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, dtypes.FLOATS, "input")
        dtypes.require(self.segment_ids.dtype, dtypes.INDICES, "segment_ids")
        shape, ids = self.input.shape, self.segment_ids.shape
        if not shape or ids != shape[:1]:
            raise InvalidRequestError(
                f"segment_ids of shape {ids} do not give one id for each row of shape {shape}"
            )
        if shape[0] and not self.num_segments:
            raise IndexOutOfRangeError("there are rows, but no segments")
        return [Layout.dense((self.num_segments, *shape[1:]), self.input.dtype)]

    def data_error(self, status: int) -> BaracudaError:
        if status == DISORDERED and self.sorted:
            return InvalidRequestError("segment_reduce: segment_ids are not sorted")
        return IndexOutOfRangeError(
            f"segment_reduce: id {status} is outside the {self.num_segments} segments"
        )
