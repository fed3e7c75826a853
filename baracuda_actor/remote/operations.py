"""Any op as it crosses a socket: a built-in one, a user's kernel, or a user's own message.

A kernel goes as its source, with what its Python rules gave. A message goes by its class's name,
which the worker looks for among the classes that it already has.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, cast

from baracuda_actor import user_ops
from baracuda_protocol import Request, dtypes
from baracuda_protocol.custom import Expression, SourceOp, TensorMap
from baracuda_protocol.encoding import (
    Json,
    ReadOperand,
    WriteOperand,
    build,
    decode_request,
    decode_value,
    encode_request,
    encode_value,
    is_built_in,
)
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import naming
from baracuda_protocol.wire.messages import Model
from kernels_cuda.geometry import three_dimensional

_SOURCE = "$source"


class _Expression(Model):
    text: str
    operands: tuple[str, ...]
    dtype: str | None

    def define(self) -> Any:
        return user_ops.elementwise(self.text, *self.operands, dtype=self.dtype)


class _Kernel(Model):
    text: str
    name: str
    inputs: tuple[tuple[str, str | TensorMap], ...]
    results: tuple[tuple[tuple[int, ...], str], ...]
    grid: tuple[int, int, int] | None
    block: tuple[int, int, int]
    shared: int

    def define(self) -> Any:
        return user_ops.kernel(
            self.text,
            self.name,
            inputs=dict(self.inputs),
            out=lambda *_: list(self.results),
            grid=None if self.grid is None else lambda *_: self.grid or 0,
            block=self.block,
            shared=self.shared,
        )


def encode_op(request: Request, write: WriteOperand) -> dict[str, Json]:
    if is_built_in(request):
        return encode_request(request, write)
    fields = {name: encode_value(value, write) for name, value in request.as_given().items()}
    if not isinstance(request, Expression | SourceOp):
        return {"op": _name_of(type(request)), "fields": fields}
    with naming(request):
        source = _source_of(request).model_dump_json()
    op = "expression" if isinstance(request, Expression) else "kernel"
    return {"op": op, "fields": {_SOURCE: source, **fields}}


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _source_of(request: Expression | SourceOp) -> _Expression | _Kernel:
    if isinstance(request, Expression):
        dtype = None if request.output is None else dtypes.name_of(request.output)
        return _Expression(text=request.text, operands=tuple(vars(request)), dtype=dtype)
    rule = type(request).grid_rule
    specs = {
        name: f"{request.declared[name]}{'*' * isinstance(value, Operand)}"
        for name, value in vars(request).items()
    }
    return _Kernel(
        text=request.text,
        name=request.op_name(),
        inputs=tuple((name, request.tensor_maps.get(name, spec)) for name, spec in specs.items()),
        results=tuple((one.shape, dtypes.name_of(one.dtype)) for one in request.infer()),
        grid=three_dimensional(rule(*request.tensors()), "grid") if rule else None,
        block=three_dimensional(request.threads, "block"),
        shared=request.shared_bytes,
    )


def decode_op(
    allows_kernels: bool, op: str, fields: Mapping[str, Json], read: ReadOperand
) -> Request:
    if op not in ("expression", "kernel") and ":" not in op:
        return decode_request(op, fields, read)
    values = {name: decode_value(one, read) for name, one in fields.items() if name != _SOURCE}
    if ":" in op:
        return build(_message_called(op), values)
    model = _Expression if op == "expression" else _Kernel
    source = model.model_validate_json(str(fields.get(_SOURCE)))
    if (known := _known_kernel(source, values)) is not None:
        return known
    if not allows_kernels:
        raise InvalidRequestError(
            "this daemon runs no kernels of its clients; start it with --allow-kernels, or define "
            "the same kernel in its --setup module"
        )
    return build(_defined(source), values)


@lru_cache(maxsize=1024)
def _defined(source: _Expression | _Kernel) -> type[Request]:
    kind: type[Request] = source.define().message
    kind.is_from_client = True  # type: ignore[attr-defined]
    return kind


def _known_kernel(source: _Expression | _Kernel, values: dict[str, Any]) -> Request | None:
    """One that the worker's own code has defined, and may have given a CPU function."""
    base: Any = Expression if isinstance(source, _Expression) else SourceOp
    for kind in base.__subclasses__():
        if kind.text == source.text and not hasattr(kind, "is_from_client"):
            with contextlib.suppress(InvalidRequestError):
                request: Any = build(kind, values)
                if _source_of(request) == source:
                    return cast(Request, request)
    return None


def _message_called(name: str) -> type[Request]:
    for kind in _descendants(Request):
        is_checked = dataclasses.is_dataclass(kind) or kind.__init__ is object.__init__
        if _name_of(kind) == name and is_checked and not _is_ours(kind):
            return kind
    raise InvalidRequestError(
        f"the worker has no message {name!r:.200}; define it in a module that its `setup` imports"
    )


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("baracuda_actor", "baracuda_protocol")


def _descendants(base: type[Request]) -> Iterator[type[Request]]:
    for kind in base.__subclasses__():
        yield kind
        yield from _descendants(kind)
