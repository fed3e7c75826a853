"""What must be settled before a write in place is taken."""

from typing import Any

from baracuda_actor.sharing import is_read_only
from baracuda_protocol import Request
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.operand import Operand


def check_writable(target: Operand) -> None:
    if is_read_only(target):
        raise InvalidRequestError("the destination is a read-only array of another library")


def overwritten_sources(request: Request) -> dict[str, Operand]:
    """The inputs of a write in place that it might change before it has read them."""
    target = request.tensors()[0]
    check_writable(target)
    return {
        name: source
        for name, source in vars(request).items()
        if isinstance(source, Operand)
        and source.handle.shares_storage(target.handle)
        and (source.layout, source.handle.offset) != (target.layout, target.handle.offset)
    }


def with_fields(request: Request, fields: dict[str, Any]) -> Request:
    return type(request)(**(vars(request) | fields))
