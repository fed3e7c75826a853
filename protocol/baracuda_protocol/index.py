"""Ops that address one tensor by the values of another."""

from collections.abc import Sequence

from baracuda_protocol import dtypes
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.fields import Int
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message


@message
class Embedding(Request):
    """The rows of `weight` that `input` names. As in PyTorch, `padding_idx` changes no value."""

    family = "index"
    input: Operand
    weight: Operand
    padding_idx: Int | None = None
    max_norm: float | None = None
    norm_type: float = 2.0
    scale_grad_by_freq: bool = False
    sparse: bool = False

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, dtypes.INDICES, "input")
        dtypes.require(self.weight.dtype, dtypes.FLOATS, "weight")
        if self.weight.ndim != 2:
            raise InvalidRequestError(f"weight must be a matrix, not of shape {self.weight.shape}")
        for name, default in (("max_norm", None), ("scale_grad_by_freq", False), ("sparse", False)):
            if getattr(self, name) is not default:
                raise InvalidRequestError(f"{name} is not supported")
        rows, width = self.weight.shape
        if self.padding_idx is not None and not -rows <= self.padding_idx < rows:
            raise InvalidRequestError(f"padding_idx {self.padding_idx} is outside {rows} rows")
        if rows == 0 and self.input.layout.size:
            raise IndexOutOfRangeError("weight has no rows")
        return [Layout.dense((*self.input.shape, width), self.weight.dtype)]

    def data_error(self, status: int) -> IndexOutOfRangeError:
        """The status is the index at fault, which cannot be 0."""
        rows = self.weight.shape[0]
        return IndexOutOfRangeError(f"embedding: index {status} is outside the {rows} rows")
