"""Composites of the blas family."""

from typing import Any

from baracuda_actor import ops
from baracuda_actor.composites.compose import compose
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Ones, Rot, Swap, Trsm, dtypes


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
