"""What the losses' bodies share. Each computes halves in float32, and rounds once."""

import numpy as np

from baracuda_actor import ops
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Operand, dtypes
from baracuda_protocol.loss import Loss

TINY = float(np.float32(1e-12))
"""What PyTorch keeps a divisor from 0 with, in every dtype."""


def wide(request: Loss, x: Operand) -> Tensor:
    return ops.cast(x, dtypes.widened(request.result_dtype()))


def weighted(request: Loss, terms: Tensor, weight: Operand | None) -> Tensor:
    return terms if weight is None else terms * wide(request, weight)


def reduced(request: Loss, terms: Tensor, shares: Tensor | None = None) -> Tensor:
    """A mean divides by the sum of `shares`, if there are any."""
    if request.reduction == "mean":
        terms = ops.mean(terms) if shares is None else ops.sum(terms) / ops.sum(shares)
    elif request.reduction == "sum":
        terms = ops.sum(terms)
    return ops.cast(terms, request.result_dtype())
