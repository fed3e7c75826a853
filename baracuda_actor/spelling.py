"""Spells a message as a function."""

from collections.abc import Callable
from typing import Any, ParamSpec, overload

from baracuda_actor.tensor import Tensor
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.request import MultiResult, Request

_P = ParamSpec("_P")


@overload
def op(message: Callable[_P, MultiResult]) -> Callable[_P, Any]: ...
@overload
def op(message: Callable[_P, Request]) -> Callable[_P, Tensor]: ...
def op(message: Any) -> Any:
    """The function that builds a message and submits it where its tensors live.

    It keeps the message as its attribute `message`, for sending to one actor.
    """

    def function(*args: Any, **kwargs: Any) -> Any:
        request = message(*args, **kwargs)
        for value in request.__dict__.values():
            if isinstance(value, Tensor):
                return value.owner.submit(request)
        raise InvalidRequestError(f"{message.op_name()}: at least one operand must be a tensor")

    function.__name__ = function.__qualname__ = message.op_name()
    function.__module__ = "baracuda_actor.ops"
    function.__doc__ = message.__doc__
    vars(function).update(__signature__=message.__signature__, message=message)
    return function
