"""The rows of an op and of its backward, against eager PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from baracuda_protocol import Backward
from benchmarks.case import Case, Inputs


def on_a_kept_graph(peer: Callable[..., Any], variables: int | None = None) -> Callable[..., Any]:
    """The gradients of the floats among the first inputs. Each `grad` keeps its own graph."""

    def backward(grad: Any, *inputs: torch.Tensor) -> Any:
        if not hasattr(grad, "graph"):
            first = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs[:variables]]
            grad.graph = peer(*first, *inputs[len(first) :]), [x for x in first if x.requires_grad]
        return torch.autograd.grad(*grad.graph, grad, retain_graph=True)

    return backward


def widened(peer: Callable[..., Any]) -> Callable[..., Any]:
    """Its own roundings would move elements across a kink, or add up over a long sequence."""

    def wider(x: torch.Tensor) -> torch.Tensor:
        return x.to({torch.bfloat16: torch.float32, torch.float32: torch.float64}.get(x.dtype))

    return lambda *inputs: peer(*map(wider, inputs))


def both_ways(
    what: str,
    op: Any,
    peer: Callable[..., Any],
    inputs: Inputs,
    *options: Any,
    dtypes: Sequence[torch.dtype] = (torch.bfloat16,),
    variables: int = 1,
    checked: Callable[..., Any] = widened,
) -> list[Case]:
    """`options` follow the tensors, and `checked` makes the reference of a peer."""

    def theirs(*tensors: torch.Tensor) -> Any:
        return peer(*tensors, *options)

    def with_grad(dtype: torch.dtype) -> list[torch.Tensor]:
        tensors = inputs(dtype)
        return [torch.randn_like(theirs(*tensors)), *tensors]

    def backward(grad: Any, *tensors: Any) -> Any:
        request = op.message(*tensors, *options)
        return grad.owner.submit(Backward(request, grad, wrt=[*vars(request)][:variables]))

    def case(name: str, inputs: Inputs, ours: Callable[..., Any], peer: Callable[..., Any]) -> Case:
        return Case(
            name,
            inputs,
            ours,
            peer,
            dtypes,
            speedup=0.9,
            invariant=lambda *results: torch.stack(results),
            compiles=False,
            reference=checked(peer),
        )

    name = f"`{op.__name__}`, {what}"
    return [
        case(name, inputs, lambda *tensors: op(*tensors, *options), theirs),
        case(f"the backward of {name}", with_grad, backward, on_a_kept_graph(theirs, variables)),
    ]
