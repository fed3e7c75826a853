"""The calls that a plan is made of. They are data: the runtime turns them into foreign calls."""

from typing import Literal, NamedTuple, TypeAlias

from baracuda_protocol.dtypes import DType
from kernels_cuda.kernel import Kernel, SourceKernel

SCRATCH = -1
STATUS = -2


class Pointer(NamedTuple):
    """Bytes into an operand (inputs first, then results), the scratch space or the status word."""

    slot: int
    offset: int = 0

    def moved(self, by: int) -> "Pointer":
        return Pointer(self.slot, self.offset + by)


class ScalarWord(NamedTuple):
    """One of the two words of a per-call number."""

    scalar: int
    word: int


Word: TypeAlias = int | float | Pointer | ScalarWord


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    words: tuple[Word, ...]


class SourceLaunch(NamedTuple):
    kernel: SourceKernel
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    arguments: tuple[tuple[Word, ...], ...]


class Matrix(NamedTuple):
    """A batch of column-major matrices, as cuBLAS sees them."""

    pointer: Pointer
    rows: int
    columns: int
    leading: int
    transposed: bool
    batch_stride: int
    alignment: int


class Gemm(NamedTuple):
    """`d = activation(a @ b + bias)`, with one bias for each row of `d`."""

    dtype: DType
    batch: int
    a: Matrix
    b: Matrix
    d: Matrix
    tf32: bool
    bias: Pointer | None
    activation: Literal["Identity", "Relu", "GeluTanh"]


class Fourier(NamedTuple):
    """Unscaled transforms of rows into dense rows. One to real output destroys its input."""

    points: int
    batch: int
    inverse: bool
    source: Pointer
    source_dtype: DType
    source_length: int
    source_stride: int
    target: Pointer
    target_dtype: DType
    target_length: int


class Stack(NamedTuple):
    """Dense column-major matrices, one after another."""

    dtype: DType
    batch: int
    rows: int
    columns: int
    pointer: Pointer
    table: Pointer | None
    """Each matrix's address, if they go to a batched routine rather than one by one."""

    def at(self, index: int) -> Pointer:
        return self.pointer.moved(index * self.rows * self.columns * self.dtype.itemsize)


class Potrf(NamedTuple):
    """The lower Cholesky factors, in place."""

    matrices: Stack
    info: Pointer


class Gesv(NamedTuple):
    """Overwrites `matrices` with their LU factors, and `sides` with the solutions."""

    matrices: Stack
    sides: Stack
    pivots: Pointer
    info: Pointer


class Syev(NamedTuple):
    """Overwrites Hermitian matrices with their eigenvectors."""

    matrices: Stack
    upper: bool
    values: Pointer
    info: Pointer


Call: TypeAlias = Launch | SourceLaunch | Gemm | Fourier | Potrf | Gesv | Syev
