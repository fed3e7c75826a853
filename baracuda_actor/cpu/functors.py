"""The NumPy function for each CUDA functor, by its name. Like those, they see widened values."""

import ctypes
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
import scipy.special

from baracuda_actor.staging import Array
from baracuda_protocol import dtypes

_Table: TypeAlias = dict[str, Callable[..., Any]]


def _trunc_divide(a: Array, b: Array) -> Any:
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _pow(base: Array, exponent: Array) -> Any:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    # A negative power of an integer rounds to 0, unless that integer is 1 or -1.
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)


def _scaled(x: Array, alpha: Array) -> Any:
    return x if alpha.size == 1 and alpha.item() == 1 else alpha * x


def _lerp(start: Array, end: Array, weight: Array) -> Any:
    span = end - start
    return np.where(np.abs(weight) < 0.5, start + weight * span, end + (weight - 1) * span)


@cache
def _exact_fma() -> Any:
    """NumPy has no fused multiply-add, but the C library does."""
    prototype = ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)
    return np.frompyfunc(prototype(("fma", ctypes.CDLL("libm.so.6"))), 3, 1)


def _to_odd(nearest: Array, error: Array) -> Array:
    """An inexact result takes its odd neighbour, so that a later rounding sees no false tie."""
    is_even = np.asarray(nearest).view(f"i{nearest.itemsize}") & 1 == 0
    neighbour = np.nextafter(nearest, np.copysign(np.inf, error).astype(nearest.dtype))
    return np.where(is_even & (np.abs(error) > 0), neighbour, nearest)


def _fma(a: Array, b: Array, c: Array) -> Array:
    if a.dtype == np.float64:
        return np.asarray(_exact_fma()(a, b, c), np.float64)
    exact = a.astype(np.float64) * b
    total = exact + c
    added = total - exact
    return _to_odd(total, (exact - (total - added)) + (c - added))


def _fma_to_odd(a: Array, b: Array, c: Array) -> Array:
    wide = _fma(a, b, c)
    narrow = wide.astype(np.float32)
    return _to_odd(narrow, wide - narrow)


_ARITHMETIC: _Table = {
    "Identity": lambda x: x,
    "Assign": lambda old, new: new,
    "Abs": np.abs,
    "Neg": np.negative,
    "Square": np.square,
    "Cube": lambda x: x * x * x,
    "Reciprocal": lambda x: 1 / x,
    "Add": lambda a, b, alpha: a + _scaled(b, alpha),
    "Sub": lambda a, b, alpha: a - _scaled(b, alpha),
    "Affine": lambda x, scale, offset: scale * x + offset,
    "Addcmul": lambda x, a, b, value: x + value * (a * b),
    "Addcdiv": lambda x, a, b, value: x + value * (a / b),
    "Fma": _fma,
    "FmaToOdd": _fma_to_odd,
    "Lerp": _lerp,
    "Geam": lambda a, b, alpha, beta: _scaled(a, alpha) + _scaled(b, beta),
    "Ger": lambda x, y, alpha, a=0: a + _scaled(x * y, alpha),
    "Gerc": lambda x, y, alpha, a=0: a + _scaled(x * y.conj(), alpha),
    "Mul": np.multiply,
    "Div": np.true_divide,
    "TruncDivide": _trunc_divide,
    "FloorDivide": np.floor_divide,
    "Remainder": np.remainder,
    "Fmod": np.fmod,
    "Pow": _pow,
}


def _logit(x: Array) -> Any:
    return np.log(x / (1 - x))


def _clamped_logit(x: Array, eps: Array) -> Any:
    return _logit(np.where(eps < 0, x, np.where(x < eps, eps, np.minimum(x, 1 - eps))))


def _lgamma(x: Array) -> Any:
    return np.where(np.isinf(x), np.inf, scipy.special.gammaln(x))


def _round(x: Array, decimals: Array) -> Any:
    scale = np.power(10, np.abs(decimals), dtype=np.float64).astype(x.dtype)
    return np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale


def _next_half(name: str, a: Array, b: Array) -> Any:
    return np.nextafter(a.astype(dtypes.named(name)), b.astype(dtypes.named(name)))


