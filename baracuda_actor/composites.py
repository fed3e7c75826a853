"""Ops that are written in terms of others. Each is traced and fused, even when called alone."""

from functools import singledispatch
from typing import Any

from baracuda_actor import ops
from baracuda_protocol import Normalize, dtypes
from baracuda_protocol.request import Composite


@singledispatch
def compose(request: Composite) -> Any:
    """The result of a request whose tensors, and per-call numbers, are traced."""
    raise NotImplementedError


@compose.register
def _normalize(request: Normalize) -> Any:
    x, p = request.input, request.p
    powers = abs(ops.cast(x, dtypes.widened(x.dtype))) ** p
    norms = ops.sum(powers, request.dim, keepdim=True) ** (1 / p)
    return ops.cast(ops.div(x, ops.maximum(norms, request.eps)), x.dtype)
