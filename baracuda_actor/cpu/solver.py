"""Twins of the factorisations. Some call LAPACK for each matrix, since NumPy hides its codes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from baracuda_actor.cpu.arrays import values
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import Cholesky, Eig, Eigh, Geqrf, LuFactor, Qr, Slogdet, Svd, Svdvals
from baracuda_protocol.solver import NOT_FINITE, Factorisation, Hermitian


def screen(matrices: Array) -> Array:
    return np.where(np.isfinite(matrices).all((-2, -1)), 0, NOT_FINITE)


def each(matrices: Array, work: Callable[[Any], int]) -> Array:
    """Gives `work` the index of each finite matrix that has elements, and gives the info of all."""
    info = screen(matrices)
    for index in np.ndindex(info.shape) if matrices.size else ():
        if not info[index]:
            info[index] = work(index)
    return info


def delivered(request: Factorisation, info: Array, *results: Any) -> Any:
    """The results, with the info if that is wanted. Otherwise it raises for a bad matrix."""
    if not request.is_checked():
        return (*results, info)
    for position in np.flatnonzero(info)[:1]:
        raise request.matrix_error(int(position), int(info.flat[position]))
    return results[0] if len(results) == 1 else results


def _finite(request: Factorisation, matrices: Array) -> Array:
    delivered(request, screen(matrices))
    return matrices


def _triangle(matrices: Array, upper: bool) -> Array:
    return np.triu(matrices) if upper else np.tril(matrices)


def lu(matrices: Array) -> tuple[Array, Array, Array]:
    """The factors, the pivots from 1, and the info."""
    factors, getrf = matrices.copy(), get_lapack_funcs("getrf", dtype=matrices.dtype)
    pivots = np.zeros((*matrices.shape[:-2], min(matrices.shape[-2:])), np.int32)

    def factorise(index: Any) -> int:
        factors[index], pivots[index], info = getrf(factors[index])
        return int(info)

    info = each(factors, factorise)
    return factors, pivots + 1, info


@twin.register
def _cholesky(request: Cholesky) -> Any:
    factors = _triangle(values(request.input), request.upper)
    potrf = get_lapack_funcs("potrf", dtype=factors.dtype)

    def factorise(index: Any) -> int:
        factors[index], info = potrf(factors[index], lower=not request.upper)
        return int(info)

    return delivered(request, each(factors, factorise), factors)


@twin.register
def _lu_factor(request: LuFactor) -> Any:
    *results, info = lu(values(request.A))
    return delivered(request, info, *results)


@twin.register
def _slogdet(request: Slogdet) -> Any:
    return tuple(np.linalg.slogdet(_finite(request, values(request.A))))


@twin.register
def _geqrf(request: Geqrf) -> Any:
    packed, taus = np.linalg.qr(_finite(request, values(request.input)), "raw")
    return packed.mT, taus


@twin.register
def _qr(request: Qr) -> Any:
    matrices = _finite(request, values(request.A))
    if request.mode == "r":
        return 0, np.linalg.qr(matrices, "r")
    return tuple(np.linalg.qr(matrices, request.mode))


@twin.register
def _svd(request: Svd) -> Any:
    return tuple(np.linalg.svd(_finite(request, values(request.A)), request.full_matrices))


@twin.register
def _svdvals(request: Svdvals) -> Any:
    return np.linalg.svdvals(_finite(request, values(request.A)))


@twin.register
def _hermitian(request: Hermitian) -> Any:
    matrices = _finite(request, _triangle(values(request.input), request.UPLO == "U"))
    if isinstance(request, Eigh):
        return tuple(np.linalg.eigh(matrices, request.UPLO))
    return np.linalg.eigvalsh(matrices, request.UPLO)


@twin.register
def _eig(request: Eig) -> Any:
    return tuple(np.linalg.eig(_finite(request, values(request.input))))