def _from_parts(real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), dtypes.complex_of(real.dtype))
    result.real, result.imag = real, imag
    return result


_MATH: _Table = {
    "Exp": np.exp,
    "Exp2": np.exp2,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log2": np.log2,
    "Log10": np.log10,
    "Log1p": np.log1p,
    "Sqrt": np.sqrt,
    "Cbrt": np.cbrt,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "Trunc": np.trunc,
    "Atan2": np.arctan2,
    "Hypotenuse": np.hypot,
    "Copysign": np.copysign,
    "Nextafter": np.nextafter,
    "NextFloat16": partial(_next_half, "float16"),
    "NextBfloat16": partial(_next_half, "bfloat16"),
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Erf": scipy.special.erf,
    "Erfc": scipy.special.erfc,
    "Lgamma": _lgamma,
    "Sigmoid": scipy.special.expit,
    "Logit": _logit,
    "ClampedLogit": _clamped_logit,
    "Frac": lambda x: x - np.trunc(x),
    "Rint": np.rint,
    "Round": _round,
    "Step": lambda x: x > 0,
    "Sign": lambda x: np.subtract(x > 0, x < 0, dtype=np.int8),
    "RealPart": np.real,
    "Imag": np.imag,
    "Angle": np.angle,
    "Conj": np.conj,
    "FromParts": _from_parts,
}


def _clamp(x: Array, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


_LOGIC: _Table = {
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Fmax": np.fmax,
    "Fmin": np.fmin,
    "Isnan": np.isnan,
    "Isinf": np.isinf,
    "Isfinite": np.isfinite,
    "Clamp": _clamp,
    "Eq": np.equal,
    "Ne": np.not_equal,
    "Lt": np.less,
    "Le": np.less_equal,
    "Gt": np.greater,
    "Ge": np.greater_equal,
    "Where": np.where,
    "MaskedFill": lambda x, mask, value: np.where(mask, value, x),
    "LogicalNot": np.logical_not,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "LogicalXor": np.logical_xor,
    "BitwiseNot": np.bitwise_not,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "BitwiseLeftShift": np.left_shift,
    "BitwiseRightShift": np.right_shift,
}


def _gelu(x: Array) -> Any:
    return 0.5 * x * (1 + scipy.special.erf(x * math.sqrt(0.5)))


def _gelu_tanh(x: Array) -> Any:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _silu(x: Array) -> Any:
    return x * scipy.special.expit(x)


def _elu(x: Array, alpha: Any) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _hardsigmoid(x: Array) -> Any:
    return _clamp(x + 3, 0, 6) / 6


def _softplus(x: Array, beta: Any = 1, limit: Any = 20) -> Any:
    return np.where(x * beta > limit, x, np.log1p(np.exp(x * beta)) / beta)


_ACTIVATIONS: _Table = {
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: _clamp(x, 0, 6),
    "Hardtanh": _clamp,
    "Threshold": lambda x, limit, value: np.where(x <= limit, value, x),
    "LeakyRelu": lambda x, slope: np.where(x > 0, x, x * slope),
    "Elu": _elu,
    "Selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "Silu": _silu,
    "Hardsigmoid": _hardsigmoid,
    "Hardswish": lambda x: x * _hardsigmoid(x),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Tanhshrink": lambda x: x - np.tanh(x),
    "Hardshrink": lambda x, limit: np.where(np.abs(x) <= limit, 0, x),
    "Softshrink": lambda x, limit: np.where(np.abs(x) <= limit, 0, x - np.copysign(limit, x)),
    "Softplus": _softplus,
    "Mish": lambda x: x * np.tanh(_softplus(x)),
    "Gelu": _gelu,
    "GeluTanh": _gelu_tanh,
    "Swiglu": lambda x, gate: x * _silu(gate),
    "Geglu": lambda x, gate: x * _gelu(gate),
    "Reglu": lambda x, gate: x * np.maximum(gate, 0),
}

FUNCTIONS = _ARITHMETIC | _MATH | _LOGIC | _ACTIVATIONS
