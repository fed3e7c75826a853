"""Linear systems over batches, and the uses of a factorisation.

Those that are given factors pass NaN on, so they can follow a factorisation with `check=False`.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Literal

import numpy as np

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import COMPLEX, REALS
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout, Shape, broadcast_shapes
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message, shared_dtype
from baracuda_protocol.solver import Elimination, Factorisation, SolveResult, sizes_of


def _solutions(*, left: bool, rank: int = 2, square: bool = True, **pair: Operand) -> Layout:
    """For matrices and right-hand sides, in that order, which are vectors if `rank` is 1."""
    (name, matrices), (other, sides) = pair.items()
    rows, columns = sizes_of(matrices, square=square)
    dtype, block = shared_dtype(REALS | COMPLEX, **pair), sides.shape[-rank:]
    if len(block) < rank or block[0 if left else -1] != rows:
        raise InvalidRequestError(
            f"{name} of shape {matrices.shape} does not fit {other} {sides.shape}"
        )
    batch = broadcast_shapes(matrices.shape[:-2], sides.shape[:-rank])
    return Layout.dense(batch + ((columns, *block[1:]) if left else block), dtype)


def _check_companion(name: str, tensor: Operand, batch: Shape, lengths: range) -> None:
    if not tensor.ndim or tensor.shape[:-1] != batch or tensor.shape[-1] not in lengths:
        raise InvalidRequestError(f"{name} has shape {tensor.shape}, not {(*batch, lengths[-1])}")


class System(Factorisation):
    A: Operand
    B: Operand

    @property
    def has_vectors(self) -> bool:
        return self.B.ndim == 1 or self.B.shape == self.A.shape[:-1]


@message
class Solve(System, Elimination):
    """X such that `A @ X = B`, or `X @ A = B` if not `left`. B may be vectors.

    With `check=False` it gives `(result, info)` and never raises for a bad matrix.
    """

    tuples = (SolveResult,)
    A: Operand
    B: Operand
    _: KW_ONLY
    left: bool = True
    check: bool = True

    def outcomes(self) -> list[Layout]:
        self.sizes()
        if self.has_vectors and not self.left:
            raise InvalidRequestError("with left=False, B must be matrices; unsqueeze it")
        return [_solutions(A=self.A, B=self.B, left=self.left, rank=2 - self.has_vectors)]


@message
class Lstsq(System):
    """X for which `A @ X` is nearest B or, if A is wide, the least X that gives B.

    It raises if a column of A (a row, if A is wide) lies within `rcond` times its own length of
    those before it. By default that is 8 epsilons times the square root of the longer side.
    """

    is_square = False
    defect = "lacks full rank (its vector {info}, counted from 1, depends on those before it)"
    A: Operand
    B: Operand
    rcond: float | None = None
    _: KW_ONLY
    driver: Literal["gels"] | None = None

    def tolerance(self) -> float:
        usual = 8 * max(self.sizes()) ** 0.5 * float(np.finfo(self.A.dtype).eps)
        return float(usual if self.rcond is None else self.rcond)

    def outcomes(self) -> list[Layout]:
        if self.rcond is not None and not 0 <= self.rcond < 1:
            raise InvalidRequestError(f"rcond is {self.rcond}, but must be from 0 up to 1")
        rank = 2 - self.has_vectors
        return [_solutions(A=self.A, B=self.B, left=True, rank=rank, square=False)]


@message
class LuSolve(Factorisation):
    """`solve`, from the results of `lu_factor`. With `adjoint`, for A's conjugate transpose."""

    defect = "has pivots that name no row; they count from 1"
    LU: Operand
    pivots: Operand
    B: Operand
    _: KW_ONLY
    left: bool = True
    adjoint: bool = False

    def outcomes(self) -> list[Layout]:
        order, _ = self.sizes()
        dtypes.require(self.pivots.dtype, dtypes.INDICES, "pivots")
        _check_companion("pivots", self.pivots, self.batch_shape(), range(order, order + 1))
        return [_solutions(LU=self.LU, B=self.B, left=self.left)]


@message
class SolveTriangular(Request):
    """`solve` for triangular matrices. The other triangle, and a unit diagonal, are not read."""

    family = "solver"
    A: Operand
    B: Operand
    _: KW_ONLY
    upper: bool
    left: bool = True
    unitriangular: bool = False

    def infer(self) -> Sequence[Layout]:
        return [_solutions(A=self.A, B=self.B, left=self.left)]


@message
class CholeskySolve(Request):
    """`solve`, for the matrices whose Cholesky factors are `L`."""

    family = "solver"
    B: Operand
    L: Operand
    upper: bool = False

    def infer(self) -> Sequence[Layout]:
        return [_solutions(L=self.L, B=self.B, left=True)]


@message
class Ormqr(Request):
    """`Q @ other`, or `other @ Q` if not `left`, for the Q that `geqrf` gives as `(input, tau)`.

    With `transpose`, it is Q's conjugate transpose.
    """

    family = "solver"
    input: Operand
    tau: Operand
    other: Operand
    left: bool = True
    transpose: bool = False

    def infer(self) -> Sequence[Layout]:
        sizes, batch, other = sizes_of(self.input, square=False), self.input.shape[:-2], self.other
        dtype = shared_dtype(REALS | COMPLEX, input=self.input, tau=self.tau, other=other)
        _check_companion("tau", self.tau, batch, range(min(sizes) + 1))
        if sizes_of(other, square=False)[not self.left] != sizes[0] or other.shape[:-2] != batch:
            raise InvalidRequestError(
                f"input of shape {self.input.shape} does not fit other {other.shape}"
            )
        return [Layout.dense(other.shape, dtype)]
