"""Plans the Cholesky, LU and QR factorisations, and what follows directly from them."""

from baracuda_protocol import Cholesky, Geqrf, Inv, LuFactor, Qr, Slogdet
from kernels_cuda.folding import fold_last
from kernels_cuda.map import map_into
from kernels_cuda.plan import Builder, planner
from kernels_cuda.solver.elimination import cholesky, lu, lu_solve
from kernels_cuda.solver.householder import Reflectors, householder, reflect
from kernels_cuda.solver.matrices import (
    FUNCTORS,
    Matrices,
    Part,
    copy,
    fill_identity,
    infos_of,
    report,
)
from kernels_cuda.source import Position, Source


@planner.register
def _cholesky(request: Cholesky, builder: Builder) -> None:
    source, target = Matrices(builder.tensor(request.input)), Matrices(builder.results[0])
    infos = infos_of(request, builder)
    # The transpose of a Hermitian matrix has the transposed factors.
    cholesky(builder, *((target.T, source.T) if request.upper else (target, source)), infos)
    report(request, builder, infos)


@planner.register
def _lu_factor(request: LuFactor, builder: Builder) -> None:
    (target, pivots, *_), infos = builder.results, infos_of(request, builder)
    lu(builder, Matrices(builder.tensor(request.A)), infos, Matrices(target), pivots)
    report(request, builder, infos)


@planner.register
def _inv(request: Inv, builder: Builder) -> None:
    source, infos = Matrices(builder.tensor(request.A)), infos_of(request, builder)
    fill_identity(builder, identity := Matrices.new(builder, (), source.sizes, source.dtype))
    lu_solve(builder, Matrices(builder.results[0]), *lu(builder, source, infos), identity)
    report(request, builder, infos)


@planner.register
def _slogdet(request: Slogdet, builder: Builder) -> None:
    (sign, size), infos = builder.results, infos_of(request, builder)
    factors, pivots = lu(builder, Matrices(builder.tensor(request.A)), infos)
    diagonal, shape = factors.diagonal(), pivots.layout.shape
    rows = Position((0,) * len(factors.batch) + (1,), 1)
    phases = Source.of("Phase", [diagonal, pivots, rows], shape, FUNCTORS)
    fold_last(builder, sign, "Prod", phases, sign.dtype)
    fold_last(builder, size, "Sum", Source.of("LogSize", [diagonal], shape, FUNCTORS), size.dtype)
    map_into(builder, infos, "OnlyNotFinite", [infos], header=FUNCTORS)
    report(request, builder, infos)


@planner.register
def _geqrf(request: Geqrf, builder: Builder) -> None:
    (packed, taus), infos = builder.results, infos_of(request, builder)
    source = Matrices(builder.tensor(request.input))
    householder(builder, source, infos, Reflectors(Matrices(packed), taus))
    report(request, builder, infos)


@planner.register
def _qr(request: Qr, builder: Builder) -> None:
    (q, r), infos = map(Matrices, builder.results), infos_of(request, builder)
    reflectors = householder(builder, Matrices(builder.tensor(request.A)), infos)
    copy(builder, r, reflectors.packed.corner(*r.sizes), Part.UPPER)
    reflect(builder, q, reflectors, None)
    report(request, builder, infos)
