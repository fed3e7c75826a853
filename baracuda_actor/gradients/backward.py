"""The body of `Backward`, which applies an op's rule or differentiates the op's own body."""

from collections.abc import Callable, Sequence
from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_actor.deferred import tensors_of
from baracuda_actor.gradients.elementwise import pointwise
from baracuda_actor.gradients.rules import (
    RULES,
    SELECTIVE,
    STAND_INS,
    Gradients,
    check_differentiable,
    zeros,
)
from baracuda_actor.gradients.tape import Tape
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Backward, Request
from baracuda_protocol.backward import gradient_dtype
from baracuda_protocol.elementwise import Pointwise
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.request import naming


@compose.register
def _backward(request: Backward) -> Any:
    forward, grads = request.forward(), request.grads()
    check_differentiable(forward)
    with naming(forward):
        found = _gradients(forward, grads, request.wrt)
        if missing := [name for name in request.wrt if name not in found]:
            raise InvalidRequestError(f"there is no gradient for its {missing[0]}")
    return request.pack([_fitted(found[name], vars(forward)[name]) for name in request.wrt])


def _gradients(request: Request, grads: Sequence[Any], wrt: Sequence[str]) -> Gradients:
    if (rule := SELECTIVE.get(type(request))) is not None:
        return dict(rule(request, *grads, wrt=tuple(wrt)))
    if (rule := RULES.get(type(request))) is not None:
        found: Gradients = rule(request, *grads)
        return found
    if isinstance(request, Pointwise):
        return pointwise(request, grads[0])
    return _through(STAND_INS.get(type(request), compose), request, grads, wrt)


def _through(
    body: Callable[[Any], Any], request: Request, grads: Sequence[Any], wrt: Sequence[str]
) -> Gradients:
    twin = request.over(request.tensors())
    with Tape(request.tensors()[0].owner) as tape:
        watched = [tape.watch(vars(request)[name]) for name in wrt]
        vars(twin).update(zip(wrt, watched, strict=True))
        results = tensors_of(body(twin))
    grads = [
        None if grad is None else ops.cast(grad, gradient_dtype(result.dtype))
        for grad, result in zip(grads, results, strict=True)
    ]
    return dict(zip(wrt, tape.pull_back(results, grads, watched), strict=True))


def _fitted(grad: Tensor | None, operand: Tensor) -> Tensor:
    """Undoes the broadcasting and the promotion of an operand."""
    dtype = gradient_dtype(operand.dtype)
    if grad is None:
        return zeros(operand.shape, operand, dtype)
    if (grad.shape, grad.dtype) == (operand.shape, dtype):
        return grad
    if grad.layout.size != operand.layout.size:
        grad = ops.reduce_to(grad, operand.shape)
    return ops.cast(ops.reshape(grad, operand.shape), dtype)
