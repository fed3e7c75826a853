"""Plans eigenvalues and singular values."""

from baracuda_protocol import Eig, Svd, Svdvals, dtypes
from baracuda_protocol.solver import Hermitian
from kernels_cuda.calls import Geev, Gesvd, Gesvdp, Syev
from kernels_cuda.map import map_into
from kernels_cuda.plan import UNKNOWN_FLOPS, Buffer, Builder, planner
from kernels_cuda.solver import small
from kernels_cuda.solver.householder import householder, reflect
from kernels_cuda.solver.matrices import (
    ABSENT,
    FUNCTORS,
    INT32,
    Matrices,
    Part,
    copy,
    fill_identity,
    infos_of,
    merge,
    new_codes,
    report,
    screened,
)
from kernels_cuda.source import Input

MIN_POLAR_ORDER = 512
"""From here the polar method, which is mostly matrix products, finds singular vectors sooner."""


@planner.register
def _hermitian(request: Hermitian, builder: Builder) -> None:
    source, (values, *vectors) = Matrices(builder.tensor(request.input)), builder.results
    infos = infos_of(request, builder)
    work = screened(builder, source if request.UPLO == "L" else source.H, infos, Part.LOWER)
    codes = new_codes(builder, infos)
    builder.add(Syev(work.stack(builder), bool(vectors), values.pointer, codes.pointer))
    for target in vectors:
        copy(builder, Matrices(target), work)
    merge(builder, infos, codes)
    report(request, builder, infos)


@planner.register
def _eig(request: Eig, builder: Builder) -> None:
    source, (values, vectors) = Matrices(builder.tensor(request.input)), builder.results
    infos, order = infos_of(request, builder), source.sizes[0]
    work, codes = screened(builder, source, infos), new_codes(builder, infos)
    # With a column to spare at each end, every column has neighbours to read.
    room = builder.scratch((work.layout.size + 2 * order,), work.dtype)
    before, found, after = (room.view(work.layout._replace(offset=i * order)) for i in range(3))
    columns = Matrices(found).stack(builder)
    builder.add(Geev(work.stack(builder), columns, values.pointer, codes.pointer))
    if dtypes.is_complex(work.dtype):
        copy(builder, Matrices(vectors), Matrices(found))
    else:
        inputs: list[Input] = [Matrices.columns_of(values).T.buffer, before, found, after]
        map_into(builder, vectors, "JoinPair", inputs, header=FUNCTORS)
    merge(builder, infos, codes)
    report(request, builder, infos)


@planner.register
def _singular(request: Svd | Svdvals, builder: Builder) -> None:
    source, infos = Matrices(builder.tensor(request.A)), infos_of(request, builder)
    values, vectors = builder.results[isinstance(request, Svd)], None
    is_wide = source.sizes[0] < source.sizes[1]
    if isinstance(request, Svd):
        u, vh = map(Matrices, builder.results[::2])
        vectors = (vh.H, u) if is_wide else (u, vh.H)
    tall = source.H if is_wide else source
    rows, columns = tall.sizes
    if vectors and not columns:
        fill_identity(builder, vectors[0])
        return
    is_own = columns <= small.MAX_ORDER and small.suits_columns(tall, (rows + columns, columns))
    (_rotate if is_own else _by_library)(builder, tall, values, vectors, infos)
    report(request, builder, infos)


def _rotate(
    builder: Builder,
    tall: Matrices,
    values: Buffer,
    vectors: tuple[Matrices, Matrices] | None,
    infos: Buffer,
) -> None:
    """U is the Q of A V, which is orthonormal even where a singular value is 0."""
    (rows, columns), builder.flops = tall.sizes, UNKNOWN_FLOPS
    words = tall.words(builder)
    if vectors is None:
        words += 2 * ABSENT
    else:
        products = Matrices(builder.scratch(tall.layout.shape, tall.dtype))
        words += [*products.words(builder), *vectors[1].words(builder)]
    words += [rows, columns, values.pointer, infos.pointer]
    tile = (rows + columns * (vectors is not None), columns)
    small.launch_each(builder, "jacobi", "Jacobi", tall, words, tile)
    if vectors is not None:
        u, v = vectors
        reflectors = householder(builder, products, builder.scratch(tall.batch, INT32))
        reflect(builder, u, reflectors, None)
        signs = Matrices.columns_of(reflectors.packed.diagonal()).T.buffer
        map_into(builder, v.buffer, "FlipIfNegative", [v.buffer, signs], header=FUNCTORS)


def _by_library(
    builder: Builder,
    tall: Matrices,
    values: Buffer,
    vectors: tuple[Matrices, Matrices] | None,
    infos: Buffer,
) -> None:
    work, codes = screened(builder, tall, infos), new_codes(builder, infos)
    if vectors and tall.sizes[1] >= MIN_POLAR_ORDER:
        routine: type[Gesvd] = Gesvdp
        targets = [*vectors]
    else:
        routine, targets = Gesvd, [vectors[0], vectors[1].H] if vectors else []
    found = [Matrices.new(builder, one.batch, one.sizes, one.dtype) for one in targets]
    stacks = tuple(one.stack(builder) for one in found)
    builder.add(routine(work.stack(builder), stacks, values.pointer, codes.pointer))
    for target, own in zip(targets, found, strict=True):
        copy(builder, target, own)
    merge(builder, infos, codes)
