"""What must be settled before a write in place is taken."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from baracuda_actor.sharing import is_read_only
from baracuda_protocol import Request
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.operand import Operand

_MOST_TRIES: Any = 10_000


def check_writable(target: Operand) -> None:
    if is_read_only(target):
        raise InvalidRequestError("the destination is a read-only array of another library")


def overwritten_sources(request: Request) -> dict[str, Operand]:
    """The inputs of a write in place that it might change before it has read them."""
    tensors = [(name, one) for name, one in vars(request).items() if isinstance(one, Operand)]
    targets = [target for _, target in tensors[: request.destinations]]
    for target in targets:
        check_writable(target)
    if len(targets) > 1 and _share_elements(*targets):
        raise InvalidRequestError(f"{request.op_name()}: its two destinations overlap")
    return {
        name: source
        for name, source in tensors[len(targets) :]
        for target in targets
        if source.handle.shares_storage(target.handle)
        and (source.layout, source.handle.offset) != (target.layout, target.handle.offset)
    }


def _share_elements(first: Operand, second: Operand) -> bool:
    """NumPy can tell, from arrays of the same layouts over memory that it never reads."""

    def outline(tensor: Operand) -> Any:
        layout, size = tensor.layout, tensor.dtype.itemsize
        interface = {
            "shape": layout.shape,
            "strides": tuple(size * stride for stride in layout.strides),
            "typestr": f"V{size}",
            "data": (2**62 + tensor.handle.offset + layout.byte_offset, True),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    try:
        is_near = first.handle.shares_storage(second.handle)
        return is_near and np.shares_memory(outline(first), outline(second), _MOST_TRIES)
    except np.exceptions.TooHardError:
        return True


def with_fields(request: Request, fields: dict[str, Any]) -> Request:
    return type(request)(**(request.as_given() | fields))
