"""Ops of users' own, from CUDA C++: a whole kernel, or one expression."""

import keyword
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from baracuda_actor.spelling import op
from baracuda_protocol import Request, dtypes
from baracuda_protocol.custom import Expression, SourceOp, TensorMap
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import Scalar, Value, as_dtype
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import message

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SCALAR_DTYPES = dtypes.REALS | dtypes.COMPLEX | dtypes.INTEGERS | dtypes.BOOL


def twin(message: type[Request]) -> Callable[[_Function], _Function]:
    """Makes a function the CPU backend's way to run a message.

    It gets the fields by name, with NumPy arrays for tensors, and returns an array or a tuple.
    """

    def register(function: _Function) -> _Function:
        message.on_host = staticmethod(function)
        return function

    return register


def elementwise(
    expression: str, *operands: str, dtype: Any = None, cpu: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """An op from one CUDA C++ expression of the named operands, each a tensor or a number.

    They are broadcast and promoted to one type, `T`, in which halves are float32. The result has
    their common dtype, or `dtype`. `cpu` is the same function of NumPy arrays, for that backend.
    """
    text = _source(expression)
    _check_names(operands, ())
    if len(set(operands)) < len(operands):
        raise InvalidRequestError(f"the operands {operands} must have different names")
    attributes = {"text": text, "output": None if dtype is None else as_dtype(dtype)}
    return _define("Expression", Expression, dict.fromkeys(operands, Value), attributes, cpu)


def kernel(
    source: str,
    name: str,
    *,
    inputs: Mapping[str, str | TensorMap],
    out: Callable[..., Any],
    grid: Callable[..., int | Sequence[int]] | None = None,
    block: int | Sequence[int] = 256,
    shared: int = 0,
    cpu: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """An op from the `__global__` function `name` in `source`.

    Its parameters are `inputs`, in order, and then a pointer for each result. An input is declared
    as "float32*" for a tensor, which arrives row-major, as "float32" for a number, or as a
    `TensorMap`. `out` and `grid` are functions of the tensors. `out` gives a tensor to imitate,
    `(shape, dtype)`, or a list of those. By default the grid has a thread for each element of the
    first result. `cpu` is the same op on NumPy arrays, for that backend.
    """
    _check_names([name], ())
    if not callable(out) or not (grid is None or callable(grid)):
        raise InvalidRequestError("`out` and `grid` must be functions of the tensors")
    maps = {field: spec for field, spec in inputs.items() if isinstance(spec, TensorMap)}
    specs = {field: str(spec).replace(" ", "") for field, spec in inputs.items()}
    specs |= {field: f"{spec.dtype}*" for field, spec in maps.items()}
    # Only full names are taken, since "float" and "int" are wider in NumPy than in C.
    declared = {field: dtypes.named(spec.removesuffix("*")) for field, spec in specs.items()}
    fields = {field: Operand if spec.endswith("*") else Scalar for field, spec in specs.items()}
    for field, dtype in declared.items():
        dtypes.require(dtype, dtypes.ALL if fields[field] is Operand else _SCALAR_DTYPES, field)
    if Operand not in fields.values():
        raise InvalidRequestError("one input must be a tensor, declared like 'float32*'")
    rules = {"out_rule": staticmethod(out), "grid_rule": grid and staticmethod(grid)}
    launch = {"text": _source(source), "threads": block, "shared_bytes": shared}
    attributes = {"declared": declared, "tensor_maps": maps, **rules, **launch}
    return _define(name, SourceOp, fields, attributes, cpu)


def _define(
    name: str,
    base: type[Request],
    fields: Mapping[str, Any],
    attributes: Mapping[str, Any],
    cpu: Callable[..., Any] | None,
) -> Callable[..., Any]:
    _check_names(fields, [*dir(base), *attributes])
    namespace = {"__annotations__": dict(fields), "__module__": __name__, **attributes}
    cls: Any = message(type(name, (base,), namespace))
    if cpu is not None:
        twin(cls)(lambda **arrays: cpu(*arrays.values()))
    return op(cls)


def _check_names(names: Iterable[str], taken: Sequence[str]) -> None:
    for name in names:
        plain = isinstance(name, str) and name.isascii() and name.isidentifier()
        if not plain or keyword.iskeyword(name) or name.startswith("_") or name in (*taken, "T"):
            raise InvalidRequestError(f"{name!r} cannot be a name here; choose another identifier")
    if not names:
        raise InvalidRequestError("an op needs at least one operand")


def _source(text: object) -> str:
    if not isinstance(text, str) or "\0" in text:
        raise InvalidRequestError("source must be a str of CUDA C++, with no NUL in it")
    return text.removeprefix("\ufeff")
