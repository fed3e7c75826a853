"""Built-in messages as strict JSON, and back. `docs/saved-pipelines.md` specifies the form.

Files outlive releases, so an op's name, its fields' names and their defaults must never change.
"""

import dataclasses
import importlib
import math
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pydantic

import baracuda_protocol
from baracuda_protocol import dtypes
from baracuda_protocol.errors import BaracudaError, InvalidRequestError
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request

Json: TypeAlias = Any
WriteOperand: TypeAlias = Callable[[Operand], Json]
ReadOperand: TypeAlias = Callable[[Json], Operand]


@cache
def built_in_messages() -> Mapping[str, type[Request]]:
    """By op name. A class that others derive from is an op only if the package exports it."""
    found = list(_message_classes())
    bases = {base for kind in found for base in kind.__mro__[1:]}
    exported = baracuda_protocol.__all__
    return {one.op_name(): one for one in found if one not in bases or one.__name__ in exported}


def is_built_in(request: Request) -> bool:
    return built_in_messages().get(request.op_name()) is type(request)


def _message_classes() -> Iterator[type[Request]]:
    for module in pkgutil.iter_modules(baracuda_protocol.__path__, "baracuda_protocol."):
        for value in vars(importlib.import_module(module.name)).values():
            is_request = isinstance(value, type) and issubclass(value, Request)
            if is_request and value.__module__ == module.name and _can_be_sent(value):
                yield value


def _can_be_sent(kind: type) -> bool:
    """Those that only the runtime builds have no validated fields, or are made by fusing."""
    return dataclasses.is_dataclass(kind) and kind.__module__ != "baracuda_protocol.fused"


def encode_request(request: Request, write: WriteOperand) -> dict[str, Json]:
    """Its `op` and its `fields`, without those that are at their defaults."""
    name = request.op_name()
    if not is_built_in(request):
        raise InvalidRequestError(
            f"`{name}` is not a built-in op; users' own kernels, messages and Python functions "
            "are code, which is never stored"
        )
    fields = {key: encode_value(value, write) for key, value in request.as_given().items()}
    defaults = _defaults(name)
    # As text, 1 differs from True.
    given = {key: value for key, value in fields.items() if repr(value) != defaults.get(key)}
    return {"op": name, "fields": given}


@cache
def _defaults(name: str) -> dict[str, str]:
    fields = dataclasses.fields(built_in_messages()[name])  # type: ignore[arg-type]
    optional = (field for field in fields if field.default is not dataclasses.MISSING)
    return {field.name: repr(encode_value(field.default)) for field in optional}


def decode_request(op: str, fields: Mapping[str, Json], read: ReadOperand) -> Request:
    """The message, built through its ordinary validation."""
    kind = built_in_messages().get(op)
    if kind is None:
        raise InvalidRequestError(f"unknown op {op!r}, which may be from a newer release")
    return build(kind, {name: decode_value(value, read) for name, value in fields.items()})


def build(kind: type[Request], fields: Mapping[str, Any]) -> Request:
    try:
        return kind(**fields)
    except (pydantic.ValidationError, TypeError) as error:
        raise InvalidRequestError(f"{kind.op_name()}: {refusal_of(error)}") from None


def refusal_of(error: BaseException) -> Exception:
    """What to tell the sender of data that raised this. It keeps no frames, and so no tensors."""
    if isinstance(error, BaracudaError):
        return type(error)(*error.args)
    if isinstance(error, pydantic.ValidationError):
        return InvalidRequestError(first_problem(error))
    return InvalidRequestError(str(error)[:1000])


def first_problem(error: pydantic.ValidationError) -> str:
    """One line, without the input, which may be large."""
    if error.error_count() > 10_000:  # Even listing them would take seconds.
        return f"it has {error.error_count():,} mistakes"
    problem = error.errors(include_input=False)[0]
    place = ".".join(map(str, problem["loc"]))
    return f"{place}: {problem['msg']}" if place else problem["msg"]


def encode_value(value: object, write: WriteOperand | None = None) -> Json:
    """Floats are tagged text, since JSON has no infinity, and many readers take 1.0 for 1."""
    if value is None or type(value) in (bool, int, str):
        return value
    match value:
        case Operand() if write is not None:
            return {"tensor": write(value)}
        case tuple() if type(value) is tuple:
            return [encode_value(item, write) for item in value]
        case float():
            return {"float": _float_text(value)}
        case complex():
            return {"complex": [_float_text(value.real), _float_text(value.imag)]}
        case np.dtype():
            return {"dtype": dtypes.name_of(value)}
        case _ if value is ...:
            return {"ellipsis": None}
    raise InvalidRequestError(f"a value of type {type(value).__name__} cannot be stored")


def _float_text(value: float) -> str:
    is_negative_nan = math.isnan(value) and math.copysign(1, value) < 0
    return "-nan" if is_negative_nan else repr(float(value))


def decode_value(data: Json, read: ReadOperand | None = None) -> Any:
    match data:
        case None | bool() | int() | str():
            return data
        case list():
            return tuple([decode_value(item, read) for item in data])
        case dict() if len(data) == 1:
            return _decode_tagged(data, read)
    raise _malformed(data)


def _decode_tagged(data: dict[str, Json], read: ReadOperand | None) -> Any:
    match data:
        case {"tensor": operand} if read is not None:
            return read(operand)
        case {"float": str(text)}:
            return _float_of(text)
        case {"complex": [str(real), str(imaginary)]}:
            return complex(_float_of(real), _float_of(imaginary))
        case {"dtype": str(name)}:
            return dtypes.named(name)
        case {"ellipsis": None}:
            return ...
    raise _malformed(data)


def _float_of(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise _malformed(text) from None


def _malformed(data: Json) -> InvalidRequestError:
    return InvalidRequestError(f"{data!r:.80} is not a well-formed value")
