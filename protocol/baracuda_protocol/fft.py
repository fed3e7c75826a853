"""Discrete Fourier transforms."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import COMPLEX, REALS, DType
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import Int
from baracuda_protocol.layout import Layout, resolve_dim
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message


@message
class Transform(Request):
    """A transform of `n` points along `dim`. The input is cut or padded with zeros to fit."""

    family = "fft"
    accepts: ClassVar[frozenset[str]] = REALS | COMPLEX
    inverse: ClassVar[bool] = False
    input: Operand
    n: Int | None = None
    dim: Int = -1
    norm: Literal["forward", "backward", "ortho"] | None = None

    def axis(self) -> int:
        if self.input.ndim == 0:
            raise InvalidRequestError("the input has no dimensions")
        return resolve_dim(self.dim, self.input.ndim)

    def points(self) -> int:
        return self.input.shape[self.axis()] if self.n is None else self.n

    def scale(self) -> float:
        if self.norm == "ortho":
            return float(self.points() ** -0.5)
        return 1 / self.points() if (self.norm == "forward") != self.inverse else 1.0

    def source(self) -> tuple[int, DType]:
        """The length and dtype of the rows that are transformed."""
        return self.points(), dtypes.complex_of(self.input.dtype)

    def target(self) -> tuple[int, DType]:
        """The length and dtype of the rows that result."""
        return self.points(), dtypes.complex_of(self.input.dtype)

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, self.accepts, "input")
        if self.points() < 1:
            raise InvalidRequestError(f"a transform needs at least 1 point, not {self.points()}")
        shape = list(self.input.shape)
        shape[self.axis()], dtype = self.target()
        return [Layout.dense(shape, dtype)]


class Fft(Transform):
    """The discrete Fourier transform along one dimension."""


class Ifft(Transform):
    """The inverse of `fft`."""

    inverse = True


class Rfft(Transform):
    """The transform of real input, without the redundant negative frequencies."""

    accepts = REALS

    def source(self) -> tuple[int, DType]:
        return self.points(), self.input.dtype

    def target(self) -> tuple[int, DType]:
        return self.points() // 2 + 1, dtypes.complex_of(self.input.dtype)


class Irfft(Transform):
    """The inverse of `rfft`. Give `n` for an odd length."""

    inverse = True

    def points(self) -> int:
        return 2 * (self.input.shape[self.axis()] - 1) if self.n is None else self.n

    def source(self) -> tuple[int, DType]:
        return self.points() // 2 + 1, dtypes.complex_of(self.input.dtype)

    def target(self) -> tuple[int, DType]:
        return self.points(), dtypes.real_of(self.input.dtype)
