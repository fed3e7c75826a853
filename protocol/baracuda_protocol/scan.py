"""Ops that give the result of a fold after every element of a dimension."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import BOOL, FLOATS, NUMBERS, DType
from baracuda_protocol.fields import DTypeField, Int
from baracuda_protocol.layout import Layout, resolve_dim
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import MultiResult, Request, message


@message
class Scan(Request):
    """The input is converted to the result's dtype. With `reverse`, it starts from the end."""

    family = "scan"
    input: Operand
    dim: Int
    _: KW_ONLY
    reverse: bool = False

    def axis(self) -> int:
        return resolve_dim(self.dim, self.input.ndim)

    def result_dtype(self) -> DType:
        dtypes.require(self.input.dtype, FLOATS, "input")
        return self.input.dtype

    def infer(self) -> Sequence[Layout]:
        self.axis()
        return [Layout.dense(self.input.shape, self.result_dtype())]


@message
class _Running(Scan):
    _: KW_ONLY
    dtype: DTypeField | None = None

    def result_dtype(self) -> DType:
        dtypes.require(own := self.input.dtype, NUMBERS | BOOL, "input")
        usual = dtypes.named("int64") if dtypes.is_exact(own) else own
        dtypes.require(dtype := usual if self.dtype is None else self.dtype, NUMBERS, "the dtype")
        return dtype


class Cumsum(_Running):
    """Running sums along `dim`, from its end if `reverse`. Integers and booleans give int64."""


class Cumprod(_Running):
    """Running products along `dim`, from its end if `reverse`. Integers give int64."""


class Logcumsumexp(Scan):
    """Running `logsumexp` along `dim`, from its end if `reverse`."""


class Peaks(NamedTuple):
    values: Any
    indices: Any


class _RunningPeak(Scan, MultiResult):
    def infer(self) -> Sequence[Layout]:
        return [*super().infer(), Layout.dense(self.input.shape, dtypes.named("int64"))]

    def pack(self, results: Sequence[Any]) -> Any:
        return Peaks(*results)


class Cummax(_RunningPeak):
    """Running maxima along `dim`, from its end if `reverse`, and where each was last met."""


class Cummin(_RunningPeak):
    """Running minima along `dim`, from its end if `reverse`, and where each was last met."""
