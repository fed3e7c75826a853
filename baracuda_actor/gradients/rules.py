"""The registers of ops' derivatives, and what their rules have in common."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from baracuda_actor import ops
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Arange, Full, Request, Zeros, dtypes
from baracuda_protocol.elementwise import Pointwise
from baracuda_protocol.encoding import is_built_in
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.operand import Operand
from baracuda_protocol.random import Random
from baracuda_protocol.request import Composite

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Register: TypeAlias = dict[type[Request], Callable[..., Any]]

Gradients: TypeAlias = dict[str, Any]
"""By field. Each may still be broadcast, and in any dtype. None stands for zeros."""

RULES: _Register = {}
STAND_INS: _Register = {}
SELECTIVE: _Register = {}
POINTWISE: dict[str, Callable[..., Any]] = {}
"""By the functor's name. Each takes the result's gradient and the operands, all as widened
tensors, and gives a gradient for each of the first operands."""


def _adding(register: _Register, kinds: Sequence[type]) -> Callable[[_Function], _Function]:
    def add(function: _Function) -> _Function:
        register.update(dict.fromkeys(kinds, function))
        return function

    return add


def rule(*kinds: type[Request]) -> Callable[[_Function], _Function]:
    """Registers a function from a request, and its results' gradients, to `Gradients`.

    It may give them all, since those that no one asked for are pruned.
    """
    return _adding(RULES, kinds)


def selective_rule(*kinds: type[Request]) -> Callable[[_Function], _Function]:
    """Registers a rule that also takes `wrt`, for a message that makes several gradients at once.

    Those cannot be pruned one by one.
    """
    return _adding(SELECTIVE, kinds)


def stand_in(*kinds: type[Request]) -> Callable[[_Function], _Function]:
    """Registers a body in terms of other ops, which is differentiated in the op's place."""
    return _adding(STAND_INS, kinds)


def check_differentiable(request: Request) -> None:
    is_known = any(type(request) in register for register in (RULES, SELECTIVE, STAND_INS))
    is_listed = isinstance(request, Pointwise) and request.function() in POINTWISE
    has_body = isinstance(request, Composite) and request.op_name() != "backward"
    if not (is_built_in(request) and (is_known or is_listed or has_body)):
        raise InvalidRequestError(f"`{request.op_name()}` has no backward")


def check_seeded(request: Random) -> None:
    if request.seed is None:
        raise InvalidRequestError("its backward needs the seed that the forward request had")


def again(request: Request, **changes: Any) -> Any:
    """The result of the request with other fields. A pipeline merges an exact repeat."""
    twin = request.over(request.tensors())
    vars(twin).update(changes)
    return twin.tensors()[0].owner.submit(twin)


def wide(x: Any) -> Tensor:
    """As the floats that gradients are computed in."""
    return ops.cast(x, "float64" if dtypes.name_of(x.dtype) == "float64" else "float32")


def as_tensor(value: Any, dtype: dtypes.DType, beside: Operand) -> Tensor:
    if isinstance(value, Operand):
        return ops.cast(value, dtype)
    number: Tensor = beside.owner.submit(Full((), value, dtype=dtype))
    return number


def zeros(shape: Sequence[int], like: Operand, dtype: dtypes.DType | None = None) -> Tensor:
    tensor: Tensor = like.owner.submit(Zeros(shape, dtype=like.dtype if dtype is None else dtype))
    return tensor


def arange(count: int, beside: Operand) -> Tensor:
    tensor: Tensor = beside.owner.submit(Arange(0, count))
    return tensor


def summed_at(grad: Tensor, dim: int, index: Any, size: int) -> Tensor:
    """The gradient of `index_select` from a dimension of that size."""
    shape = [size if d == dim else own for d, own in enumerate(grad.shape)]
    return ops.index_add(zeros(shape, grad), dim, index, grad)
