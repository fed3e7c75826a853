"""Rows of the solver family. The matrices are well conditioned, so that results can be compared."""

import numpy as np
import torch
from pydantic import ValidationError

from baracuda_actor import LinAlgError
from tests.ops.inputs import COMPLEX, INF, NAN, REALS, VIEWS, Input, given, varied
from tests.ops.rows import Op, call

DTYPES = REALS + COMPLEX
SHAPES = [(1, 1), (7, 7), (111, 111), (5, 1, 1), (2, 3, 32, 32), (3, 33, 33), (2, 300, 300)]
EMPTY_SHAPES = [(0, 0), (0, 3, 3), (2, 0, 0)]
MANY = (66_000, 2, 2)


def _unitary(rng, shape, dtype):
    """In PyTorch, whose threads can be limited. NumPy's crawl when tests run side by side."""
    return torch.linalg.qr(torch.from_numpy(varied(rng, shape, dtype))).Q


def _with_spectrum(rng, shape, dtype, spectrum):
    basis = _unitary(rng, shape, dtype)
    matrices = basis * torch.from_numpy(spectrum)[..., None, :] @ basis.mH
    return ((matrices + matrices.mH) / 2).numpy()


def definite(rng, shape, dtype):
    return _with_spectrum(rng, shape, dtype, rng.uniform(1, 3, shape[:-1]))


def hermitian(rng, shape, dtype):
    return _with_spectrum(rng, shape, dtype, rng.uniform(-3, 3, shape[:-1]))


def degenerate(rng, shape, dtype):
    return _with_spectrum(rng, shape, dtype, rng.integers(0, 3, shape[:-1]))


def regular(rng, shape, dtype):
    """Neither symmetric nor heavy on the diagonal, so that it needs pivoting."""
    return (_unitary(rng, shape, dtype) @ torch.from_numpy(definite(rng, shape, dtype))).numpy()


def lower_only(rng, shape, dtype):
    return np.where(np.tri(shape[-1], dtype=bool), definite(rng, shape, dtype), NAN)


def upper_only(rng, shape, dtype):
    return lower_only(rng, shape, dtype).mT


def spoiled(position, value, shape=(4, 3, 3), dtype="float32"):
    """Identity matrices, one of which has `value` in the middle."""
    matrices = np.broadcast_to(np.eye(shape[-1]), shape).copy()
    matrices[(*position, 1, 1)] = value
    return given(matrices, dtype)


def mistakes(*rest):
    yield call(Input((3, 4)), *rest).refused("square")
    yield call(Input((3,)), *rest).refused("square")
    yield call(Input((3, 3), "float16"), *rest).refused("float16")
    yield call(Input((3, 3), "int32"), *rest).refused("int32")
    yield call(spoiled((), NAN, (3, 3)), *rest).raises("the matrix holds NaN", LinAlgError)
    yield call(spoiled((2,), INF), *rest).raises("matrix 2 of the batch holds NaN", LinAlgError)
    nested = spoiled((1, 0), NAN, (2, 2, 3, 3))
    yield call(nested, *rest).raises(r"matrix \(1, 0\) of the batch holds NaN", LinAlgError)


def factorisations(fill):
    yield from (call(Input(shape, fill=fill)) for shape in (*SHAPES, *EMPTY_SHAPES, MANY))
    yield call(Input((2, 300, 300), "complex128", fill))
    yield from (call(Input((3, 7, 7), "float32", fill, layout)) for layout in VIEWS)
    yield call(Input((2, 3, 7, 7), "complex64", fill, "batches_swapped"))
    yield call(Input((7, 7), "complex64", fill, "transposed"))
    yield from mistakes()


def triangles(**upper):
    def basic(dtype):
        for shape in [(19, 19), (5, 7, 7), (2, 65, 65)]:
            yield call(Input(shape, dtype, lower_only))
            yield call(Input(shape, dtype, upper_only), **upper)

    return basic


def choleskys():
    yield from factorisations(definite)
    for shape in [(7, 7), (2, 3, 7, 7), *EMPTY_SHAPES]:
        yield call(Input(shape, fill=definite), check=False)
    yield call(spoiled((), -1, (3, 3))).refused("the matrix is not positive.*order 2", LinAlgError)
    yield call(spoiled((3,), 0), upper=True).refused("matrix 3 .*order 2", LinAlgError)
    yield call(spoiled((1,), -1, (2, 300, 300))).refused("matrix 1 .*order 2", LinAlgError)


