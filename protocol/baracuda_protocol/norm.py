"""Ops that rescale each row by statistics of that row."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import FLOATS
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import DTypeField, Int, Ints
from baracuda_protocol.layout import Layout, Shape, resolve_dim, resolve_dims
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Composite, Request, message, require_tensor


@message
class RowNorm(Request):
    """The input is read a row at a time."""

    family = "norm"
    input: Operand

    def read_dtype(self) -> dtypes.DType:
        """The one that the input is converted to."""
        return self.infer()[0].dtype


@message
class Exponential(RowNorm):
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


class Softmax(Exponential):
    """Exponentials along `dim`, scaled to sum to 1. With `dtype`, the input is cast first."""


class LogSoftmax(Exponential):
    """The logarithm of `softmax`, without its underflow."""


def check_parameters(request: Request, shape: Shape) -> None:
    """Its first tensor holds floats. The others have this shape, and that dtype or float32."""
    (_, source), *others = ((n, x) for n, x in vars(request).items() if isinstance(x, Operand))
    dtypes.require(source.dtype, FLOATS, "input")
    allowed = frozenset(map(dtypes.name_of, (source.dtype, dtypes.widened(source.dtype))))
    for name, tensor in others:
        require_tensor(name, tensor, allowed, shape)


def channels_of(tensor: Operand) -> int:
    if tensor.ndim < 2:
        raise InvalidRequestError(f"input has shape {tensor.shape}, which has no channels")
    return tensor.shape[1]


@message
class TrailingNorm(RowNorm):
    """Its rows are the last dimensions, and its other tensors each have the shape of a row."""

    normalized_shape: Ints
    weight: Operand | None = None

    def infer(self) -> Sequence[Layout]:
        row = self.normalized_shape
        if not row or self.input.shape[-len(row) :] != row:
            raise InvalidRequestError(
                f"normalized_shape {row} is not the end of the input's shape {self.input.shape}"
            )
        check_parameters(self, row)
        return [Layout.dense(self.input.shape, self.input.dtype)]


@message
class LayerNorm(TrailingNorm):
    """Zero mean and unit variance over the last dimensions, then `weight` and `bias`."""

    bias: Operand | None = None
    eps: float = 1e-5


@message
class RmsNorm(TrailingNorm):
    """A root mean square of 1 over the last dimensions, then `weight`.

    `eps` defaults to the machine epsilon of the dtype of computation, which is float32 for halves.
    """

    eps: float | None = None

    def epsilon(self) -> float:
        default = np.finfo(dtypes.widened(self.input.dtype)).eps
        return float(default if self.eps is None else self.eps)


@message
class GroupNorm(RowNorm):
    """Zero mean and unit variance over each group of channels, then their `weight` and `bias`."""

    num_groups: Int
    weight: Operand | None = None
    bias: Operand | None = None
    eps: float = 1e-5

    def infer(self) -> Sequence[Layout]:
        channels = channels_of(self.input)
        if self.num_groups < 1 or channels % self.num_groups:
            raise InvalidRequestError(f"{channels} channels do not make {self.num_groups} groups")
        check_parameters(self, (channels,))
        return [Layout.dense(self.input.shape, self.input.dtype)]


@message
class Normalize(Composite):
    """The input divided by its `p`-norm over `dim`, or by `eps` if that is larger."""

    family = "norm"
    input: Operand
    p: float = 2.0
    dim: Ints = (1,)
    eps: float = 1e-12

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, FLOATS, "input")
        resolve_dims(self.dim, self.input.ndim)
        if not self.p > 0:
            raise InvalidRequestError(f"p={self.p} is not supported; it must be positive")
        return [Layout.dense(self.input.shape, self.input.dtype)]
