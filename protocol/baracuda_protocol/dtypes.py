"""The dtypes of the service, and PyTorch's rules for promoting them.

Sets of dtypes hold names, so that `ml_dtypes`, which can take over a second to import, is not
needed until one of its types is.
"""

from collections.abc import Iterable
from functools import cache, lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np

from baracuda_protocol.block_formats import Packing
from baracuda_protocol.errors import InvalidRequestError

DType: TypeAlias = np.dtype[Any]

HALVES = frozenset({"float16", "bfloat16"})
REALS = frozenset({"float32", "float64"})
FLOATS = HALVES | REALS
COMPLEX = frozenset({"complex64", "complex128"})
INTEGERS = frozenset({"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"})
INDICES = frozenset({"int32", "int64"})
BOOL = frozenset({"bool"})
FLOAT8 = frozenset({"float8_e4m3fn", "float8_e5m2"})
NIBBLES = frozenset({"int4", "uint4"})
NUMBERS = FLOATS | INTEGERS | COMPLEX
ALL = NUMBERS | BOOL | FLOAT8
STORABLE = ALL | NIBBLES

_FROM_ML_DTYPES = FLOAT8 | NIBBLES | {"bfloat16"}
_NEVER_PROMOTED = FLOAT8 | NIBBLES
_KINDS = (BOOL, INTEGERS | NIBBLES, FLOATS | FLOAT8, COMPLEX)
_BOOLEAN, _INTEGRAL, _FLOATING, _COMPLEX = range(4)
_OF_PYTHON_TYPE = {bool: "bool", int: "int64", float: "float32", complex: "complex64"}


@lru_cache(maxsize=4096)
def named(name: str) -> DType:
    """The dtype of this name, in the machine's byte order."""
    if packing := Packing.parse(name):
        return np.dtype([(name, f"V{packing.row_bytes}")])
    if name not in STORABLE:
        raise InvalidRequestError(f"dtype {name} is not supported; use one of {_list(STORABLE)}")
    if name in _FROM_ML_DTYPES:
        import ml_dtypes

        scalar_type: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar_type)
    return np.dtype(name)


@lru_cache(maxsize=4096)
def name_of(dtype: DType) -> str:
    """`dtype.name`, which NumPy works out anew, and slowly, on each use."""
    packing = packing_of(dtype)
    return packing.name if packing else dtype.name


@lru_cache(maxsize=4096)
def packing_of(dtype: DType) -> Packing | None:
    """The format and length of the row of weights that each element is, if it is one."""
    packing = Packing.parse(dtype.names[0]) if dtype.names else None
    return packing if packing and dtype == named(packing.name) else None


def refuse_packed(dtype: DType, what: str) -> None:
    if packing_of(dtype):
        raise InvalidRequestError(
            f"{what} holds packed {name_of(dtype)} rows; `ops.gguf_dequantize` gives their values"
        )


def of_scalar(value: complex) -> DType:
    """The dtype that PyTorch gives to a Python number."""
    return named(_OF_PYTHON_TYPE[type(value)])


def bits(dtype: DType) -> int:
    """The size of an element on the device, where 4-bit values pack two to a byte."""
    return 4 if name_of(dtype) in NIBBLES else 8 * dtype.itemsize


def kind(dtype: DType) -> int:
    """The rank of a dtype's kind: boolean, integral, floating, complex."""
    refuse_packed(dtype, "a tensor")
    return next(rank for rank, names in enumerate(_KINDS) if name_of(dtype) in names)


def is_exact(dtype: DType) -> bool:
    return kind(dtype) <= _INTEGRAL


def is_complex(dtype: DType) -> bool:
    return kind(dtype) == _COMPLEX


@cache
def widened(dtype: DType) -> DType:
    """The dtype in which values of `dtype` are computed."""
    name = name_of(dtype)
    if name in NIBBLES:
        return named("int8")
    return named("float32") if name in HALVES | FLOAT8 else dtype


def real_of(dtype: DType) -> DType:
    return named(f"float{bits(dtype) // 2}") if is_complex(dtype) else dtype


def complex_of(dtype: DType) -> DType:
    return named("complex128" if name_of(real_of(dtype)) == "float64" else "complex64")


def require(dtype: DType, allowed: frozenset[str], what: str) -> None:
    if name_of(dtype) not in allowed:
        refuse_packed(dtype, what)
        raise InvalidRequestError(f"{what} is {dtype}, but must be one of {_list(allowed)}")


def promote(first: DType, second: DType) -> DType:
    """The dtype that holds both, as `torch.promote_types` gives it."""
    if first == second:
        return first
    low, high = sorted((first, second), key=kind)
    names = {name_of(first), name_of(second)}
    if names & _NEVER_PROMOTED or (names & {"uint16", "uint32"} and kind(high) != _FLOATING):
        raise InvalidRequestError(f"{first} and {second} have no common dtype; cast one of them")
    if kind(low) <= _INTEGRAL and kind(low) < kind(high):
        return high
    if kind(high) == _INTEGRAL:
        return np.promote_types(first, second)
    return np.promote_types(widened(first), widened(second))


def promote_tiers(tiers: Iterable[list[DType]]) -> DType:
    """Promotes groups of falling priority. A later group counts only if it is of a higher kind."""
    result, *weaker = (reduce(promote, tier) for tier in tiers if tier)
    for dtype in weaker:
        if name_of(result) in FLOATS and is_complex(dtype):
            result = complex_of(result)
        elif kind(dtype) > kind(result):
            takes_over = is_complex(dtype) and name_of(result) not in _NEVER_PROMOTED
            result = dtype if takes_over else promote(result, dtype)
    return result


def _list(names: frozenset[str]) -> str:
    return ", ".join(sorted(names))