def eighs():
    yield from factorisations(hermitian)
    yield from (call(Input(shape, fill=degenerate)) for shape in [(40, 40), (3, 7, 7)])
    yield call(given(np.zeros((4, 4))))
    yield call(Input((3, 3)), UPLO="X").refused("UPLO", ValidationError)


def system(matrices, sides, dtype="float32", layouts=("dense", "dense"), **options):
    a, b = Input(matrices, dtype, regular, layouts[0]), Input(sides, dtype, varied, layouts[1])
    return call(a, b, **options)


def solve_basic(dtype):
    for batch in [(), (5,)]:
        yield system((*batch, 19, 19), (*batch, 19, 3), dtype)
        yield system((*batch, 19, 19), (*batch, 3, 19), dtype, left=False)
        yield system((*batch, 19, 19), (*batch, 19), dtype)


def solves():
    yield from (system(shape, (*shape[:-1], 5)) for shape in (*SHAPES, *EMPTY_SHAPES, MANY))
    yield system((2, 300, 300), (2, 4, 300), "complex128", left=False)
    for matrices, sides in [
        ((3, 7, 7), (7,)),
        ((3, 7, 7), (7, 2)),
        ((7, 7), (3, 7, 2)),
        ((2, 1, 7, 7), (3, 7, 2)),
        ((2, 1, 70, 70), (3, 70, 2)),
        ((7, 7, 7), (7, 7)),  # Seven vectors, by PyTorch's rule.
        ((7, 7), (7, 4097)),
        ((7, 7), (7, 0)),
        ((7, 7), (0, 7, 2)),
    ]:
        yield system(matrices, sides)
    yield system((2, 1, 7, 7), (3, 2, 7), left=False)
    yield from (system((3, 7, 7), (3, 7, 2), layouts=(layout, layout)) for layout in VIEWS)
    yield system((7, 7), (7, 2), check=False)
    yield system((2, 1, 7, 7), (3, 7, 2), check=False)
    yield call(given([[0, 1], [1, 0]]), given([2, 3]))
    yield from mistakes(Input((3,)))
    yield call(spoiled((), 0, (3, 3)), Input((3,))).refused("the matrix is singular", LinAlgError)
    yield call(spoiled((2,), 0), Input((3,))).refused("matrix 2 .*pivot 2", LinAlgError)
    large = spoiled((1,), 0, (2, 300, 300))
    yield call(large, Input((300,))).refused("matrix 1 .*pivot 2", LinAlgError)
    yield system((3, 3), (4, 2)).refused("does not fit")
    yield system((3, 3), ()).refused("does not fit")
    yield system((3, 3), (3,), left=False).refused("left=False")
    yield system((2, 3, 3), (4, 3, 1)).refused("do not broadcast")
    yield call(Input((3, 3)), Input((3,), "float64")).refused("B is float64")


def cholesky(matrices, *, upper=False, check=True):
    function = torch.linalg.cholesky if check else torch.linalg.cholesky_ex
    return function(matrices, upper=upper)


def solve(matrices, sides, *, left=True, check=True):
    return (torch.linalg.solve if check else torch.linalg.solve_ex)(matrices, sides, left=left)


def eigh_invariants(values, vectors):
    """Eigenvectors are not unique, but they must be orthonormal and rebuild the matrix."""
    rebuilt = vectors * values[..., None, :] @ vectors.mH
    return [values.to(vectors.dtype), rebuilt, vectors.mH @ vectors]


def error(eps, expected, matrices, *args, **kwargs):
    """LAPACK's bounds have this form: the order, times epsilon, times the norm."""
    norm = expected.abs().max() if expected.numel() else 0.0
    return 8 * (matrices.shape[-1] + 4) * eps.computed * norm


OPS = [
    Op("cholesky", cholesky, DTYPES, triangles(upper=True), choleskys(), error),
    Op("solve", solve, DTYPES, solve_basic, solves(), error),
    Op(
        "eigh",
        torch.linalg.eigh,
        DTYPES,
        triangles(UPLO="U"),
        eighs(),
        error,
        eigh_invariants,
    ),
]
