"""Twins of the linear systems."""

from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs

from baracuda_actor.cpu.arrays import values
from baracuda_actor.cpu.solver import delivered, lu, screen
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import CholeskySolve, Inv, Lstsq, LuSolve, Ormqr, Solve, SolveTriangular


def _adjoint(matrices: Array) -> Array:
    return matrices.conj().mT


def _substitute(triangles: Array, sides: Array, *, upper: bool, unit: bool = False) -> Array:
    """BLAS divides by a zero on the diagonal, where SciPy's own solvers would raise."""
    batch = np.broadcast_shapes(triangles.shape[:-2], sides.shape[:-2])
    triangles, sides = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (triangles, sides))
    solutions, trsm = np.empty(sides.shape, sides.dtype), get_blas_funcs("trsm", dtype=sides.dtype)
    for index in np.ndindex(batch) if sides.size else ():
        solutions[index] = trsm(1, triangles[index], sides[index], lower=not upper, diag=unit)
    return solutions


def _sound(matrices: Array, info: Array) -> Array:
    """With the identity in place of each bad one."""
    identity = np.eye(*matrices.shape[-2:], dtype=matrices.dtype)
    return np.where(info[..., None, None] == 0, matrices, identity)


def _solved(a: Array, b: Array) -> tuple[Array, Array]:
    """The solutions, which are NaN for a bad matrix, and the info."""
    *_, info = lu(a)
    return np.where(info[..., None, None] == 0, np.linalg.solve(_sound(a, info), b), np.nan), info


@twin.register
def _solve(request: Solve) -> Any:
    a, b = values(request.A), values(request.B)
    b = b[..., None] if request.has_vectors else b
    x, info = _solved(a, b) if request.left else _solved(a.mT, b.mT)
    x = x[..., 0] if request.has_vectors else x if request.left else x.mT
    return delivered(request, info, x)


@twin.register
def _inv(request: Inv) -> Any:
    x, info = _solved(a := values(request.A), np.eye(a.shape[-1], dtype=a.dtype))
    return delivered(request, info, x)


@twin.register
def _lu_solve(request: LuSolve) -> Any:
    factors, pivots, b = values(request.LU), values(request.pivots) - 1, values(request.B)
    delivered(request, ((pivots < 0) | (pivots >= factors.shape[-1])).any(-1))
    order = (np.zeros_like(pivots) + np.arange(pivots.shape[-1]))[..., None]
    for (*index, row), pivot in np.ndenumerate(pivots):
        order[(*index, [row, pivot])] = order[(*index, [pivot, row])]
    b = b if request.left else _adjoint(b)
    if request.adjoint == request.left:
        x = _substitute(_adjoint(factors), b, upper=False)
        x = _substitute(_adjoint(factors), x, upper=True, unit=True)
        x = _rows(x, order.argsort(-2))
    else:
        x = _substitute(factors, _rows(b, order), upper=False, unit=True)
        x = _substitute(factors, x, upper=True)
    return x if request.left else _adjoint(x)


def _rows(matrices: Array, order: Array) -> Array:
    rank = max(matrices.ndim, order.ndim)
    matrices, order = (x.reshape((1,) * (rank - x.ndim) + x.shape) for x in (matrices, order))
    return np.take_along_axis(matrices, order, -2)


@twin.register
def _solve_triangular(request: SolveTriangular) -> Any:
    a, b, unit = values(request.A), values(request.B), request.unitriangular
    if request.left:
        return _substitute(a, b, upper=request.upper, unit=unit)
    return _substitute(a.mT, b.mT, upper=not request.upper, unit=unit).mT


@twin.register
def _cholesky_solve(request: CholeskySolve) -> Any:
    lower = _adjoint(values(request.L)) if request.upper else values(request.L)
    return _substitute(
        _adjoint(lower), _substitute(lower, values(request.B), upper=False), upper=True
    )


@twin.register
def _ormqr(request: Ormqr) -> Any:
    packed, taus, x = values(request.input), values(request.tau), values(request.other)
    x, is_adjoint = np.array(x if request.left else _adjoint(x)), request.transpose == request.left
    for k in range(taus.shape[-1])[:: 1 if is_adjoint else -1]:
        v, tau = packed[..., k:, k, None].copy(), taus[..., k, None, None]
        v[..., 0, :] = 1
        x[..., k:, :] -= (tau.conj() if is_adjoint else tau) * v * (_adjoint(v) @ x[..., k:, :])
    return x if request.left else _adjoint(x)


@twin.register
def _lstsq(request: Lstsq) -> Any:
    a, b = values(request.A), values(request.B)
    b, is_wide = b[..., None] if request.has_vectors else b, a.shape[-2] < a.shape[-1]
    info = screen(a)
    q, r = np.linalg.qr(_sound(_adjoint(a) if is_wide else a, info))
    lengths = np.hypot.reduce(abs(r), -2, initial=0)
    is_dependent = abs(r.diagonal(0, -2, -1)) <= request.tolerance() * lengths
    first = (~is_dependent).cumprod(-1).sum(-1) + 1
    delivered(request, np.where(info == 0, first * is_dependent.any(-1), info))
    if is_wide:
        x = q @ _substitute(_adjoint(r), b, upper=False)
    else:
        x = _substitute(r, _adjoint(q) @ b, upper=True)
    return x[..., 0] if request.has_vectors else x
