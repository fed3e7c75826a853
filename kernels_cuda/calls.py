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


class Windows(NamedTuple):
    """Where an im2col map puts a window's corner, in each dimension of an image."""

    lower: tuple[int, ...]
    """Its first place, counted from the first pixel."""
    upper: tuple[int, ...]
    """The bound on its last place, counted from the last pixel."""
    steps: tuple[int, ...]


class TensorMap(NamedTuple):
    """A tensor as TMA sees it. Its dimensions are in their own order, outermost first."""

    pointer: Pointer
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, for all but the last dimension."""
    box: tuple[int, ...]
    swizzle: int
    windows: Windows | None = None
    """With these, the box is a number of pixels and one of channels."""


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    words: tuple[Word, ...]
    maps: tuple[TensorMap, ...] = ()
    persistent: bool = False
    """Whether the grid is cut to one block for each multiprocessor."""


class SourceLaunch(NamedTuple):
    kernel: SourceKernel
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    arguments: tuple[tuple[Word, ...] | TensorMap, ...]


class Matrix(NamedTuple):
    """A batch of column-major matrices, as cuBLAS sees them."""

    pointer: Pointer
    dtype: DType
    rows: int
    columns: int
    leading: int
    transposed: bool
    batch_stride: int
    alignment: int


class Scales(NamedTuple):
    """The float32 factors of two float8 operands: one each, or one for each row and column."""

    a: Pointer
    b: Pointer
    are_vectors: bool


class Gemm(NamedTuple):
    """`d = activation(alpha * a @ b + beta * c + bias)`, with one bias for each row of `d`."""

    batch: int
    a: Matrix
    b: Matrix
    d: Matrix
    tf32: bool = False
    bias: Pointer | None = None
    activation: Literal["Identity", "Relu", "GeluTanh"] = "Identity"
    c: Pointer | None = None
    """It is laid out as `d` is, and may be that."""
    factors: tuple[Word, ...] | Pointer | None = None
    """Alpha and beta, 16 bytes apart: as four words, or on the device. By default, 1 and 0."""
    scales: Scales | None = None


class Signals(NamedTuple):
    """A batch of arrays, each of which is dense but for one stride."""

    pointer: Pointer
    dtype: DType
    shape: tuple[int, ...]
    stride: int
    distance: int

    def skipping(self, count: int) -> "Signals":
        skipped = count * self.distance * self.dtype.itemsize
        return self._replace(pointer=self.pointer.moved(skipped))


class Fourier(NamedTuple):
    """One to real output destroys its input, and must have a scale of 1."""

    points: tuple[int, ...]
    batch: int
    inverse: bool
    scale: float
    source: Signals
    target: Signals
    shifts: tuple[tuple[int, int], ...]
    """It runs once for each of these, with its source and its target moved by so many bytes."""


Operation: TypeAlias = Literal["N", "T", "C"]
"""BLAS's letters for a matrix as it is, transposed, or conjugated too."""


class Stack(NamedTuple):
    """Dense column-major matrices, `step` elements apart."""

    dtype: DType
    batch: int
    rows: int
    columns: int
    step: int
    pointer: Pointer
    table: Pointer | None
    """Each matrix's address, if they go to a batched routine rather than one by one."""

    def at(self, index: int) -> Pointer:
        return self.pointer.moved(index * self.step * self.dtype.itemsize)


class Potrf(NamedTuple):
    """The lower Cholesky factors, in place."""

    matrices: Stack
    info: Pointer


class Getrf(NamedTuple):
    """The LU factors, in place. Pivots are int32 for a batched routine, and otherwise int64."""

    matrices: Stack
    pivots: Pointer
    info: Pointer


class Trsm(NamedTuple):
    """Overwrites `sides` with the solutions."""

    triangles: Stack
    sides: Stack
    left: bool
    upper: bool
    operation: Operation
    unit: bool


class Geqrf(NamedTuple):
    """R and the reflectors, in place."""

    matrices: Stack
    taus: Pointer


class Orgqr(NamedTuple):
    """Overwrites matrices, whose first columns are so many reflectors, with Q."""

    matrices: Stack
    taus: Pointer
    reflectors: int


class Ormqr(NamedTuple):
    """Multiplies `matrices` from the left by Q, or its adjoint."""

    reflectors: Stack
    taus: Pointer
    matrices: Stack
    adjoint: bool


class Syev(NamedTuple):
    """It reads lower triangles, and overwrites them: with the eigenvectors, if it is asked to."""

    matrices: Stack
    with_vectors: bool
    values: Pointer
    info: Pointer


class Geev(NamedTuple):
    """It destroys the matrices. The values are complex, and the vectors have their dtype."""

    matrices: Stack
    vectors: Stack
    values: Pointer
    info: Pointer


class Gesvd(NamedTuple):
    """It destroys the matrices, which must be tall. The vectors are U and Vh, or none."""

    matrices: Stack
    vectors: tuple[Stack, ...]
    values: Pointer
    info: Pointer


SolverCall: TypeAlias = Potrf | Getrf | Trsm | Geqrf | Orgqr | Ormqr | Syev | Geev | Gesvd
Call: TypeAlias = Launch | SourceLaunch | Gemm | Fourier | SolverCall
