"""Factorisations, over batches of matrices.

Each matrix gets an `info`: 0 for success, `NOT_FINITE` if it holds NaN or an infinity, and
otherwise LAPACK's positive code.
"""

from collections import namedtuple
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Literal

import numpy as np

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import COMPLEX, REALS, DType
from baracuda_protocol.errors import InvalidRequestError, LinAlgError
from baracuda_protocol.fields import Int
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Composite, MultiResult, message

NOT_FINITE = -1

CholeskyResult = namedtuple("CholeskyResult", "L info")
LuResult = namedtuple("LuResult", "LU pivots")
LuInfoResult = namedtuple("LuInfoResult", "LU pivots info")
InvResult = namedtuple("InvResult", "inverse info")
SolveResult = namedtuple("SolveResult", "result info")
SlogdetResult = namedtuple("SlogdetResult", "sign logabsdet")
GeqrfResult = namedtuple("GeqrfResult", "a tau")
QrResult = namedtuple("QrResult", "Q R")
SvdResult = namedtuple("SvdResult", "U S Vh")
EighResult = namedtuple("EighResult", "eigenvalues eigenvectors")
EigResult = namedtuple("EigResult", "eigenvalues eigenvectors")

_INT32 = dtypes.named("int32")


def sizes_of(matrices: Operand, *, square: bool) -> tuple[int, int]:
    dtypes.require(matrices.dtype, REALS | COMPLEX, "the matrix")
    if matrices.ndim < 2 or (square and matrices.shape[-1] != matrices.shape[-2]):
        raise InvalidRequestError(f"shape {matrices.shape} is not of {'square ' * square}matrices")
    return matrices.shape[-2], matrices.shape[-1]


class Factorisation(MultiResult):
    """It looks at each matrix of its first tensor, and raises for the first that is bad."""

    family = "solver"
    is_square: ClassVar[bool] = True
    defect: ClassVar[str] = "did not converge"
    """What a positive info says of a matrix."""
    tuples: ClassVar[tuple[Any, ...]] = ()
    """The named tuples that its results may come in."""

    def sizes(self) -> tuple[int, int]:
        return sizes_of(self.tensors()[0], square=self.is_square)

    def batch_shape(self) -> Shape:
        self.sizes()
        return self.tensors()[0].shape[:-2]

    def is_checked(self) -> bool:
        """If not, its last result is each matrix's info, and it never raises for one."""
        return bool(vars(self).get("check", True))

    def checks_data(self) -> bool:
        return self.is_checked()

    def each(self, *shape: int, dtype: DType | None = None) -> Layout:
        """A result with so much for each matrix."""
        own = self.tensors()[0].dtype
        return Layout.dense((*self.batch_shape(), *shape), own if dtype is None else dtype)

    def reals(self, *shape: int) -> Layout:
        return self.each(*shape, dtype=dtypes.real_of(self.tensors()[0].dtype))

    def outcomes(self) -> list[Layout]:
        """Its results, but for the info."""
        raise NotImplementedError

    def infer(self) -> Sequence[Layout]:
        return self.outcomes() + ([] if self.is_checked() else [self.each(dtype=_INT32)])

    def pack(self, results: Sequence[Any]) -> Any:
        fitting = (kind(*results) for kind in self.tuples if len(kind._fields) == len(results))
        return next(fitting, results[0])

    def matrix_error(self, position: int, info: int) -> LinAlgError:
        index = [int(i) for i in np.unravel_index(position, self.batch_shape())]
        which = f"matrix {index[0] if len(index) == 1 else tuple(index)} of the batch"
        cause = "holds NaN or an infinity" if info == NOT_FINITE else self.defect.format(info=info)
        return LinAlgError(f"{self.op_name()}: {which if index else 'the matrix'} {cause}")

    def data_error(self, status: int) -> LinAlgError:
        """The status holds the first bad matrix's position above its 32-bit info."""
        return self.matrix_error(status >> 32, int(np.uint32(status & 0xFFFFFFFF).view(np.int32)))


class Elimination(Factorisation):
    defect = "is singular (pivot {info} is zero)"


@message
class Cholesky(Factorisation):
    """The Cholesky factor of Hermitian positive-definite matrices, of which one triangle is read.

    With `check=False` it gives `(L, info)` and never raises for a bad matrix.
    """

    defect = "is not positive definite (its leading minor of order {info} is not)"
    tuples = (CholeskyResult,)
    input: Operand
    _: KW_ONLY
    upper: bool = False
    check: bool = True

    def outcomes(self) -> list[Layout]:
        return [self.each(*self.sizes())]


