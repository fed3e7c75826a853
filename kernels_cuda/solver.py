"""Plans factorisations: stage column-major copies, screen them, call the library, and report."""

import math

from baracuda_protocol import Cholesky, Eigh, Solve, dtypes
from baracuda_protocol.layout import Layout, Shape
from kernels_cuda.calls import Gesv, Potrf, Stack, Syev, Word
from kernels_cuda.geometry import ceil_div
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, dense_copy, fill, map_into
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.source import Input, Position

THREADS = 256
MAX_LOOPED = 16
MAX_BATCHED_ORDER = 256
"""A few matrices that are larger than this are quicker one by one."""

_INT32, _INT64 = dtypes.named("int32"), dtypes.named("int64")


class Verdicts:
    """Each matrix's flag from the screen, and its info from the library."""

    def __init__(self, builder: Builder, work: Buffer, *, hermitian: bool) -> None:
        self._builder = builder
        both = builder.scratch((2, *work.layout.shape[:-2]), _INT32)
        fill(builder, both, 0)
        self.flags, self.info = (
            both.view(both.layout.narrow(0, i, 1).take(range(1, both.layout.ndim))) for i in (0, 1)
        )
        size, order = work.layout.size, work.layout.shape[-1]
        words: list[Word] = [work.pointer, size, order, self.flags.pointer]
        struct, blocks = template("Screen", work.dtype, hermitian), ceil_div(size, THREADS)
        builder.launch(["solver.cuh"], struct, words, blocks=blocks, threads=THREADS)

    def deliver(self, batch: Shape, *, check: bool) -> None:
        """Raises for the first bad matrix, or gives all infos as the last result.

        `batch` is the caller's own, from before the matrices were broadcast.
        """
        builder = self._builder
        merged = builder.scratch(batch, _INT32) if check else builder.results[-1]
        inputs = [x.view(_unbroadcast(x.layout, batch)) for x in (self.flags, self.info)]
        map_into(builder, merged, "MergeInfo", inputs, header="solver.cuh")
        if check:
            words: list[Word] = [merged.pointer, merged.layout.size, builder.status()]
            builder.launch(["solver.cuh"], "ReportFirst", words, blocks=1, threads=1024)


def _unbroadcast(layout: Layout, shape: Shape) -> Layout:
    return layout.take(range(layout.ndim - len(shape), layout.ndim))._replace(shape=shape)


def _transposed(buffer: Buffer) -> Buffer:
    return buffer.view(buffer.layout.swap(-2, -1))


def _copy_triangle(builder: Builder, out: Buffer, source: Buffer, *, upper: bool) -> None:
    side = Position((0,) * (out.layout.ndim - 2) + ((-1, 1) if upper else (1, -1)))
    inputs: list[Input] = [source, side]
    map_into(builder, out, "Triangle", inputs, header="shape.cuh")


def _stack(builder: Builder, work: Buffer, batched: bool) -> Stack:
    """The library's view of a dense buffer, in which every matrix is transposed."""
    *batch, columns, rows = work.layout.shape
    count, table = math.prod(batch), None
    if batched:
        addresses = builder.scratch((count,), _INT64)
        step = rows * columns * work.dtype.itemsize
        map_into(builder, addresses, "Identity", [Position((step,), work.pointer)])
        table = addresses.pointer
    return Stack(work.dtype, count, rows, columns, work.pointer, table)


def _is_batched(work: Buffer) -> bool:
    count, order = math.prod(work.layout.shape[:-2]), work.layout.shape[-1]
    return count > MAX_LOOPED or (count > 1 and order <= MAX_BATCHED_ORDER)


@planner.register
def _cholesky(request: Cholesky, builder: Builder) -> None:
    # The library is quickest on the lower triangle, which is a row-major matrix's upper one.
    source, out = builder.tensor(request.input), builder.results[0]
    work = builder.scratch(out.layout.shape, out.dtype)
    _copy_triangle(builder, work, source if request.upper else _transposed(source), upper=True)
    verdicts = Verdicts(builder, work, hermitian=True)
    if work.layout.size:
        builder.add(Potrf(_stack(builder, work, _is_batched(work)), verdicts.info.pointer))
    _copy_triangle(builder, out, work if request.upper else _transposed(work), upper=request.upper)
    verdicts.deliver(request.batch_shape(), check=request.check)


@planner.register
def _solve(request: Solve, builder: Builder) -> None:
    a, b, out = builder.tensor(request.A), builder.tensor(request.B), builder.results[0]
    b = b.view(b.layout.broadcast_to(out.layout.shape))
    # Arrange that each row of `b` and `out` is one system, and that `a` is transposed to match.
    if request.has_vectors:
        b, out = (x.view(x.layout.insert(x.layout.ndim - 1)) for x in (b, out))
    elif request.left:
        b, out = _transposed(b), _transposed(out)
    a = _transposed(a) if request.left else a
    order, shared = a.layout.shape[-1], math.prod(request.batch_shape()) == 1
    if not shared and out.layout.size:
        a = a.view(a.layout.broadcast_to((*out.layout.shape[:-2], order, order)))

    work, sides = dense_copy(builder, a), dense_copy(builder, b)
    verdicts = Verdicts(builder, work, hermitian=False)
    if work.layout.size:
        batched = _is_batched(work)
        matrices = _stack(builder, work, batched)
        systems = sides.layout.size // (matrices.batch * order)
        grouped = sides.view(Layout.dense((matrices.batch, systems, order), out.dtype))
        pivots = builder.scratch((matrices.batch, order), _INT64).pointer
        builder.add(
            Gesv(matrices, _stack(builder, grouped, batched), pivots, verdicts.info.pointer)
        )
    copy_into(builder, out, sides)
    verdicts.deliver(request.batch_shape(), check=request.check)


@planner.register
def _eigh(request: Eigh, builder: Builder) -> None:
    source, (values, vectors) = builder.tensor(request.input), builder.results
    work, upper = builder.scratch(vectors.layout.shape, vectors.dtype), request.UPLO == "U"
    _copy_triangle(builder, _transposed(work), source, upper=upper)
    verdicts = Verdicts(builder, work, hermitian=True)
    builder.add(Syev(_stack(builder, work, False), upper, values.pointer, verdicts.info.pointer))
    copy_into(builder, vectors, _transposed(work))
    verdicts.deliver(request.batch_shape(), check=True)
