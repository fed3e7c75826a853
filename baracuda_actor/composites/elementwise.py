"""Composites of the elementwise family."""

from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_protocol import Glu, Prelu, dtypes


@compose.register
def _glu(request: Glu) -> Any:
    x, dim = request.input, request.dim
    half = x.shape[dim] // 2
    value, gate = (ops.narrow(x, dim, start, half) for start in (0, half))
    # Widened, so that a half is rounded only once.
    wide = dtypes.widened(x.dtype)
    return ops.cast(ops.cast(value, wide) * ops.sigmoid(ops.cast(gate, wide)), x.dtype)


@compose.register
def _prelu(request: Prelu) -> Any:
    x, weight = request.input, request.weight
    shape = [weight.layout.size if dim == 1 else 1 for dim in range(x.ndim)]
    return ops.where(ops.gt(x, 0), x, ops.mul(x, ops.reshape(weight, shape)))
