"""The types of message fields. They take NumPy's scalars as well as Python's, but never text."""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import numpy as np
from pydantic import GetPydanticSchema, PlainValidator
from pydantic_core import CoreSchema, core_schema

from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.mistakes import kind_of
from baracuda_protocol.operand import Operand


class PerCall:
    """Marks a number that goes to the device with each call, so its value needs no new plan."""


def _integer(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise ValueError(f"expected an integer, not {kind_of(value)}")
    return _within_int64(operator.index(value))


def _within_int64(value: int) -> int:
    if not -(2**63) <= value < 2**63:
        raise ValueError("the integer does not fit in 64 bits")
    return value


def _integers(value: Any) -> tuple[int, ...]:
    if isinstance(value, tuple | list):
        return tuple(map(_integer, value))
    return (_integer(value),)


def _integer_or_integers(value: Any) -> int | tuple[int, ...]:
    return _integers(value) if isinstance(value, tuple | list) else _integer(value)


def _optional_integers(value: Any) -> int | tuple[int | None, ...]:
    if isinstance(value, tuple | list):
        return tuple(None if one is None else _integer(one) for one in value)
    return _integer(value)


def _real(value: Any) -> float:
    if isinstance(number := as_number(value), bool) or not isinstance(number, int | float):
        raise ValueError(f"expected a real number, not {type(value).__name__}")
    return float(number)


def _real_or_reals(value: Any) -> float | tuple[float, ...]:
    return tuple(map(_real, value)) if isinstance(value, tuple | list) else _real(value)


def as_number(value: Any) -> complex:
    if type(value) is float or type(value) is bool:
        return value
    if type(value) is int:
        return _within_int64(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int):
        return value if type(value) is bool else _within_int64(int(value))
    if isinstance(value, float | complex):
        return complex(value) if isinstance(value, complex) else float(value)
    raise ValueError(f"expected a number, not {kind_of(value)}")


def _tensors(value: Any) -> tuple[Operand, ...]:
    if not isinstance(value, tuple | list):
        raise ValueError(f"expected a list or a tuple of Tensors, not {kind_of(value)}")
    for item in value:
        if not isinstance(item, Operand):
            raise ValueError(f"expected only Tensors, not {kind_of(item)}")
    return tuple(value)


def _tensor_or(other: Callable[[Any], Any]) -> PlainValidator:
    return PlainValidator(lambda value: value if isinstance(value, Operand) else other(value))


def as_dtype(value: Any) -> dtypes.DType:
    """The dtype for a name, or for anything else that `numpy.dtype` takes."""
    if isinstance(value, str) and value in dtypes.STORABLE:
        return dtypes.named(value)
    try:
        dtype = np.dtype(value) if value is not None else None
    except (TypeError, SyntaxError):  # NumPy parses a name with a comma as Python.
        dtype = None
    if dtype is None:
        raise InvalidRequestError(
            f"expected a NumPy dtype or its name, not {value!r}{_instead(value)}"
        )
    return dtypes.named(dtypes.name_of(dtype))


def _instead(dtype: object) -> str:
    """What to write for the other things that PyTorch's `to` takes."""
    name = str(dtype).removeprefix("torch.")
    if name in dtypes.STORABLE:
        return f'; use "{name}"'
    if name.partition(":")[0] in ("cpu", "cuda"):
        return "; a tensor stays on its service's device, and `await x.numpy()` copies it out"
    return ""


def _tensor_or_number(source: Any, handler: Any) -> CoreSchema:
    return core_schema.union_schema(
        [
            core_schema.is_instance_schema(Operand),
            core_schema.no_info_plain_validator_function(as_number),
        ],
        mode="left_to_right",
        custom_error_type="operand_type",
        custom_error_message=(
            "Input should be a Tensor or a number that fits in 64 bits; "
            "`await gpu.upload(array)` makes a Tensor"
        ),
    )


Int: TypeAlias = Annotated[int, PlainValidator(_integer)]
Scalar: TypeAlias = Annotated[complex, PlainValidator(as_number), PerCall]
Tensors: TypeAlias = Annotated[Sequence[Operand], PlainValidator(_tensors)]
TensorOrTensors: TypeAlias = Annotated[Operand | Sequence[Operand], _tensor_or(_tensors)]
TensorOrInts: TypeAlias = Annotated[Operand | Sequence[int], _tensor_or(_integers)]
Value: TypeAlias = Annotated[Operand | complex, GetPydanticSchema(_tensor_or_number), PerCall]
OptionalValue: TypeAlias = Annotated[
    Operand | complex | None,
    GetPydanticSchema(lambda *given: core_schema.nullable_schema(_tensor_or_number(*given))),
]
"""A message that has one must list it in its `per_call` whenever it is not None."""

# Callers may pass more than a field ends up holding, and one annotation must serve for both.
if TYPE_CHECKING:
    Ints: TypeAlias = Any
    DTypeField: TypeAlias = Any
else:
    Ints = Annotated[tuple[int, ...], PlainValidator(_integers)]
    DTypeField = Annotated[np.dtype, PlainValidator(as_dtype)]

IntOrInts: TypeAlias = Annotated[int | tuple[int, ...], PlainValidator(_integer_or_integers)]
OptionalInts: TypeAlias = Annotated[
    int | tuple[int | None, ...], PlainValidator(_optional_integers)
]
FloatOrFloats: TypeAlias = Annotated[float | tuple[float, ...], PlainValidator(_real_or_reals)]
