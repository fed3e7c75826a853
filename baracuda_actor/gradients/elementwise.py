"""Gradients of arithmetic, of the functions of mathematics, and of ops that choose."""

import math
from typing import Any

from baracuda_actor import ops
from baracuda_actor.gradients.rules import POINTWISE, Gradients, as_tensor, rule, wide
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Add, Cast, Clamp, Sub, dtypes
from baracuda_protocol.elementwise import Pointwise

_LN2, _LN10 = math.log(2), math.log(10)


def _operands(request: Pointwise, grad: Tensor) -> dict[str, Tensor]:
    """With the values that the functor saw."""
    operands = request.operands().items()
    seen = {name: as_tensor(x, request.operand_dtype(name), grad) for name, x in operands}
    return {n: x if dtypes.name_of(x.dtype) == "bool" else wide(x) for n, x in seen.items()}


def pointwise(request: Pointwise, grad: Tensor) -> Gradients:
    operands = _operands(request, grad)
    found = POINTWISE[request.function()](wide(grad), *operands.values())
    return dict(zip(operands, found if isinstance(found, tuple) else [found], strict=False))


def only(condition: Tensor, grad: Tensor) -> Tensor:
    return ops.where(condition, grad, 0)


def unless(condition: Tensor, grad: Tensor) -> Tensor:
    return ops.where(condition, 0, grad)


@rule(Cast)
def _cast(request: Cast, grad: Tensor) -> Gradients:
    return {"input": grad}


@rule(Add, Sub)
def _sum(request: Add | Sub, grad: Tensor) -> Gradients:
    """In a pipeline, a plain sum hands its gradient on with no kernel."""
    is_plain = not isinstance(request.alpha, Tensor) and request.alpha == 1
    scaled = grad if is_plain else wide(grad) * request.alpha
    return {"input": grad, "other": scaled if isinstance(request, Add) else -scaled}


@rule(Clamp)
def _clamp(request: Clamp, grad: Tensor) -> Gradients:
    operands = {"min": -math.inf, "max": math.inf} | _operands(request, grad)
    x: Any = operands["input"]
    low, high, g = operands["min"], operands["max"], wide(grad)
    if request.min is None or request.max is None:
        below, above = x < low, x > high
    else:
        below, above = (x < low) & ops.lt(low, high), (x > high) | ops.lt(high, low)
    inside = (x >= low) & (x <= high)
    return {"input": only(inside, g), "min": only(below, g), "max": only(above, g)}


def _pow(g: Tensor, x: Tensor, n: Tensor) -> tuple[Tensor, Tensor]:
    by_base = unless(n == 0, g * (n * x ** (n - 1)))
    return by_base, g * unless((x == 0) & (n >= 0), x**n * ops.log(x))


def _maximum(g: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    share = ops.where(a == b, g / 2, g)
    return unless(a < b, share), unless(a > b, share)


def _first_if(is_first: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    return only(is_first, g), unless(is_first, g)


def _atan2(g: Tensor, y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    squares = y * y + x * x
    scaled = g * unless(squares == 0, 1 / squares)
    return scaled * x, -scaled * y


def _hypot(g: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    length = ops.hypot(a, b)
    return g * (a / length), g * (b / length)


def _logit(g: Tensor, x: Tensor) -> Tensor:
    return ops.where((x < 0) | (x > 1), math.nan, g / (x * (1 - x)))


def _clamped_logit(g: Tensor, x: Tensor, eps: Tensor) -> Tensor:
    return unless((eps >= 0) & ((x < eps) | (x > 1 - eps)), _logit(g, x))


def _erf(g: Tensor, x: Tensor) -> Tensor:
    return g * ops.exp(-x * x) * (2 / math.sqrt(math.pi))


def _fma(g: Tensor, a: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    return g * b, g * a, g


def _flat(g: Tensor, *operands: Tensor) -> tuple[None, ...]:
    return (None,) * len(operands)


_STEPS = ("Ceil", "Floor", "FloorDivide", "Round", "Sign", "Step", "Trunc", "TruncDivide")

POINTWISE.update(dict.fromkeys(_STEPS, _flat))
POINTWISE.update(
    Neg=lambda g, x: -g,
    Abs=lambda g, x: g * ops.sign(x),
    Square=lambda g, x: g * (2 * x),
    Cube=lambda g, x: g * (3 * x * x),
    Reciprocal=lambda g, x: -g * ops.square(1 / x),
    Frac=lambda g, x: g,
    Mul=lambda g, a, b: (g * b, g * a),
    Div=lambda g, a, b: (g / b, -g * (a / b / b)),
    Remainder=lambda g, a, b: (g, -g * (a // b)),
    Fmod=lambda g, a, b: (g, -g * ops.div(a, b, rounding_mode="trunc")),
    Pow=_pow,
    Affine=lambda g, x, scale, offset: (g * scale, g * x, g),
    Fma=_fma,
    FmaToOdd=_fma,
    Lerp=lambda g, start, end, weight: (g * (1 - weight), g * weight, g * (end - start)),
    Addcmul=lambda g, x, a, b, value: (g, g * (b * value), g * (a * value)),
    Addcdiv=lambda g, x, a, b, value: (g, g * (value / b), -g * (value * a / (b * b))),
)
POINTWISE.update(
    Exp=lambda g, x: g * ops.exp(x),
    Exp2=lambda g, x: g * ops.exp2(x) * _LN2,
    Expm1=lambda g, x: g * ops.exp(x),
    Log=lambda g, x: g / x,
    Log2=lambda g, x: g / (x * _LN2),
    Log10=lambda g, x: g / (x * _LN10),
    Log1p=lambda g, x: g / (x + 1),
    Sqrt=lambda g, x: g / (2 * ops.sqrt(x)),
    Rsqrt=lambda g, x: -0.5 * g * ops.cube(ops.rsqrt(x)),
    Cbrt=lambda g, x: g / (3 * ops.square(ops.cbrt(x))),
    Sin=lambda g, x: g * ops.cos(x),
    Cos=lambda g, x: -g * ops.sin(x),
    Tan=lambda g, x: g * (1 + ops.square(ops.tan(x))),
    Asin=lambda g, x: g * ops.rsqrt((1 - x) * (1 + x)),
    Acos=lambda g, x: -g * ops.rsqrt((1 - x) * (1 + x)),
    Atan=lambda g, x: g / (1 + x * x),
    Sinh=lambda g, x: g * ops.cosh(x),
    Cosh=lambda g, x: g * ops.sinh(x),
    Tanh=lambda g, x: g * (1 - ops.square(ops.tanh(x))),
    Asinh=lambda g, x: g * ops.rsqrt(x * x + 1),
    Acosh=lambda g, x: g * ops.rsqrt((x - 1) * (x + 1)),
    Atanh=lambda g, x: g / ((1 - x) * (1 + x)),
    Erf=_erf,
    Erfc=lambda g, x: -_erf(g, x),
    Sigmoid=lambda g, x: g * ops.sigmoid(x) * ops.sigmoid(-x),
    Logit=_logit,
    ClampedLogit=_clamped_logit,
    Atan2=_atan2,
    Hypotenuse=_hypot,
)
POINTWISE.update(
    Maximum=_maximum,
    Minimum=lambda g, a, b: _maximum(g, b, a),
    Fmax=lambda g, a, b: _first_if((a >= b) | ops.isnan(b), g),
    Fmin=lambda g, a, b: _first_if((a <= b) | ops.isnan(b), g),
    Where=lambda g, condition, a, b: (None, *_first_if(condition, g)),
    MaskedFill=lambda g, x, mask, value: (unless(mask, g), None, only(mask, g)),
)
