"""Ops that rescale each row by statistics of that row."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import FLOATS
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import DTypeField, Int, Ints
from baracuda_protocol.layout import Layout, resolve_dim
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message


@message
class Softmax(Request):
    """Exponentials along `dim`, scaled to sum to 1. With `dtype`, the input is cast first."""

    family = "norm"
    input: Operand
    dim: Int | None = None
    _: KW_ONLY
    dtype: DTypeField | None = None

    def axis(self) -> int:
        if self.dim is None:
            return 0 if self.input.ndim in (0, 1, 3) else 1  # PyTorch's implicit choice.
        return resolve_dim(self.dim, self.input.ndim)

    def infer(self) -> Sequence[Layout]:
        dtype = self.input.dtype if self.dtype is None else self.dtype
        dtypes.require(dtype, FLOATS, "the dtype")
        dtypes.require(self.input.dtype, FLOATS | dtypes.INTEGERS | dtypes.BOOL, "input")
        self.axis()
        return [Layout.dense(self.input.shape, dtype)]


@message
class LayerNorm(Request):
    """Zero mean and unit variance over the last dimensions, then `weight` and `bias`."""

    family = "norm"
    input: Operand
    normalized_shape: Ints
    weight: Operand | None = None
    bias: Operand | None = None
    eps: float = 1e-5

    def infer(self) -> Sequence[Layout]:
        dtype, row = self.input.dtype, self.normalized_shape
        dtypes.require(dtype, FLOATS, "input")
        if not row or self.input.shape[-len(row) :] != row:
            raise InvalidRequestError(
                f"normalized_shape {row} is not the end of the input's shape {self.input.shape}"
            )
        for name, tensor in (("weight", self.weight), ("bias", self.bias)):
            if tensor is not None:
                allowed = frozenset(map(dtypes.name_of, (dtype, dtypes.widened(dtype))))
                dtypes.require(tensor.dtype, allowed, name)
                if tensor.shape != row:
                    raise InvalidRequestError(f"{name} has shape {tensor.shape}, not {row}")
        return [Layout.dense(self.input.shape, dtype)]
