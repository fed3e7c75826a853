"""The one message that asks for the gradients of any other."""

from collections import namedtuple
from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import lru_cache
from typing import Annotated, Any

from pydantic import PlainValidator

from baracuda_protocol import dtypes
from baracuda_protocol.elementwise import is_tensor
from baracuda_protocol.encoding import build, built_in_messages, is_built_in
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.random import Random
from baracuda_protocol.request import Composite, MultiResult, Request, message, naming
from baracuda_protocol.selective import check_grad

_FORWARD = "of_"
"""The prefix of the attributes that hold the forward request's fields."""


def gradient_dtype(dtype: dtypes.DType) -> dtypes.DType:
    """Quantised values could not hold their own gradients."""
    return dtype if dtypes.name_of(dtype) in dtypes.FLOATS else dtypes.named("float32")


def _is_for_the_caller(request: Request) -> bool:
    """Many gradients of the shape family are views, and only a caller knows a `draw`."""
    return request.family == "shape" or isinstance(request, Random) or not is_built_in(request)


def _request(value: Any) -> Request:
    """Over a socket it comes as its op's name, and its fields in pairs."""
    match value:
        case Request():
            return value
        case (str(op), tuple(fields)) if op in built_in_messages():
            request = build(built_in_messages()[op], dict(fields))
            if _is_for_the_caller(request):  # A worker takes every result for a new storage.
                raise ValueError(f"the backward of `{op}` is for the client to work out")
            return request
    raise ValueError(f"expected a message, not {type(value).__name__}")


def _grads(value: Any) -> tuple[Operand | None, ...]:
    grads = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not all(one is None or isinstance(one, Operand) for one in grads):
        raise ValueError("expected a Tensor, or a Tensor or None for each result")
    return grads


def _names(value: Any) -> tuple[str, ...] | None:
    names = (value,) if isinstance(value, str) else value
    if isinstance(names, tuple | list) and all(isinstance(name, str) for name in names):
        return tuple(dict.fromkeys(names))
    if names is not None:
        raise ValueError("expected the name of a field, or several")
    return None


@lru_cache(maxsize=1024)
def _named_tuple(names: tuple[str, ...]) -> Any:
    return namedtuple("Gradients", names, rename=True)


@message
class Backward(Composite, MultiResult):
    """The gradients of a request's tensors, from `grad`, which is that of its result.

    For several results `grad` is a tuple, in which None stands for zeros. It gives a named tuple
    of the fields in `wrt`, which by default are all that hold tensors of floats.
    """

    request: Annotated[Any, PlainValidator(_request)]
    grad: Annotated[Any, PlainValidator(_grads)]
    _: KW_ONLY
    wrt: Annotated[Any, PlainValidator(_names)] = None

    def __post_init__(self) -> None:
        """Each tensor and number gets an attribute of its own, as in any other message."""
        own = vars(self)
        request, grads = own.pop("request"), own.pop("grad")
        if self.wrt is None:
            own["wrt"] = tuple(name for name, x in vars(request).items() if holds_floats(x))
        own |= {"kind": type(request), "family": request.family}
        own["per_call"] = frozenset(_FORWARD + name for name in request.per_call)
        own |= {f"grad{place}": one for place, one in enumerate(grads)}
        own |= {_FORWARD + name: value for name, value in vars(request).items()}

    def forward(self) -> Request:
        request: Request = object.__new__(vars(self)["kind"])
        for name, value in vars(self).items():
            if name.startswith(_FORWARD):
                vars(request)[name.removeprefix(_FORWARD)] = value
        return request

    def grads(self) -> list[Any]:
        return [value for name, value in vars(self).items() if name.startswith("grad")]

    def as_given(self) -> dict[str, Any]:
        forward = self.forward()
        request = forward.op_name(), tuple(forward.as_given().items())
        return {"request": request, "grad": tuple(self.grads()), "wrt": self.wrt}

    def is_stepwise(self) -> bool:
        return _is_for_the_caller(self.forward())

    def infer(self) -> Sequence[Layout]:
        forward = self.forward()
        with naming(forward):
            if forward.in_place:
                raise InvalidRequestError("a write in place has no backward")
            results = forward.views() or forward.infer()
            if any(dtypes.is_complex(one.dtype) for one in [*results, *self._wanted(forward)]):
                raise InvalidRequestError("it has no backward for complex numbers")
            self._check_grads(results)
        return [Layout.dense(x.shape, gradient_dtype(x.dtype)) for x in self._wanted(forward)]

    def _wanted(self, forward: Request) -> list[Layout]:
        tensors = {name: x.layout for name, x in vars(forward).items() if is_tensor(x)}
        if not self.wrt:
            raise InvalidRequestError("there is no tensor of floats to give a gradient for")
        if unknown := [name for name in self.wrt if name not in tensors]:
            raise InvalidRequestError(f"wrt names {unknown}, but its tensors are {[*tensors]}")
        return [tensors[name] for name in self.wrt]

    def _check_grads(self, results: Sequence[Layout]) -> None:
        grads = self.grads()
        if len(grads) != len(results) or all(one is None for one in grads):
            raise InvalidRequestError(
                f"grad must have a tensor or None for each of its {len(results)} results, and "
                "at least one tensor"
            )
        for grad, result in zip(grads, results, strict=True):
            if grad is not None:
                check_grad(grad, result._replace(dtype=gradient_dtype(result.dtype)))

    def check_scalars(self) -> None:
        self.forward().check_scalars()

    def pack(self, results: Sequence[Any]) -> Any:
        return _named_tuple(self.wrt)._make(results)


def holds_floats(value: Any) -> bool:
    return is_tensor(value) and dtypes.name_of(value.dtype) in dtypes.FLOATS
