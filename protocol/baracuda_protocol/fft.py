"""Discrete Fourier transforms."""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, TypeAlias

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import COMPLEX, REALS
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import Int, Ints
from baracuda_protocol.layout import Layout, Shape, resolve_dims
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message

Norm: TypeAlias = Literal["forward", "backward", "ortho"] | None

_LARGEST_RADIX = 127


def is_smooth(length: int) -> bool:
    """If not, it has a large prime factor, and is transformed by a longer convolution."""
    for factor in range(2, _LARGEST_RADIX + 1):
        while length % factor == 0:
            length //= factor
    return length == 1


class Transform(Request):
    """A transform over some dimensions. The input is cut, or padded with zeros, to fit."""

    family = "fft"
    inverse: ClassVar[bool] = False
    is_real: ClassVar[bool] = False
    """Whether the signal is, so that its spectrum's last axis has no negative frequencies."""
    input: Operand
    norm: Norm

    def asked(self) -> tuple[Shape, Sequence[int | None]]:
        """The dimensions as they were given, and the points of each, or None for its own."""
        raise NotImplementedError

    def axes(self) -> Shape:
        dims, _ = self.asked()
        if self.input.ndim == 0 and (dims or self.is_real):
            raise InvalidRequestError("the input has no dimensions")
        if self.is_real and not dims:
            raise InvalidRequestError("dim names no dimension")
        return resolve_dims(dims, self.input.ndim)

    def points(self) -> Shape:
        sizes = [self.input.shape[axis] for axis in self.axes()]
        if self.is_real and self.inverse:
            sizes[-1] = 2 * (sizes[-1] - 1)
        return tuple(own if n is None else n for own, n in zip(sizes, self.asked()[1], strict=True))

    def scale(self) -> float:
        if self.norm == "ortho":
            return float(math.prod(self.points()) ** -0.5)
        return 1 / math.prod(self.points()) if (self.norm == "forward") != self.inverse else 1.0

    def table_bytes(self) -> int:
        """About how much a plan for it holds."""
        lengths = [n if is_smooth(n) else 3 << (2 * n - 1).bit_length() for n in self.points()]
        return sum(lengths) * dtypes.complex_of(self.input.dtype).itemsize

    def sides(self) -> tuple[Layout, Layout]:
        """What is transformed, once it is cut or padded, and the result."""
        shape, dtype = list(self.input.shape), dtypes.complex_of(self.input.dtype)
        for axis, points in zip(self.axes(), self.points(), strict=True):
            shape[axis] = points
        signal = Layout.dense(shape, dtypes.real_of(dtype) if self.is_real else dtype)
        if self.is_real:
            shape[self.axes()[-1]] = self.points()[-1] // 2 + 1
        spectrum = Layout.dense(shape, dtype)
        return (spectrum, signal) if self.inverse else (signal, spectrum)

    def infer(self) -> Sequence[Layout]:
        takes_reals = self.is_real and not self.inverse
        dtypes.require(self.input.dtype, REALS if takes_reals else REALS | COMPLEX, "input")
        if (fewest := min(self.points(), default=1)) < 1:
            raise InvalidRequestError(f"a transform needs at least 1 point, not {fewest}")
        return [self.sides()[1]]


@message
class _OverOne(Transform):
    input: Operand
    n: Int | None = None
    dim: Int = -1
    norm: Norm = None

    def asked(self) -> tuple[Shape, Sequence[int | None]]:
        return (self.dim,), (self.n,)


@message
class _OverAny(Transform):
    input: Operand
    s: Ints | None = None
    dim: Ints | None = None
    norm: Norm = None

    def asked(self) -> tuple[Shape, Sequence[int | None]]:
        count = self.input.ndim if self.s is None else len(self.s)
        dims = tuple(range(-count, 0)) if self.dim is None else self.dim
        points = (-1,) * len(dims) if self.s is None else self.s
        if len(points) != len(dims):
            raise InvalidRequestError(f"s={points} and dim={dims} differ in length")
        return dims, [None if n == -1 else n for n in points]


@message
class _OverTwo(_OverAny):
    dim: Ints | None = (-2, -1)


class Fft(_OverOne):
    """The discrete Fourier transform of `n` points along one dimension."""


class Ifft(_OverOne):
    """The inverse of `fft`."""

    inverse = True


class Rfft(_OverOne):
    """The transform of real input, without the redundant negative frequencies."""

    is_real = True


class Irfft(_OverOne):
    """The inverse of `rfft`. Give `n` for an odd length."""

    inverse = is_real = True


class Fftn(_OverAny):
    """The transform over `dim`, with `s` points in each. By default, over all dimensions."""


class Ifftn(_OverAny):
    """The inverse of `fftn`."""

    inverse = True


class Rfftn(_OverAny):
    """`fftn` of real input, without the negative frequencies of the last of `dim`."""

    is_real = True


class Irfftn(_OverAny):
    """The inverse of `rfftn`. Give `s` for an odd length."""

    inverse = is_real = True


class Fft2(_OverTwo):
    """`fftn`, by default over the last two dimensions."""


class Ifft2(_OverTwo):
    """The inverse of `fft2`."""

    inverse = True


class Rfft2(_OverTwo):
    """`rfftn`, by default over the last two dimensions."""

    is_real = True


class Irfft2(_OverTwo):
    """The inverse of `rfft2`. Give `s` for an odd length."""

    inverse = is_real = True


@message
class Shift(Request):
    family = "fft"
    needs_handle = False
    sign: ClassVar[int]
    input: Operand
    dim: Ints | None = None

    def shifts(self) -> dict[int, int]:
        """How far each dimension is rolled."""
        shape = self.input.shape
        dims = resolve_dims(range(len(shape)) if self.dim is None else self.dim, len(shape))
        return {d: self.sign * (shape[d] // 2) % max(shape[d], 1) for d in dims}

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, dtypes.ALL, "input")
        self.shifts()
        return [Layout.dense(self.input.shape, self.input.dtype)]


class Fftshift(Shift):
    """Rolls frequency 0 to the middle of `dim`: by default, of every dimension."""

    sign = 1


class Ifftshift(Shift):
    """The inverse of `fftshift`."""

    sign = -1
