"""Ops that fold dimensions away."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import ClassVar

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import BOOL, COMPLEX, FLOATS, NUMBERS, DType
from baracuda_protocol.fields import DTypeField, Ints
from baracuda_protocol.layout import Layout, Shape, resolve_dims
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message


@message
class Reduction(Request):
    """The input is converted to the result's dtype and folded over `dim`, or over everything."""

    family = "reduce"
    accepts: ClassVar[frozenset[str]]
    input: Operand
    dim: Ints | None = None
    keepdim: bool = False
    _: KW_ONLY
    dtype: DTypeField | None = None

    def reduced_dims(self) -> Shape:
        ndim = self.input.ndim
        return resolve_dims(self.dim, ndim) if self.dim else tuple(range(ndim))

    def default_dtype(self) -> DType:
        return self.input.dtype

    def infer(self) -> Sequence[Layout]:
        dtype = self.default_dtype() if self.dtype is None else self.dtype
        dtypes.require(self.input.dtype, NUMBERS | BOOL, "input")
        dtypes.require(dtype, self.accepts, "the dtype")
        dims = self.reduced_dims()
        sizes = enumerate(self.input.shape)
        shape = [1 if d in dims else size for d, size in sizes if self.keepdim or d not in dims]
        return [Layout.dense(shape, dtype)]


class Sum(Reduction):
    """The sum over `dim`. Integers and booleans give int64."""

    accepts = NUMBERS | BOOL

    def default_dtype(self) -> DType:
        return dtypes.named("int64") if dtypes.is_exact(self.input.dtype) else self.input.dtype


class Mean(Reduction):
    """The mean over `dim`."""

    accepts = FLOATS | COMPLEX
