"""Factorisations and linear systems, over batches of matrices.

Each matrix gets an `info`: 0 for success, `NOT_FINITE` if it holds NaN or an infinity, and
otherwise LAPACK's positive code.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import COMPLEX, REALS
from baracuda_protocol.errors import InvalidRequestError, LinAlgError
from baracuda_protocol.layout import Layout, Shape, broadcast_shapes
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import MultiResult, message, shared_dtype

NOT_FINITE = -1

_T = TypeVar("_T")


class CholeskyResult(NamedTuple, Generic[_T]):
    L: _T
    info: _T


class SolveResult(NamedTuple, Generic[_T]):
    result: _T
    info: _T


class EighResult(NamedTuple, Generic[_T]):
    eigenvalues: _T
    eigenvectors: _T


class Factorisation(MultiResult):
    family = "solver"
    defect: ClassVar[str]
    """What a positive info says of a matrix."""

    def batch_shape(self) -> Shape:
        """The batch of the square matrices that are factorised."""
        matrices = self.tensors()[0]
        dtypes.require(matrices.dtype, REALS | COMPLEX, "the matrix")
        if matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
            raise InvalidRequestError(f"shape {matrices.shape} is not of square matrices")
        return matrices.shape[:-2]

    def info_layout(self) -> Layout:
        return Layout.dense(self.batch_shape(), dtypes.named("int32"))

    def matrix_error(self, position: int, info: int) -> LinAlgError:
        index = [int(i) for i in np.unravel_index(position, self.batch_shape())]
        which = f"matrix {index[0] if len(index) == 1 else tuple(index)} of the batch"
        cause = "holds NaN or an infinity" if info == NOT_FINITE else self.defect.format(info=info)
        return LinAlgError(f"{self.op_name()}: {which if index else 'the matrix'} {cause}")

    def data_error(self, status: int) -> LinAlgError:
        """The status holds the first bad matrix's position above its 32-bit info."""
        return self.matrix_error(status >> 32, int(np.uint32(status & 0xFFFFFFFF).view(np.int32)))


@message
class Cholesky(Factorisation):
    """The Cholesky factor of Hermitian positive-definite matrices, of which one triangle is read.

    With `check=False` it gives `(L, info)` and never raises for a bad matrix.
    """

    defect = "is not positive definite (its leading minor of order {info} is not)"
    input: Operand
    _: KW_ONLY
    upper: bool = False
    check: bool = True

    def infer(self) -> Sequence[Layout]:
        info = self.info_layout()
        factor = Layout.dense(self.input.shape, self.input.dtype)
        return [factor] if self.check else [factor, info]

    def pack(self, results: Sequence[Any]) -> Any:
        return results[0] if self.check else CholeskyResult(*results)


@message
class Solve(Factorisation):
    """X such that `A @ X = B`, or `X @ A = B` if not `left`. B may be vectors.

    With `check=False` it gives `(result, info)` and never raises for a bad matrix.
    """

    defect = "is singular (pivot {info} is zero)"
    A: Operand
    B: Operand
    _: KW_ONLY
    left: bool = True
    check: bool = True

    @property
    def has_vectors(self) -> bool:
        return self.B.ndim == 1 or self.B.shape == self.A.shape[:-1]

    def infer(self) -> Sequence[Layout]:
        info = self.info_layout()
        dtype = shared_dtype(REALS | COMPLEX, A=self.A, B=self.B)
        if self.has_vectors and not self.left:
            raise InvalidRequestError("with left=False, B must be matrices; unsqueeze it")
        rank = 1 if self.has_vectors else 2
        block = self.B.shape[-rank:]
        if not block or block[0 if self.left else -1] != self.A.shape[-1]:
            raise InvalidRequestError(f"A of shape {self.A.shape} does not fit B {self.B.shape}")
        result = Layout.dense(broadcast_shapes(info.shape, self.B.shape[:-rank]) + block, dtype)
        return [result] if self.check else [result, info]

    def pack(self, results: Sequence[Any]) -> Any:
        return results[0] if self.check else SolveResult(*results)


@message
class Eigh(Factorisation):
    """Ascending eigenvalues, and eigenvectors in columns, of Hermitian matrices.

    Only the triangle that `UPLO` names is read.
    """

    defect = "did not converge"
    input: Operand
    UPLO: Literal["L", "U"] = "L"

    def infer(self) -> Sequence[Layout]:
        self.batch_shape()
        shape, dtype = self.input.shape, self.input.dtype
        return [Layout.dense(shape[:-1], dtypes.real_of(dtype)), Layout.dense(shape, dtype)]

    def pack(self, results: Sequence[Any]) -> Any:
        return EighResult(*results)
