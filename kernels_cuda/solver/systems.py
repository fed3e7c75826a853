"""Plans linear systems. One that is solved from the right is the transpose of one from the left."""

from baracuda_protocol import CholeskySolve, Lstsq, LuSolve, Ormqr, Solve, SolveTriangular, dtypes
from baracuda_protocol.solver_systems import System
from kernels_cuda.folding import fold_last
from kernels_cuda.map import fill, map_into
from kernels_cuda.plan import Buffer, Builder, Constant, planner
from kernels_cuda.solver.elimination import lu, lu_solve, solve_triangular
from kernels_cuda.solver.householder import Reflectors, householder, reflect
from kernels_cuda.solver.matrices import (
    FUNCTORS,
    INT32,
    INT64,
    Matrices,
    Part,
    infos_of,
    merge,
    report,
)
from kernels_cuda.source import Input, Position, Rounded, Source


def _sides_and_target(request: System, builder: Builder) -> tuple[Matrices, Matrices]:
    view = Matrices.columns_of if request.has_vectors else Matrices
    return view(builder.tensor(request.B)), view(builder.results[0])


@planner.register
def _solve(request: Solve, builder: Builder) -> None:
    a, (sides, target) = Matrices(builder.tensor(request.A)), _sides_and_target(request, builder)
    if not request.left:
        a, sides, target = a.T, sides.T, target.T
    infos = infos_of(request, builder)
    lu_solve(builder, target, *lu(builder, a, infos), sides)
    report(request, builder, infos)


@planner.register
def _lu_solve(request: LuSolve, builder: Builder) -> None:
    factors, sides = (Matrices(builder.tensor(x)) for x in (request.LU, request.B))
    target, infos = Matrices(builder.results[0]), infos_of(request, builder)
    given, shape = Rounded(builder.tensor(request.pivots), INT64), request.pivots.shape
    inputs: list[Input] = [given, Constant.of(shape[-1], INT64)]
    fold_last(builder, infos, "LeastCode", Source.of("IsBadPivot", inputs, shape, FUNCTORS), INT32)
    pivots = builder.scratch(shape, INT32)
    map_into(builder, pivots, "SafePivot", inputs, header=FUNCTORS)
    if not request.left:
        sides, target = sides.H, target.H
    lu_solve(builder, target, factors, pivots, sides, is_adjoint=request.adjoint == request.left)
    report(request, builder, infos)


@planner.register
def _solve_triangular(request: SolveTriangular, builder: Builder) -> None:
    buffers = builder.results[0], builder.tensor(request.A), builder.tensor(request.B)
    views = (Matrices(x) if request.left else Matrices(x).T for x in buffers)
    upper = request.upper == request.left
    solve_triangular(builder, *views, upper=upper, unit=request.unitriangular)


@planner.register
def _cholesky_solve(request: CholeskySolve, builder: Builder) -> None:
    given, sides = (Matrices(builder.tensor(x)) for x in (request.L, request.B))
    lower, target = given.H if request.upper else given, Matrices(builder.results[0])
    solve_triangular(builder, target, lower, sides, upper=False)
    solve_triangular(builder, target, lower.H, target, upper=True)


@planner.register
def _ormqr(request: Ormqr, builder: Builder) -> None:
    reflectors = Reflectors(Matrices(builder.tensor(request.input)), builder.tensor(request.tau))
    source, target = Matrices(builder.tensor(request.other)), Matrices(builder.results[0])
    if not request.left:
        source, target = source.H, target.H
    reflect(builder, target, reflectors, source, is_adjoint=request.transpose == request.left)


@planner.register
def _lstsq(request: Lstsq, builder: Builder) -> None:
    a, (sides, target) = Matrices(builder.tensor(request.A)), _sides_and_target(request, builder)
    (rows, columns), count, infos = a.sizes, target.sizes[1], infos_of(request, builder)
    reflectors = householder(builder, a if rows >= columns else a.H, infos)
    r = reflectors.triangle()
    _check_rank(builder, r, request.tolerance(), infos)
    work = Matrices.new(builder, target.batch, (max(a.sizes), count), a.dtype)
    if rows >= columns:
        reflect(builder, work, reflectors, sides, is_adjoint=True)
        solve_triangular(builder, target, r, work.corner(columns, count), upper=True)
    else:
        fill(builder, work.buffer, 0)
        solve_triangular(builder, work.corner(rows, count), r.H, sides, upper=False)
        reflect(builder, target, reflectors, work)
    report(request, builder, infos)


def _check_rank(builder: Builder, r: Matrices, tolerance: float, infos: Buffer) -> None:
    """A column of R is as long as its matrix's, and its last element is what is new in it."""
    shape, real = r.layout.shape[:-1], dtypes.real_of(r.dtype)
    lengths, codes = builder.scratch(shape, real), builder.scratch(r.batch, INT32)
    if not lengths.layout.size:
        return
    sizes = Source.of("SizeInTriangle", [r.T.buffer, r.side(Part.LOWER)], r.layout.shape, FUNCTORS)
    fold_last(builder, lengths, "Hypot", sizes, real)
    numbers = Position((0,) * len(r.batch) + (1,), 1)
    inputs: list[Input] = [r.diagonal(), lengths, Constant.of(tolerance, real), numbers]
    fold_last(builder, codes, "LeastCode", Source.of("IfDependent", inputs, shape, FUNCTORS), INT32)
    merge(builder, infos, codes)
