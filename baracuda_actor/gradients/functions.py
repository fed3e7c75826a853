"""Differentiates a function of tensors."""

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

from baracuda_actor import ops
from baracuda_actor.gradients.rules import zeros
from baracuda_actor.gradients.tape import Tape
from baracuda_actor.pipelines.trees import flattened, unflatten
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Layout, Ones
from baracuda_protocol.backward import holds_floats
from baracuda_protocol.elementwise import is_tensor
from baracuda_protocol.errors import InvalidRequestError


def value_and_grad(fn: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Any]]:
    """Makes a function that gives the result of `fn`, and its gradient by the first argument.

    That argument is a tensor of floats, or tuples, lists and dicts of them, and the gradient is
    nested in the same way. `fn` gives one float. It works alone, and inside a pipeline.
    """
    if not callable(fn) or iscoroutinefunction(fn):
        raise InvalidRequestError("value_and_grad: expected a plain function of tensors")

    @wraps(fn)
    def differentiated(first: Any, /, *args: Any, **kwargs: Any) -> tuple[Tensor, Any]:
        structure, leaves = flattened(first)
        _check_variables(leaves)
        with Tape(leaves[0].owner) as tape:
            watched = list(map(tape.watch, leaves))
            value = fn(unflatten(structure, iter(watched)), *args, **kwargs)
        _check_value(value)
        one = value.owner.submit(Ones(value.shape, dtype=value.dtype))
        grads = tape.pull_back([value], [one], watched)
        return value, unflatten(structure, _separate(grads, leaves))

    return differentiated


def _describe(value: Any) -> str:
    is_one = is_tensor(value)
    return f"a tensor of {value.dtype} {value.shape}" if is_one else type(value).__name__


def _check_variables(leaves: Sequence[Any]) -> None:
    wrong = [_describe(leaf) for leaf in leaves if not holds_floats(leaf)]
    if wrong or not leaves:
        raise InvalidRequestError(
            "value_and_grad: the first argument must hold tensors of floats, not "
            + next(iter(wrong), "nothing")
        )


def _check_value(value: Any) -> None:
    if not holds_floats(value) or value.layout.size != 1:
        raise InvalidRequestError(
            f"value_and_grad: the function must give a tensor of one float, not {_describe(value)}"
        )


def _separate(grads: Sequence[Tensor | None], leaves: Sequence[Tensor]) -> Iterator[Tensor]:
    """Each row-major and in a storage of its own, so that the caller may write to it."""
    taken: set[int] = set()
    for grad, leaf in zip(grads, leaves, strict=True):
        if grad is None:
            yield zeros(leaf.shape, leaf)
        elif grad.handle.storage in taken or grad.layout != Layout.dense(grad.shape, grad.dtype):
            yield ops.clone(grad)
        else:
            taken.add(grad.handle.storage)
            yield grad
