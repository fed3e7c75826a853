"""Ops that are written in terms of others. Each is traced and fused, even when called alone."""

from functools import singledispatch
from typing import Any

from baracuda_actor import ops
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Normalize, Ones, Rot, SvdTruncated, Swap, Trsm, dtypes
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


def _assigned(request: Swap | Rot, x: Tensor, y: Tensor) -> Any:
    return ops.copy(x, request.x), ops.copy(y, request.y)


@compose.register
def _swap(request: Swap) -> Any:
    return _assigned(request, ops.clone(request.y), ops.clone(request.x))


@compose.register
def _rot(request: Rot) -> Any:
    x, y, c, s = request.x, request.y, request.c, request.s
    back = -_conjugate(s, dtypes.widened(x.dtype))
    return _assigned(request, ops.geam(x, y, c, s), ops.geam(y, x, c, back))


def _conjugate(factor: Any, dtype: dtypes.DType) -> Any:
    if not isinstance(factor, Tensor):
        return factor.conjugate()
    if not dtypes.is_complex(factor.dtype):
        return ops.cast(factor, dtype)
    one = factor.owner.submit(Ones(1, dtype=dtype))
    return ops.ger(one, ops.unsqueeze(ops.cast(factor, dtype), 0), conjugate=True)[0, 0]


@compose.register
def _trsm(request: Trsm) -> Any:
    options = {name: getattr(request, name) for name in ("upper", "left", "unitriangular")}
    return ops.solve_triangular(request.a, ops.mul(request.b, request.alpha), **options)


@compose.register
def _svd_truncated(request: SvdTruncated) -> Any:
    a, dtype = ops.cast(request.input, "float64"), request.input.dtype
    squares, vectors = ops.eigh(ops.transpose(a, -2, -1) @ a)
    leading = slice(None, -request.rank - 1, -1)
    values, v = ops.sqrt(ops.maximum(squares[..., leading], 0)), vectors[..., leading]
    u = (a @ v) / ops.where(values > 0, values, float("inf"))[..., None, :]
    return request.pack([ops.cast(x, dtype) for x in (u, values, ops.transpose(v, -2, -1))])