@message
class LuFactor(Elimination):
    """`(LU, pivots)`: the LU factors with partial pivoting, in LAPACK's form. Pivots count from 1.

    With `check=False` it gives `(LU, pivots, info)` and never raises for a bad matrix.
    """

    is_square = False
    tuples = (LuResult, LuInfoResult)
    A: Operand
    _: KW_ONLY
    pivot: bool = True
    check: bool = True

    def outcomes(self) -> list[Layout]:
        if not self.pivot:
            raise InvalidRequestError("pivot=False is not supported")
        return [self.each(*self.sizes()), self.each(min(self.sizes()), dtype=_INT32)]


@message
class Inv(Elimination):
    """The inverse. With `check=False` it gives `(inverse, info)` and never raises."""

    tuples = (InvResult,)
    A: Operand
    _: KW_ONLY
    check: bool = True

    def outcomes(self) -> list[Layout]:
        return [self.each(*self.sizes())]


@message
class Slogdet(Factorisation):
    """`(sign, logabsdet)` of the determinant. A singular matrix gives 0 and minus infinity."""

    tuples = (SlogdetResult,)
    A: Operand

    def outcomes(self) -> list[Layout]:
        return [self.each(), self.reals()]


@message
class Geqrf(Factorisation):
    """`(a, tau)`: R, with Q as Householder reflectors beneath it, in LAPACK's form."""

    is_square = False
    tuples = (GeqrfResult,)
    input: Operand

    def outcomes(self) -> list[Layout]:
        return [self.each(*self.sizes()), self.each(min(self.sizes()))]


@message
class Qr(Factorisation):
    """`(Q, R)`. Q is square if `mode` is "complete", and empty if it is "r"."""

    is_square = False
    tuples = (QrResult,)
    A: Operand
    mode: Literal["reduced", "complete", "r"] = "reduced"

    def outcomes(self) -> list[Layout]:
        rows, columns = self.sizes()
        inner = rows if self.mode == "complete" else min(rows, columns)
        q = Layout.dense((0,), self.A.dtype) if self.mode == "r" else self.each(rows, inner)
        return [q, self.each(inner, columns)]


@message
class Svd(Factorisation):
    """`(U, S, Vh)`, with the singular values descending."""

    is_square = False
    tuples = (SvdResult,)
    A: Operand
    full_matrices: bool = True
    _: KW_ONLY
    driver: None = None

    def outcomes(self) -> list[Layout]:
        (rows, columns), count = self.sizes(), min(self.sizes())
        left, right = (rows, columns) if self.full_matrices else (count, count)
        return [self.each(rows, left), self.reals(count), self.each(right, columns)]


@message
class Svdvals(Factorisation):
    """The singular values, descending."""

    is_square = False
    A: Operand
    _: KW_ONLY
    driver: None = None

    def outcomes(self) -> list[Layout]:
        return [self.reals(min(self.sizes()))]


@message
class SvdTruncated(Composite, MultiResult):
    """`(U, S, Vh)` for the `rank` largest singular values of tall matrices.

    It goes through `input.T @ input` in float64, so values under 1e-8 of the largest are noise.
    """

    family = "solver"
    input: Operand
    rank: Int

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, REALS, "input")
        (rows, columns), rank = sizes_of(self.input, square=False), self.rank
        if rows < columns:
            raise InvalidRequestError(f"shape {self.input.shape} is wide; transpose it")
        if not 1 <= rank <= columns:
            raise InvalidRequestError(f"rank is {rank}, but must be from 1 to {columns}")
        shapes = (rows, rank), (rank,), (rank, columns)
        return [Layout.dense(self.input.shape[:-2] + shape, self.input.dtype) for shape in shapes]

    def pack(self, results: Sequence[Any]) -> Any:
        return SvdResult(*results)


@message
class Hermitian(Factorisation):
    input: Operand
    UPLO: Literal["L", "U"] = "L"


@message
class Eigh(Hermitian):
    """Ascending eigenvalues, and eigenvectors in columns, of Hermitian matrices.

    Only the triangle that `UPLO` names is read.
    """

    tuples = (EighResult,)

    def outcomes(self) -> list[Layout]:
        return [self.reals(self.sizes()[0]), self.each(*self.sizes())]


class Eigvalsh(Hermitian):
    """The eigenvalues of `eigh` alone."""

    def outcomes(self) -> list[Layout]:
        return [self.reals(self.sizes()[0])]


@message
class Eig(Factorisation):
    """Complex eigenvalues, in no order, and eigenvectors of length 1 in columns."""

    tuples = (EigResult,)
    input: Operand

    def outcomes(self) -> list[Layout]:
        (order, _), dtype = self.sizes(), dtypes.complex_of(self.input.dtype)
        return [self.each(order, dtype=dtype), self.each(order, order, dtype=dtype)]
