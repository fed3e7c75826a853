"""Rows of the linear systems, and of the ops that take a factorisation."""

import itertools

import numpy as np
import torch
from pydantic import ValidationError

from baracuda_actor import LinAlgError
from tests.ops.inputs import VIEWS, Input, given, varied
from tests.ops.rows import Op, call
from tests.ops.samples.matrices import error, lower_only, part_of, regular, spoiled, upper_only
from tests.ops.samples.solver import (
    DTYPES,
    EMPTY_SHAPES,
    MANY,
    OBLONGS,
    SHAPES,
    checking,
    mistakes,
    singulars,
)

BOTH = (False, True)
SIZES = [(19, 19), (2, 64, 64), (65, 65), (2, 65, 65)]
BROADCASTS = [
    ((*matrices, n, n), (*sides, n, count))
    for n in (7, 70)
    for matrices, sides, count in [
        ((3,), (), 2),
        ((), (3,), 2),
        ((2, 1), (3,), 2),
        ((), (), 111),
        ((), (), 0),
        ((), (0,), 2),
    ]
]
PAIRS = [(shape, (*shape[:-1], 5)) for shape in (*SHAPES, *EMPTY_SHAPES, MANY)] + BROADCASTS


def sides_of(shape, left, count=3):
    return (*shape[:-1], count) if left else (*shape[:-2], count, shape[-2])


def system(matrices, sides, dtype="float32", layouts=("dense", "dense"), fill=regular, **options):
    a, b = Input(matrices, dtype, fill, layouts[0]), Input(sides, dtype, varied, layouts[1])
    return call(a, b, **options)


def systems(**options):
    yield from (system(*pair, **options) for pair in PAIRS)
    for n, layout in itertools.product((7, 70), VIEWS):
        yield system((3, n, n), (3, n, 2), layouts=(layout, layout), **options)
    yield system((3, 3), (4, 2), **options).refused("does not fit")
    yield system((3, 3), (), **options).refused("does not fit")
    yield system((2, 3, 3), (4, 3, 1), **options).refused("do not broadcast")


def solve_basic(dtype):
    for shape in SIZES:
        yield system(shape, sides_of(shape, True), dtype)
        yield system(shape, sides_of(shape, False), dtype, left=False)
        yield system(shape, shape[:-1], dtype)


def solves():
    yield from (*systems(), *mistakes(Input((3,))), *singulars(Input((3,))))
    yield system((2, 300, 300), (2, 4, 300), "complex128", left=False)
    yield system((3, 7, 7), (7,))
    yield system((7, 7, 7), (7, 7))  # Seven vectors, by PyTorch's rule.
    yield system((7, 7), (7, 4097))
    yield system((2, 1, 7, 7), (3, 2, 7), left=False)
    yield system((7, 7), (7, 2), check=False)
    yield system((2, 1, 7, 7), (3, 7, 2), check=False)
    yield call(given([[0, 1], [1, 0]]), given([2, 3]))
    large = spoiled((1,), 0, (2, 300, 300))
    yield call(large, Input((300,))).refused("matrix 1 .*pivot 2", LinAlgError)
    yield system((3, 3), (3,), left=False).refused("left=False")
    yield call(Input((3, 3)), Input((3,), "float64")).refused("B is float64")


def lstsq_basic(dtype):
    for shape in [(19, 7), (2, 33, 64), (2, 70, 65), (65, 70)]:
        yield system(shape, sides_of(shape, True), dtype)


def lstsqs():
    for shape in (*OBLONGS, (7, 7), (0, 3, 2), MANY):
        yield system(shape, sides_of(shape, True))
    for shape in [(9, 4), (4, 9), (111, 70)]:
        yield system((3, *shape), (3, shape[0]))
        yield system((1, *shape), (3, shape[0], 2), driver="gels")
    yield from (system((3, 9, 4), (3, 9, 2), layouts=(layout, layout)) for layout in VIEWS)
    yield from mistakes(Input((3,)), square=False)
    dependent = np.array([[1, 2, 0.1], [2, 4, 0.7], [3, 6, 0.3], [0.1, 0.2, 5]])
    for matrix in (dependent, dependent.T):
        sample = call(given(matrix), Input(matrix.shape[:1]))
        yield sample.raises("lacks full rank .*vector 2,", LinAlgError)
    large = spoiled((1,), 0, (2, 111, 70))
    yield call(large, Input((111,))).raises("matrix 1 .*vector 2,", LinAlgError)
    near = given([[1, 1], [0, 0.01]])
    yield call(near, Input((2,)), 0.1).raises("lacks full rank", LinAlgError)
    yield call(near, Input((2,)), -1.0).raises("rcond")
    yield system((4, 3), (3, 2)).refused("does not fit")
    yield system((4, 3), (4, 2), driver="gelsd").raises("driver", ValidationError)


def triangular(matrices, sides, dtype="float32", *, upper=False, **options):
    fill = upper_only if upper else lower_only
    return system(matrices, sides, dtype, fill=fill, upper=upper, **options)


def triangular_basic(dtype):
    for shape, upper, left in itertools.product(SIZES[::2], BOTH, BOTH):
        yield triangular(shape, sides_of(shape, left), dtype, upper=upper, left=left)
    yield triangular(SIZES[1], SIZES[1], dtype, unitriangular=True)
    yield triangular(SIZES[3], SIZES[3], dtype, upper=True, left=False, unitriangular=True)


