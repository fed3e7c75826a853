"""Composites of the norm family."""

from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_protocol import Normalize, dtypes


@compose.register
def _normalize(request: Normalize) -> Any:
    x, p = request.input, request.p
    powers = abs(ops.cast(x, dtypes.widened(x.dtype))) ** p
    norms = ops.sum(powers, request.dim, keepdim=True) ** (1 / p)
    return ops.cast(ops.div(x, ops.maximum(norms, request.eps)), x.dtype)
