"""Words for arguments that a message refuses. None of this runs for a good request."""

import inspect
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

_MAX_REWORDED = 100
"""Data from another process can have so many mistakes that listing them would take seconds."""
_OTHER_NAMES = {
    "axis": ("dim", "dims"),
    "axes": ("dims", "dim"),
    "keepdims": ("keepdim",),
    "ddof": ("correction",),
    "unbiased": ("correction",),
    "value": ("src",),
}
_NO_SUCH_PARAMETER = {
    "out": "to fill a tensor, assign the result to `out[...]`",
    "device": "a tensor stays on its service's device",
}
_OF_THE_CALL = {"missing", "unexpected_positional_argument", "unexpected_keyword_argument"}


def kind_of(value: object) -> str:
    """The name of its class, which says whose it is if that could be taken for ours."""
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    is_namesake = kind.__name__ == "Tensor" and not package.startswith("baracuda")
    return f"{package}.Tensor" if is_namesake else kind.__name__


def reworded(error: ValidationError, op: str, signature: inspect.Signature) -> ValidationError:
    """pydantic names the class that declares the fields, and counts arguments. This names both."""
    if error.error_count() > _MAX_REWORDED:
        return error
    problems = [_reworded(problem, op, signature) for problem in error.errors()]
    return ValidationError.from_exception_data(op, problems)


def _reworded(problem: ErrorDetails, op: str, signature: inspect.Signature) -> InitErrorDetails:
    place, kind, text = problem["loc"], problem["type"], problem["msg"]
    names = [x.name for x in signature.parameters.values() if x.kind != x.KEYWORD_ONLY]
    if place and isinstance(place[0], int) and place[0] < len(names):
        place = (names[place[0]], *place[1:])
    if kind in _OF_THE_CALL:
        text += f"; {_instead_of(place[0], signature) or f'the call is {op}{signature}'}"
    elif remark := _remark_on(problem["input"]):
        text += f". {remark}"
    custom = PydanticCustomError(kind, text, problem.get("ctx"))
    return {"type": custom, "loc": place, "input": problem["input"]}


def _instead_of(keyword: int | str, signature: inspect.Signature) -> str | None:
    if not isinstance(keyword, str) or keyword in signature.parameters:
        return None
    ours = (name for name in _OTHER_NAMES.get(keyword, ()) if name in signature.parameters)
    return next((f"use `{name}`" for name in ours), _NO_SUCH_PARAMETER.get(keyword))


def _remark_on(value: Any) -> str | None:
    kind = type(value)
    if hasattr(kind, "__dlpack__"):
        is_namesake = kind_of(value) != kind.__name__
        return f"This is a {kind_of(value)}, which `gpu.from_dlpack` takes" if is_namesake else None
    if inspect.isawaitable(value):
        return "This has not been awaited"
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return f"This has several parts: {', '.join(kind._fields)}"
    return None