def triangulars():
    yield from systems(fill=lower_only, upper=False)
    yield triangular((70, 70), (70, 1))
    yield triangular((70, 70), (70, 3), layouts=("transposed", "transposed"))
    yield triangular((3, 3), (3,)).refused("does not fit")
    yield call(Input((3, 4)), Input((3, 1)), upper=True).refused("square")
    yield call(Input((3, 3)), Input((3, 1))).refused("upper", ValidationError)


def with_factor_last(sample):
    return call(*sample.args[::-1], **sample.kwargs)


def cholesky_solve_basic(dtype):
    for shape, upper in itertools.product(SIZES, BOTH):
        yield with_factor_last(triangular(shape, sides_of(shape, True), dtype, upper=upper))


def cholesky_solves():
    yield from (with_factor_last(triangular(*pair)) for pair in PAIRS)
    for layout in VIEWS:
        yield with_factor_last(triangular((3, 7, 7), (3, 7, 2), layouts=(layout, layout)))
    yield with_factor_last(triangular((3, 3), (4, 2))).refused("does not fit")


def factored(matrices, sides, dtype="float32", layout="dense", **options):
    lu, pivots = (part_of(torch.linalg.lu_factor, i, matrices, dtype) for i in (0, 1))
    factors = Input(matrices, dtype, lu, layout), Input(matrices[:-1], "int32", pivots, layout)
    return call(*factors, Input(sides, dtype), **options)


def lu_solve_basic(dtype):
    for shape, left, adjoint in itertools.product(SIZES[::3], BOTH, BOTH):
        yield factored(shape, sides_of(shape, left), dtype, left=left, adjoint=adjoint)
    yield factored((65, 65), (65, 3), dtype, adjoint=True)


def lu_solves():
    yield from (factored(*pair) for pair in PAIRS if pair[0] != MANY)
    for n, layout in itertools.product((7, 70), ("transposed", "stepped", "flipped")):
        yield factored((3, n, n), (3, n, 2), layout=layout)
    lu, sides = Input((2, 3, 3), fill=regular), Input((3, 1))
    for bad in (0, 4, -(2**31)):
        pivots = given([[1, 2, 3], [1, bad, 3]], "int32")
        yield call(lu, pivots, sides).raises("matrix 1 .*pivots", LinAlgError)
    yield call(lu, Input((3,), "int32"), sides).refused(r"pivots has shape \(3,\)")
    yield call(lu, Input((2, 3)), sides).raises("pivots is float32")


def reflected(matrices, other, dtype="float32", layout="dense", **options):
    packed, taus = (part_of(torch.geqrf, i, matrices, dtype) for i in (0, 1))
    shape = (*matrices[:-2], min(matrices[-2:]))
    factors = Input(matrices, dtype, packed, layout), Input(shape, dtype, taus, layout)
    return call(*factors, Input(other, dtype, layout=layout), **options)


def ormqr_basic(dtype):
    for shape, left, transpose in itertools.product([(19, 7), (2, 70, 65)], BOTH, BOTH):
        yield reflected(shape, sides_of(shape, left), dtype, left=left, transpose=transpose)


def ormqrs():
    for shape in (*OBLONGS, (1, 1), (0, 3, 2), MANY):
        yield reflected(shape, sides_of(shape, True))
    yield from (reflected((19, 7), (19, count)) for count in (0, 111))
    for n, layout in itertools.product((7, 70), ("transposed", "stepped", "flipped")):
        yield reflected((3, n, 5), (3, n, 2), layout=layout)
    packed, taus, other = reflected((2, 7, 5), (2, 7, 3)).args
    yield call(packed, given([[1.5, 1.2]] * 2), other)
    yield call(packed, Input((2, 6)), other).raises("tau has shape")
    yield call(packed, taus, Input((2, 6, 3))).refused("does not fit")
    yield call(packed, taus, Input((7, 3))).refused("does not fit")


def lstsq(matrices, sides, rcond=None, *, driver=None):
    if not matrices.numel():  # PyTorch leaves what was in its buffer.
        return matrices.mT @ sides
    return torch.linalg.lstsq(matrices, sides, driver="gels").solution


def lu_solve(factors, pivots, sides, **options):
    return torch.linalg.lu_solve(factors, pivots.int(), sides, **options)


def ormqr(packed, taus, other, **options):
    """With fewer factors than columns, PyTorch wants the columns cut too."""
    return torch.ormqr(packed[..., : taus.shape[-1]], taus, other, **options)


linalg = torch.linalg
OPS = [
    Op("solve", checking("solve"), DTYPES, solve_basic, solves(), error),
    Op("lstsq", lstsq, DTYPES, lstsq_basic, lstsqs(), error),
    Op("solve_triangular", linalg.solve_triangular, DTYPES, triangular_basic, triangulars(), error),
    Op(
        "cholesky_solve",
        torch.cholesky_solve,
        DTYPES,
        cholesky_solve_basic,
        cholesky_solves(),
        error,
    ),
    Op("lu_solve", lu_solve, DTYPES, lu_solve_basic, lu_solves(), error),
    Op("ormqr", ormqr, DTYPES, ormqr_basic, ormqrs(), error),
]
