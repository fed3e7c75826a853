"""Rows of the factorisations. Orders up to 64 take our own kernels, and others a library's."""

import numpy as np
import torch
from pydantic import ValidationError

from baracuda_actor import LinAlgError
from tests.ops.inputs import COMPLEX, INF, NAN, REALS, VIEWS, Input, given
from tests.ops.rows import Op, call
from tests.ops.samples.matrices import (
    definite,
    degenerate,
    error,
    hermitian,
    lower_only,
    regular,
    rotation,
    spaced,
    spoiled,
    upper_only,
)

DTYPES = REALS + COMPLEX
SHAPES = [(1, 1), (7, 7), (111, 111), (5, 1, 1), (2, 3, 32, 32), (3, 33, 33), (2, 300, 300)]
EMPTY_SHAPES = [(0, 0), (0, 3, 3), (2, 0, 0)]
MANY = (66_000, 2, 2)
OBLONGS = [(7, 1), (1, 7), (3, 64, 19), (3, 19, 64), (2, 111, 70), (70, 111), (9, 300, 7)]
OBLONGS += [(9, 7, 300), (3, 0), (2, 0, 3), (111, 0)]


def mistakes(*rest, square=True):
    if square:
        yield call(Input((3, 4)), *rest).refused("square")
    yield call(Input((3,)), *rest).refused("matrices")
    yield call(Input((3, 3), "float16"), *rest).raises("float16")
    yield call(Input((3, 3), "int32"), *rest).refused("int32")
    yield call(spoiled((), NAN, (3, 3)), *rest).raises("the matrix holds NaN", LinAlgError)
    yield call(spoiled((2,), INF), *rest).raises("matrix 2 of the batch holds NaN", LinAlgError)
    nested = spoiled((1, 0), NAN, (2, 2, 3, 3))
    yield call(nested, *rest).raises(r"matrix \(1, 0\) of the batch holds NaN", LinAlgError)


def factorisations(fill, *, square=True, shapes=(*SHAPES, MANY)):
    oblongs = [] if square else OBLONGS
    yield from (call(Input(shape, fill=fill)) for shape in (*shapes, *EMPTY_SHAPES, *oblongs))
    yield from (call(Input((3, 7, 7), "float32", fill, layout)) for layout in VIEWS)
    yield call(Input((2, 3, 7, 7), "complex64", fill, "batches_swapped"))
    yield call(Input((2, 70, 70), "complex64", fill, "transposed"))
    yield from mistakes(square=square)
    large = spoiled((1,), NAN, (2, 70, 70))
    yield call(large).raises("matrix 1 of the batch holds NaN", LinAlgError)


def of_shapes(fill, *shapes):
    return lambda dtype: (call(Input(shape, dtype, fill)) for shape in shapes)


squares = of_shapes(regular, (19, 19), (2, 64, 64), (65, 65), (2, 65, 65))
oblongs = of_shapes(regular, (19, 7), (2, 33, 64), (2, 70, 65), (65, 70))


def triangles(**upper):
    def basic(dtype):
        for shape in [(19, 19), (5, 7, 7), (2, 65, 65)]:
            yield call(Input(shape, dtype, lower_only))
            yield call(Input(shape, dtype, upper_only), **upper)

    return basic


def unchecked(fill):
    for shape in [(7, 7), (2, 3, 7, 7), (2, 70, 70), *EMPTY_SHAPES]:
        yield call(Input(shape, fill=fill), check=False)


def singulars(*rest):
    yield call(spoiled((), 0, (3, 3)), *rest).refused("the matrix is singular", LinAlgError)
    yield call(spoiled((2,), 0), *rest).refused("matrix 2 .*pivot 2", LinAlgError)


def choleskys():
    yield from (*factorisations(definite), *unchecked(definite))
    yield call(Input((2, 300, 300), "complex128", definite))
    yield call(spoiled((), -1, (3, 3))).refused("the matrix is not positive.*order 2", LinAlgError)
    yield call(spoiled((3,), 0), upper=True).refused("matrix 3 .*order 2", LinAlgError)
    yield call(spoiled((1,), -1, (2, 300, 300))).refused("matrix 1 .*order 2", LinAlgError)


def eliminations(*, square):
    yield from (*factorisations(regular, square=square), *unchecked(regular), *singulars())
    yield call(given([[0, 1], [1, 0]]))
    yield call(spoiled((1,), 0, (2, 70, 70))).refused("matrix 1 .*pivot 2", LinAlgError)


def slogdets():
    yield from factorisations(regular)
    yield from (call(spoiled((1,), value)) for value in (0, -1))
    yield call(spoiled((1,), 0, (2, 70, 70), "complex64"))
    yield call(given(1e30 * np.eye(70)))


def qrs():
    yield from factorisations(regular, square=False)
    for shape in [(7, 3), (2, 3, 7), (9, 70, 3), (2, 111, 7), (70, 111), (3, 0), (70, 0)]:
        yield from (call(Input(shape, fill=regular), mode) for mode in ("complete", "r"))
    yield call(given(np.zeros((4, 3))))
    yield call(Input((3, 3)), mode="full").refused("mode", ValidationError)


