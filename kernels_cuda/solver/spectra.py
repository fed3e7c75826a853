"""Plans eigenvalues and singular values."""

from baracuda_protocol import Eig, Svd, Svdvals, dtypes
from baracuda_protocol.solver import Hermitian
from kernels_cuda.blas import multiply
from kernels_cuda.calls import Geev, Gesvd, Syev
from kernels_cuda.map import dense_copy, map_into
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

MIN_GRAM_ORDER = 512
"""From here cuSOLVER's own SVD is far slower than its eigensolver in twice the precision."""
_DOUBLED = {"float32": "float64", "complex64": "complex128"}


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
    if columns <= small.MAX_ORDER and small.suits_columns(tall, (rows + columns, columns)):
        _rotate(builder, tall, values, vectors, infos)
    elif vectors and columns >= MIN_GRAM_ORDER and dtypes.name_of(tall.dtype) in _DOUBLED:
        _by_gram_matrix(builder, tall, values, vectors, infos)
    else:
        _bidiagonalise(builder, tall, values, vectors, infos)
    report(request, builder, infos)


def _rotate(
    builder: Builder,
    tall: Matrices,
    values: Buffer,
    vectors: tuple[Matrices, Matrices] | None,
    infos: Buffer,
) -> None:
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
        _left_vectors(builder, products, *vectors)


def _left_vectors(builder: Builder, products: Matrices, u: Matrices, v: Matrices) -> None:
    """U is the Q of A V, which is orthonormal even where a singular value is 0."""
    reflectors = householder(builder, products, builder.scratch(products.batch, INT32))
    reflect(builder, u, reflectors, None)
    signs = Matrices.columns_of(reflectors.packed.diagonal()).T.buffer
    map_into(builder, v.buffer, "FlipIfNegative", [v.buffer, signs], header=FUNCTORS)


def _by_gram_matrix(
    builder: Builder,
    tall: Matrices,
    values: Buffer,
    vectors: tuple[Matrices, Matrices],
    infos: Buffer,
) -> None:
    """V is the eigenvectors of A's Gram matrix. Squaring loses what doubling the precision gave."""
    batch, order, wide = tall.batch, tall.sizes[1], dtypes.named(_DOUBLED[tall.dtype.name])
    work = screened(builder, tall, infos)
    doubled = Matrices(dense_copy(builder, work.buffer, wide))
    gram = Matrices.new(builder, batch, (order, order), wide)
    # The product is row-major, so column-major storage takes the transpose of the Gram matrix.
    conjugated = doubled.H.T.copied(builder) if dtypes.is_complex(wide) else doubled
    multiply(builder, gram.T.buffer, doubled.T.buffer, conjugated.buffer)
    squares = builder.scratch(values.layout.shape, dtypes.real_of(wide))
    codes = new_codes(builder, infos)
    builder.add(Syev(gram.stack(builder), True, squares.pointer, codes.pointer))
    merge(builder, infos, codes)

    def descending(buffer: Buffer) -> Buffer:
        return buffer.view(buffer.layout.narrow(-1, order - 1, order, -1))

    map_into(builder, values, "RootOrZero", [descending(squares)], header=FUNCTORS)
    v = Matrices(dense_copy(builder, descending(gram.buffer), tall.dtype))
    products = Matrices(builder.scratch(tall.layout.shape, tall.dtype))
    multiply(builder, products.buffer, work.buffer, v.buffer)
    copy(builder, vectors[1], v)
    _left_vectors(builder, products, *vectors)


def _bidiagonalise(
    builder: Builder,
    tall: Matrices,
    values: Buffer,
    vectors: tuple[Matrices, Matrices] | None,
    infos: Buffer,
) -> None:
    work, codes = screened(builder, tall, infos), new_codes(builder, infos)
    targets = (vectors[0], vectors[1].H) if vectors else ()
    found = [Matrices.new(builder, one.batch, one.sizes, one.dtype) for one in targets]
    stacks = tuple(one.stack(builder) for one in found)
    builder.add(Gesvd(work.stack(builder), stacks, values.pointer, codes.pointer))
    for target, own in zip(targets, found, strict=True):
        copy(builder, target, own)
    merge(builder, infos, codes)
