"""Elementwise powers, logarithms, trigonometry, special functions and rounding."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import COMPLEX, FLOATS, INTEGERS, NUMBERS, REALS, DType
from baracuda_protocol.elementwise import Binary, Parametric, Pointwise, Unary
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import OptionalValue, Scalar
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import message, shared_dtype


class _Floating(Unary):
    floating = True


class _Analytic(_Floating):
    accepts = FLOATS | COMPLEX


class Exp(_Analytic):
    """e to the power of each element."""


class Log(_Analytic):
    """The natural logarithm of each element."""


class Sqrt(_Analytic):
    """The square root of each element."""


class Exp2(_Floating):
    """2 to the power of each element."""


class Expm1(_Floating):
    """`exp(input) - 1`, which is accurate near 0."""


class Log2(_Floating):
    """The logarithm to base 2."""


class Log10(_Floating):
    """The logarithm to base 10."""


class Log1p(_Floating):
    """`log(1 + input)`, which is accurate near 0."""


class Rsqrt(_Floating):
    """`1 / sqrt(input)`."""


class Cbrt(_Floating):
    """The real cube root, as in NumPy."""


class Sin(_Floating):
    """The sine of each element."""


class Cos(_Floating):
    """The cosine of each element."""


class Tan(_Floating):
    """The tangent of each element."""


class Asin(_Floating):
    """The inverse sine of each element."""


class Acos(_Floating):
    """The inverse cosine of each element."""


class Atan(_Floating):
    """The inverse tangent of each element."""


class Sinh(_Floating):
    """The hyperbolic sine of each element."""


class Cosh(_Floating):
    """The hyperbolic cosine of each element."""


class Tanh(_Floating):
    """The hyperbolic tangent of each element."""


class Asinh(_Floating):
    """The inverse hyperbolic sine of each element."""


class Acosh(_Floating):
    """The inverse hyperbolic cosine of each element."""


class Atanh(_Floating):
    """The inverse hyperbolic tangent of each element."""


class Erf(_Floating):
    """The error function of each element."""


class Erfc(_Floating):
    """`1 - erf(input)`, which is accurate far above 0."""


class Lgamma(_Floating):
    """The logarithm of the magnitude of the gamma function."""


class Sigmoid(_Floating):
    """`1 / (1 + exp(-input))`."""


@message
class _Odds(Parametric):
    eps: OptionalValue = None


class Logit(_Odds):
    """`log(input / (1 - input))`. With `eps`, the input is first clamped to `[eps, 1 - eps]`."""

    floating = True

    @property
    def per_call(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset() if self.eps is None else frozenset({"eps"})

    def function(self) -> str:
        return "Logit" if self.eps is None else "ClampedLogit"


class Ceil(Unary):
    """Each element rounded up."""


class Floor(Unary):
    """Each element rounded down."""


class Trunc(Unary):
    """Each element rounded towards zero."""


class Frac(Unary):
    """`input - trunc(input)`."""


class Step(Unary):
    """1 where the input is above 0, and 0 elsewhere, even for NaN."""


@message
class Round(Parametric):
    """Each element rounded to `decimals` places, with ties to even."""

    _: KW_ONLY
    decimals: Scalar = 0

    def infer(self) -> Sequence[Layout]:
        if type(self.decimals) is not int:
            raise InvalidRequestError(f"decimals={self.decimals} is not an integer")
        return super().infer()


class Sign(Unary):
    """-1, 0 or 1, by the sign of each element. NaN gives 0."""

    accepts = FLOATS | INTEGERS


class Atan2(Binary):
    """The angle of the point whose y is `input` and whose x is `other`."""

    floating = True


class Hypot(Binary):
    """`sqrt(input ** 2 + other ** 2)`, with no overflow on the way."""

    def function(self) -> str:
        return "Hypotenuse"


class Copysign(Binary):
    """The magnitude of `input`, with the sign of `other`."""

    floating = True


class Nextafter(Binary):
    """The neighbour of `input`, in its dtype, that lies towards `other`."""

    def function(self) -> str:
        name = dtypes.name_of(self.common_dtype())
        return f"Next{name.capitalize()}" if name in dtypes.HALVES else "Nextafter"


class _Part(Unary):
    accepts = COMPLEX

    def result_dtype(self) -> DType:
        return dtypes.real_of(self.input.dtype)


class Real(_Part):
    """The real parts. They are a copy, where PyTorch gives a view."""

    accepts = NUMBERS

    def function(self) -> str:
        return "RealPart"


class Imag(_Part):
    """The imaginary parts. They are a copy, where PyTorch gives a view."""


class Angle(_Part):
    """The angle of each element, in radians."""


class Conj(Unary):
    """The complex conjugates. They are a copy, where PyTorch gives a view."""

    accepts = NUMBERS


@message
class Complex(Pointwise):
    """The complex numbers that have these parts."""

    accepts = REALS
    real: Operand
    imag: Operand

    def function(self) -> str:
        return "FromParts"

    def common_dtype(self) -> DType:
        return shared_dtype(REALS, real=self.real, imag=self.imag)

    def result_dtype(self) -> DType:
        return dtypes.complex_of(self.real.dtype)
