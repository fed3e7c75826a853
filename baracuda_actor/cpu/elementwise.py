"""Twins of the elementwise family. Each function has the name of its CUDA functor."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import scipy.special

from baracuda_actor.cpu.arrays import convert, values
from baracuda_actor.cpu.twin import prepared
from baracuda_actor.staging import Array
from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.elementwise import Pointwise
from baracuda_protocol.operand import Operand


def _gelu_tanh(x: Array) -> Any:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _trunc_divide(a: Array, b: Array) -> Any:
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _pow(base: Array, exponent: Array) -> Any:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    # A negative power of an integer rounds to 0, unless that integer is 1 or -1.
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)


def _scaled(x: Array, alpha: Array) -> Any:
    return x if alpha.size == 1 and alpha == 1 else alpha * x


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Identity": lambda x: x,
    "Assign": lambda old, new: new,
    "Abs": np.abs,
    "Exp": np.exp,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Gelu": lambda x: x * scipy.special.ndtr(x),
    "GeluTanh": _gelu_tanh,
    "Relu": lambda x: np.maximum(x, 0),
    "Tanh": np.tanh,
    "Sigmoid": scipy.special.expit,
    "Silu": lambda x: x * scipy.special.expit(x),
    "Add": lambda a, b, alpha: a + _scaled(b, alpha),
    "Sub": lambda a, b, alpha: a - _scaled(b, alpha),
    "Geam": lambda a, b, alpha, beta: _scaled(a, alpha) + _scaled(b, beta),
    "Ger": lambda x, y, alpha, a=0: a + _scaled(x * y, alpha),
    "Gerc": lambda x, y, alpha, a=0: a + _scaled(x * y.conj(), alpha),
    "Mul": np.multiply,
    "Div": np.true_divide,
    "TruncDivide": _trunc_divide,
    "FloorDivide": np.floor_divide,
    "Remainder": np.remainder,
    "Pow": _pow,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Eq": np.equal,
    "Ne": np.not_equal,
    "Lt": np.less,
    "Le": np.less_equal,
    "Gt": np.greater,
    "Ge": np.greater_equal,
    "Where": np.where,
}


def apply(function: str, arguments: Iterable[tuple[Array, DType]], dtype: DType) -> Array:
    """Converts each argument to the dtype beside it, and rounds the result to `dtype`."""
    wide = [convert(x, to).astype(dtypes.widened(to), copy=False) for x, to in arguments]
    return convert(np.asarray(FUNCTIONS[function](*wide)), dtype)


def array_of(operand: Operand | complex) -> Array:
    """Its values, with each dimension that only repeats them cut to size 1."""
    if not isinstance(operand, Operand):
        return np.asarray(operand)
    if all(operand.strides):
        return values(operand)
    return values(operand)[(*(slice(None if step else 1) for step in operand.strides), ...)]


@prepared.register
def _pointwise(outline: Pointwise) -> Callable[[Any], Array]:
    wanted = [(name, outline.operand_dtype(name)) for name in outline.operands()]
    function, result = outline.function(), outline.result_dtype()

    def compute(request: Pointwise) -> Array:
        fields = vars(request)
        return apply(function, [(array_of(fields[name]), to) for name, to in wanted], result)

    return compute
