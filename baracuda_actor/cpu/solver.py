"""Twins of the solver family. They call LAPACK for each matrix, since NumPy hides its codes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from baracuda_actor.cpu.arrays import values
from baracuda_actor.cpu.twin import twin
from baracuda_actor.staging import Array
from baracuda_protocol import Cholesky, Eigh, Solve
from baracuda_protocol.solver import NOT_FINITE, Factorisation


def _factorise_each(matrices: Array, factorise: Callable[[Array], int]) -> Array:
    """Lets `factorise` overwrite each finite matrix, and gives the info of all."""
    info = np.where(np.isfinite(matrices).all((-2, -1)), 0, NOT_FINITE)
    for index in np.ndindex(info.shape):
        if matrices.size and not info[index]:
            info[index] = factorise(matrices[index])
    return info


def _raise_first(request: Factorisation, info: Array) -> None:
    for position in np.flatnonzero(info)[:1]:
        raise request.matrix_error(int(position), int(info.flat[position]))


def _triangle(matrices: Array, upper: bool) -> Array:
    return np.triu(matrices) if upper else np.tril(matrices)


@twin.register
def _cholesky(request: Cholesky) -> Any:
    factors = _triangle(values(request.input), request.upper)
    potrf = get_lapack_funcs("potrf", dtype=factors.dtype)

    def factorise(matrix: Array) -> int:
        matrix[:], info = potrf(matrix, lower=not request.upper)
        return int(info)

    info = _factorise_each(factors, factorise)
    if not request.check:
        return factors, info
    _raise_first(request, info)
    return factors


@twin.register
def _solve(request: Solve) -> Any:
    a, b = values(request.A), values(request.B)
    b = b[..., None] if request.has_vectors else b
    a, b = (a, b) if request.left else (a.mT, b.mT)
    getrf = get_lapack_funcs("getrf", dtype=a.dtype)
    info = _factorise_each(a, lambda matrix: int(getrf(matrix)[2]))
    if request.check:
        _raise_first(request, info)
    sound = np.where(info[..., None, None] == 0, a, np.eye(a.shape[-1], dtype=a.dtype))
    x = np.linalg.solve(sound, b)
    x = x[..., 0] if request.has_vectors else x if request.left else x.mT
    return x if request.check else (x, info)


@twin.register
def _eigh(request: Eigh) -> Any:
    matrices = _triangle(values(request.input), request.UPLO == "U")
    _raise_first(request, _factorise_each(matrices, lambda matrix: 0))
    return tuple(np.linalg.eigh(matrices, request.UPLO))
