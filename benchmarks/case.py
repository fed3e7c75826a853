"""One row of the group `bandwidth`: an op, its PyTorch twin, and what it must reach."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from baracuda_actor import ops

WIDE = (32768, 8192)
BOTH = (torch.bfloat16, torch.float32)
Inputs = Callable[[torch.dtype], Sequence[torch.Tensor]]


class Case(NamedTuple):
    name: str
    """The dtype is added to it."""
    inputs: Inputs
    """Makes the tensors, on the GPU, which both functions then take."""
    ours: Callable[..., Any]
    peer: Callable[..., Any]
    dtypes: Sequence[torch.dtype] = (torch.bfloat16,)
    share: float | None = None
    """The least share of copy bandwidth."""
    speedup: float = 0.95
    """The least ratio to the better of eager PyTorch and `torch.compile`."""
    moved: Callable[..., int] | None = None
    """The bytes that must move, from the inputs. By default, those of all inputs and results."""
    invariant: Callable[..., torch.Tensor] = lambda *results: results[0]
    """Makes, of the results, the tensor on which both must agree to 1% of its norm."""
    compiles: bool = True
    """False where `torch.compile` would only call the eager kernel, or fails."""
    reference: Callable[..., Any] | None = None
    """Gives the results to agree with, where the peer's own are too rough, or share our memory."""


def normal(*shapes: tuple[int, ...]) -> Inputs:
    return lambda dtype: [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]


def twins(op: str, **options: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`ours` and `peer`, for an op that has one name and the same arguments in both."""
    peer = getattr(F, op, None) or getattr(torch, op, None) or getattr(torch.linalg, op)
    return partial(getattr(ops, op), **options), partial(peer, **options)
