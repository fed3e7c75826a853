"""The steps that make triangular factors, and those that solve with them."""

from enum import IntEnum

from baracuda_protocol.layout import Layout
from kernels_cuda.calls import Getrf, Operation, Potrf, Stack, Trsm, Word
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, map_into
from kernels_cuda.plan import Buffer, Builder, Constant
from kernels_cuda.solver import small
from kernels_cuda.solver.matrices import (
    ABSENT,
    FUNCTORS,
    INT32,
    INT64,
    Matrices,
    Part,
    copy,
    merge,
    new_codes,
    screened,
    suits_batching,
    take_rows,
)
from kernels_cuda.source import Input, Position


class Sweep(IntEnum):
    """What substitution does with one triangle."""

    SKIPPED = 0
    DIVIDED = 1
    UNIT = 2


def cholesky(builder: Builder, target: Matrices, source: Matrices, infos: Buffer) -> None:
    """From the lower triangle, to the lower factor."""
    builder.flops += source.layout.size * source.sizes[0]
    if small.is_small(source):
        words = [*source.words(builder), *target.words(builder), source.sizes[0], infos.pointer]
        small.launch_each(builder, "elimination", "Cholesky", source, words, source.sizes)
        return
    work, codes = screened(builder, source, infos, Part.LOWER), new_codes(builder, infos)
    builder.add(Potrf(work.stack(builder, is_batched=suits_batching(work)), codes.pointer))
    copy(builder, target, work, Part.LOWER)
    merge(builder, infos, codes)


def lu(
    builder: Builder,
    source: Matrices,
    infos: Buffer,
    target: Matrices | None = None,
    pivots: Buffer | None = None,
) -> tuple[Matrices, Buffer]:
    """Gives the factors and the int32 pivots, in scratch space unless it is told where."""
    rows, columns = source.sizes
    builder.flops += source.layout.size * min(rows, columns)
    pivots = pivots or builder.scratch((*source.batch, min(rows, columns)), INT32)
    if small.is_small(source):
        target = target or Matrices.new(builder, source.batch, source.sizes, source.dtype)
        words = [*source.words(builder), *target.words(builder), rows, columns]
        words += [pivots.pointer, infos.pointer]
        small.launch_each(builder, "elimination", "Lu", source, words, source.sizes)
        return target, pivots
    work, codes = screened(builder, source, infos), new_codes(builder, infos)
    is_batched = rows == columns and suits_batching(work)
    own = pivots if is_batched else builder.scratch(pivots.layout.shape, INT64)
    if work.layout.size:
        builder.add(Getrf(work.stack(builder, is_batched=is_batched), own.pointer, codes.pointer))
    if own is not pivots:
        copy_into(builder, pivots, own)
    if target is not None:
        copy(builder, target, work)
    merge(builder, infos, codes)
    return target or work, pivots


def lu_solve(
    builder: Builder,
    target: Matrices,
    factors: Matrices,
    pivots: Buffer,
    sides: Matrices,
    *,
    is_adjoint: bool = False,
) -> None:
    """The pivots must be int32, dense and in range."""
    if not target.layout.size:
        return
    builder.flops += 2 * target.layout.size * target.sizes[0]
    if small.is_small(factors):
        sweeps = (Sweep.DIVIDED, Sweep.UNIT) if is_adjoint else (Sweep.UNIT, Sweep.DIVIDED)
        swaps = Matrices.columns_of(pivots).over(target.batch).words(builder)
        factors = factors.H if is_adjoint else factors
        _substitute(builder, target, factors, sides, swaps, [*sweeps, int(is_adjoint)])
        return
    factors, order = factors.column_major(builder), _row_order(builder, pivots, is_adjoint)
    work = Matrices.new(builder, target.batch, target.sizes, target.dtype)
    if is_adjoint:
        solve_triangular(builder, work, factors.H, sides, upper=False)
        solve_triangular(builder, work, factors.H, work, upper=True, unit=True)
        take_rows(builder, target, work, order)
    else:
        take_rows(builder, work, sides, order)
        solve_triangular(builder, work, factors, work, upper=False, unit=True)
        solve_triangular(builder, work, factors, work, upper=True)
        copy(builder, target, work)


def _row_order(builder: Builder, pivots: Buffer, is_undone: bool) -> Buffer:
    """Where each row comes from. Taking rows by this is far quicker than swapping them in turn."""
    (*batch, count), order = pivots.layout.shape, builder.scratch(pivots.layout.shape, INT32)
    steps = (*(INT32.itemsize * step for step in pivots.layout.strides[:-1]), 0)
    inputs: list[Input] = [Position((0,) * len(batch) + (1,)), Position(steps, pivots.pointer)]
    inputs.append(Constant.of(count, INT64))
    map_into(builder, order, template("RowBeforeSwaps", is_undone), inputs, header=FUNCTORS)
    return order


def solve_triangular(
    builder: Builder,
    target: Matrices,
    factors: Matrices,
    sides: Matrices,
    *,
    upper: bool,
    unit: bool = False,
) -> None:
    """`sides` may be the target itself."""
    if not target.layout.size:
        return
    builder.flops += target.layout.size * target.sizes[0]
    if small.is_small(factors):
        sweeps = [Sweep.UNIT if unit else Sweep.DIVIDED, Sweep.SKIPPED]
        _substitute(builder, target, factors, sides, ABSENT, [*sweeps[:: -1 if upper else 1], 0])
        return
    # Row-major matrices need no transposing copy, as the library can solve from the other side.
    if (
        is_right := target.batch_size == 1
        and target.T.is_column_major
        and not target.is_column_major
    ):
        target, factors, sides, upper = target.T, factors.T, sides.T, not upper
    operation: Operation = "N"
    if not factors.is_column_major and (stored := Matrices(factors.T.buffer)).is_column_major:
        factors, operation, upper = stored, "C" if factors.is_conjugated else "T", not upper
    is_direct = target.is_column_major and target.T.layout.is_contiguous
    work = target if is_direct else Matrices.new(builder, target.batch, target.sizes, target.dtype)
    if work != sides:
        copy(builder, work, sides)
    builder.add(Trsm(*_stacks(builder, factors, work), not is_right, upper, operation, unit))
    if not is_direct:
        copy(builder, target, work)


def _substitute(
    builder: Builder,
    target: Matrices,
    factors: Matrices,
    sides: Matrices,
    pivots: list[Word],
    modes: list[int],
) -> None:
    words = [word for one in (factors, sides) for word in one.over(target.batch).words(builder)]
    words += [*target.words(builder), *pivots, *target.sizes, *map(int, modes)]
    small.launch_panels(builder, "elimination", "Substitute", target, words, factors.sizes)


def _stacks(builder: Builder, factors: Matrices, work: Matrices) -> tuple[Stack, Stack]:
    """If the whole batch has one matrix, all the right-hand sides become its columns."""
    if factors.batch_size == 1:
        rows, layout = work.sizes[0], work.layout
        merged = Layout.dense((layout.size // rows, rows), work.dtype)._replace(
            offset=layout.offset
        )
        work = Matrices(work.buffer.view(merged)).T
    else:
        factors = factors.over(work.batch)
    factors = factors.column_major(builder)
    is_batched = suits_batching(factors)
    return factors.stack(builder, is_batched=is_batched), work.stack(builder, is_batched=is_batched)