def svds(*, has_vectors):
    yield from factorisations(regular, square=False)
    yield from (call(Input(shape, fill=degenerate)) for shape in [(40, 40), (3, 7, 7), (70, 70)])
    yield call(given(np.zeros((4, 3))))
    for shape in OBLONGS if has_vectors else ():
        yield call(Input(shape, "complex64", regular), full_matrices=False)


def eighs():
    yield from factorisations(hermitian)
    yield from (call(Input(shape, fill=degenerate)) for shape in [(40, 40), (3, 7, 7)])
    yield call(Input((2, 300, 300), "complex128", hermitian))
    yield call(given(np.zeros((4, 4))))
    yield call(Input((3, 3)), UPLO="X").refused("UPLO", ValidationError)


def eigs():
    yield from factorisations(rotation, shapes=[(1, 1), (7, 7), (5, 1, 1), (111, 111)])
    yield from (call(given(x)) for x in ([[0, -1], [1, 0]], [[2, 1], [0, 3]], np.zeros((3, 3))))


def truncation_basic(dtype):
    yield call(Input((5, 40, 7), dtype, spaced), 3)


def truncations():
    for shape, rank in [((1, 1), 1), ((7, 7), 7), ((2, 3, 111, 9), 1), ((0, 5, 3), 2)]:
        yield call(Input(shape, fill=spaced), rank)
    yield from (call(Input((3, 9, 4), "float32", spaced, layout), 2) for layout in VIEWS)
    yield call(Input((3, 4)), 1).raises("wide")
    yield from (call(Input((4, 3)), rank).raises("from 1 to 3") for rank in (0, 4))
    yield call(Input((4, 3), "complex64"), 1).raises("complex64")
    yield call(spoiled((2,), NAN), 1).raises("matrix 2 of the batch holds NaN", LinAlgError)


def checking(name):
    def reference(*args, check=True, **kwargs):
        return getattr(torch.linalg, name if check else f"{name}_ex")(*args, **kwargs)

    return reference


def svd_truncated(matrices, rank):
    u, s, vh = torch.linalg.svd(matrices, full_matrices=False)
    return u[..., :rank], s[..., :rank], vh[..., :rank, :]


def lu_invariants(factors, pivots, *info):
    """Libraries differ in how they compare complex pivots, but all must rebuild the matrix."""
    p, lower, upper = torch.lu_unpack(factors, pivots.int())
    return [p @ lower @ upper, *(x.to(factors.dtype) for x in info)]


def eigh_invariants(values, vectors):
    """Eigenvectors are not unique, but they must be orthonormal and rebuild the matrix."""
    rebuilt = vectors * values[..., None, :] @ vectors.mH
    return [values.to(vectors.dtype), rebuilt, vectors.mH @ vectors]


def eig_invariants(values, vectors):
    rebuilt = torch.linalg.solve(vectors, vectors * values[..., None, :], left=False)
    return [rebuilt, torch.linalg.vector_norm(vectors, dim=-2).to(vectors.dtype)]


def svd_invariants(u, s, vh):
    count = s.shape[-1]
    rebuilt = u[..., :count] * s[..., None, :] @ vh[..., :count, :]
    return [s.to(u.dtype), rebuilt, u.mH @ u, vh @ vh.mH]


def slogdet_error(eps, expected, matrices):
    """Each of its terms is a logarithm, whose error does not shrink with it."""
    return 2 * (matrices.shape[-1] + 4) * eps.computed * (4 + expected.abs())


linalg, either = torch.linalg, triangles(UPLO="U")
unpivoted = call(Input((3, 3)), pivot=False).raises("pivot=False")
OPS = [
    Op("cholesky", checking("cholesky"), DTYPES, triangles(upper=True), choleskys(), error),
    Op(
        "lu_factor",
        checking("lu_factor"),
        DTYPES,
        oblongs,
        [*eliminations(square=False), unpivoted],
        error,
        lu_invariants,
    ),
    Op("inv", checking("inv"), DTYPES, squares, eliminations(square=True), error),
    Op("slogdet", linalg.slogdet, DTYPES, squares, slogdets(), slogdet_error),
    Op("geqrf", torch.geqrf, DTYPES, oblongs, factorisations(regular, square=False), error),
    Op("qr", linalg.qr, DTYPES, oblongs, qrs(), error),
    Op("svd", linalg.svd, DTYPES, oblongs, svds(has_vectors=True), error, svd_invariants),
    Op("svdvals", linalg.svdvals, DTYPES, oblongs, svds(has_vectors=False), error),
    Op(
        "svd_truncated",
        svd_truncated,
        REALS,
        truncation_basic,
        truncations(),
        error,
        svd_invariants,
    ),
    Op("eigh", linalg.eigh, DTYPES, either, eighs(), error, eigh_invariants),
    Op("eigvalsh", linalg.eigvalsh, DTYPES, either, eighs(), error),
    Op("eig", linalg.eig, DTYPES, of_shapes(rotation, (2, 19, 19)), eigs(), error, eig_invariants),
]
