"""Composites of the solver family."""

from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_protocol import SvdTruncated


@compose.register
def _svd_truncated(request: SvdTruncated) -> Any:
    a, dtype = ops.cast(request.input, "float64"), request.input.dtype
    squares, vectors = ops.eigh(ops.transpose(a, -2, -1) @ a)
    leading = slice(None, -request.rank - 1, -1)
    values, v = ops.sqrt(ops.maximum(squares[..., leading], 0)), vectors[..., leading]
    u = (a @ v) / ops.where(values > 0, values, float("inf"))[..., None, :]
    return request.pack([ops.cast(x, dtype) for x in (u, values, ops.transpose(v, -2, -1))])
