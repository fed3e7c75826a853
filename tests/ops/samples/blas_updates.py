"""Rows of BLAS with factors and scales."""

import itertools

import torch

from tests.ops.inputs import (
    COMPLEX,
    FLOAT8,
    FLOATS,
    NAN,
    REALS,
    VIEWS,
    Input,
    given,
    positive,
    spread,
)
from tests.ops.rows import Op, call
from tests.ops.samples import matrices
from tests.ops.samples.blas import ACTIVATIONS, product_error
from tests.ops.samples.blas_vectors import factor
from tests.ops.samples.matrices import lower_only, upper_only

BYTES = ("int8", "uint8")
FLOAT8_SUMS = 2**-11
"""Hopper adds runs of float8 products with 14 bits of mantissa, and cuts off the rest."""


def inputs(*shapes, dtype="float32", **options):
    return [None if shape is None else Input(shape, dtype, **options) for shape in shapes]


def with_factors(*shapes):
    """The last shape is the addend's."""

    def basic(dtype):
        yield call(*inputs(*shapes, dtype=dtype), factor(dtype), factor(dtype, -1.5))
        yield call(*inputs(*shapes[:-1], dtype=dtype))

    return basic


def updates(*shapes):
    *operands, addend = tensors = inputs(*shapes)
    yield from (call(*inputs(*shapes, layout=layout), 2, 1) for layout in VIEWS)
    yield call(*tensors, given(0.5, "float64"), 2)
    yield call(*tensors, 2, given(-1, "int32"))
    yield call(*inputs(*shapes, dtype="complex128"), given(1j, "complex64"), given(0.5))
    yield call(*operands, None, given(0.5), 3)
    for zero in (0, given(0)):
        yield call(*operands, Input(addend.shape, fill=spread(NAN, 0)), 1, zero)
    yield call(*operands, Input(()), beta=1)
    yield call(*operands, Input((111,))).raises("does not broadcast")
    yield call(*operands, Input(addend.shape, "float64")).raises("float64")
    yield call(*tensors, 1j).raises("alpha is complex64")
    yield call(*tensors, beta=Input((1,))).raises("must be one number")


def gemms():
    yield from updates((3, 7, 16), (3, 16, 8), (3, 7, 8))
    for shapes in [
        ((2, 1, 7, 19), (3, 19, 5), (2, 3, 7, 5)),
        ((3, 7, 19), (19, 5), (5,)),
        ((70_000, 2, 3), (70_000, 3, 2), (70_000, 2, 2)),
        ((7, 0), (0, 5), (7, 5)),
        ((7, 0), (0, 5), None),
        ((0, 3), (3, 5), (5,)),
    ]:
        yield call(*inputs(*shapes), 0.5, 2)
    yield call(*inputs((128, 256), (256, 64), (128, 64), dtype="bfloat16"), given(0.5), 1)
    yield call(*inputs((128, 256), (256, 64)), tf32=True)
    yield call(*inputs((3,), (3, 3))).raises("not a matrix")
    yield call(*inputs((3, 4), (3, 3))).refused("cannot be multiplied")


def gemvs():
    yield from updates((3, 7, 16), (3, 16), (3, 7))
    for shapes in [((3, 7, 19), (19,), (7,)), ((7, 19), (3, 19), (3, 7)), ((7, 0), (0,), (7,))]:
        yield call(*inputs(*shapes), 0.5, 2)
    yield call(*inputs((3, 4), (3,))).refused("does not fit")
    yield call(*inputs((3, 3), (3,), dtype="float16")).raises("float16")


def geams():
    yield from (call(*inputs((7, 9), (7, 9), layout=layout), 2, -1) for layout in VIEWS)
    yield call(*inputs((3, 1, 9), (7, 1)), given(0.5, "float64"), given(2, "int32"))
    yield call(*inputs((0, 9), (9,)))
    yield call(*inputs((3, 4), (3,))).refused("do not broadcast")
    yield call(Input((3,)), Input((3,), "float64")).raises("b is float64")


def ger_basic(dtype):
    for conjugate in (False, True):
        yield call(*inputs((7,), (111,), (7, 111), dtype=dtype), factor(dtype), conjugate)
    yield call(*inputs((7,), (16,), dtype=dtype))


def gers():
    for layout in ("offset", "stepped", "flipped", "broadcast"):
        yield call(*inputs((7,), (16,), (7, 16), layout=layout), given(0.5))
    yield from (call(*inputs(*shapes)) for shapes in [((7,), (7,), (7,)), ((0,), (7,))])
    yield call(*inputs((3, 3), (3,))).refused("not vectors")
    yield call(*inputs((3,), (4,), (2, 3, 4))).raises("does not broadcast")


def trsm_basic(dtype):
    yield call(Input((5, 19, 19), dtype, lower_only), Input((5, 19, 3), dtype), False)
    a, b = Input((70, 70), dtype, upper_only), Input((3, 70), dtype)
    yield call(a, b, True, False, True, factor(dtype))


def trsms():
    a = Input((7, 7), fill=lower_only)
    yield call(a, Input((2, 7, 3)), False, alpha=given(0.5, "float64"))
    yield call(a, Input((7, 0)), False)
    yield call(a, Input((3, 7)), False).refused("does not fit")


def scaled(sizes, dtypes, scales=((), ()), bias=None, layouts=("dense", "transposed"), **options):
    (m, k, n), sides = sizes, zip(dtypes, layouts, strict=True)
    a, b = (Input(x, d, layout=v) for x, (d, v) in zip([(m, k), (k, n)], sides, strict=True))
    size = 0.01 if dtypes[0] in BYTES else 0.3

    def scale(rng, shape, dtype):
        return size * positive(rng, shape, dtype) / 3

    def offsets(rng, shape, dtype):
        return rng.integers(-9999, 9999, shape) if dtype == "int32" else rng.normal(size=shape)

    scales = (Input(x, fill=scale) if isinstance(x, tuple) else x for x in scales)
    return call(a, b, *scales, bias and Input((n,), bias, offsets), **options)


def scaled_basic(dtype):
    for other in BYTES if dtype in BYTES else FLOAT8:
        yield scaled((19, 111, 7), (dtype, other), ((19,), (7,)), "float32")
        yield scaled((48, 64, 32), (dtype, other), out_dtype="bfloat16")


def scaleds():
    for dtypes in [("float8_e4m3fn",) * 2, ("uint8", "int8")]:
        for scales in [((19, 1), (1, 32)), ((19,), 0.02), ((1,), (32,)), (0.02, 1)]:
            yield scaled((19, 64, 32), dtypes, scales)
        yield scaled((48, 64, 32), dtypes, ((48,), (32,)), out_dtype="bfloat16")
        for activation in ACTIVATIONS:
            yield scaled((19, 64, 32), dtypes, bias="float32", activation=activation)
        for sizes in [(1, 1, 1), (1, 4097, 16), (3, 0, 16), (0, 16, 16), (300, 256, 272)]:
            yield scaled(sizes, dtypes, layouts=("dense", "dense"))
        yield from (scaled((16, 32, 16), dtypes, layouts=(x, x)) for x in VIEWS)
    for dtypes in itertools.product(BYTES, BYTES):
        yield scaled((19, 64, 7), dtypes, bias="int32", out_dtype="float16")
    top = given([[255] * 40_000], "uint8")
    yield call(top, given([[255]] * 40_000, "uint8"), 1, 1)
    yield scaled((1, 2**17, 1), BYTES).raises("131,071")
    yield scaled((3, 4, 5), ("int8", "float8_e5m2")).raises("b is float8_e5m2")
    yield scaled((3, 4, 5), ("float32", "float32")).raises("a is float32")
    yield scaled((3, 4, 5), FLOAT8, bias="int32").raises("bias is int32")
    yield scaled((3, 4, 5), BYTES, ((5,), ())).raises("scale_a has shape")
    yield scaled((3, 4, 5), BYTES, ((), (5, 1))).raises("scale_b has shape")
    yield scaled((3, 4, 5), BYTES, out_dtype="int32").raises("out_dtype")


def gemm(a, b, c=None, alpha=1, beta=0, *, tf32=False):
    product = (alpha * (a @ b)).to(a.dtype)
    return product if c is None or beta == 0 else (product + beta * c).to(a.dtype)


def gemv(a, x, y=None, alpha=1, beta=0):
    return gemm(a, x[..., None], y if y is None else y[..., None], alpha, beta)[..., 0]


def syrk(a, c=None, alpha=1, beta=0):
    return gemm(a, a.mT, c, alpha, beta)


def geam(a, b, alpha=1, beta=1):
    return alpha * a + beta * b


def ger(x, y, a=None, alpha=1, conjugate=False):
    return alpha * torch.outer(x, y.conj() if conjugate else y) + (0 if a is None else a)


def trsm(a, b, upper, left=True, unitriangular=False, alpha=1):
    options = {"upper": upper, "left": left, "unitriangular": unitriangular}
    return torch.linalg.solve_triangular(a, alpha * b, **options)


def scaled_matmul(a, b, scale_a, scale_b, bias=None, activation=None, out_dtype="float32"):
    is_exact = bias is not None and not bias.is_floating_point()
    total = a.double() @ b.double() + (bias if is_exact else 0)
    total = total * torch.as_tensor(scale_a, dtype=total.dtype).reshape(-1, 1) * scale_b
    total = ACTIVATIONS[activation](total if bias is None or is_exact else total + bias)
    return total if a.element_size() == 8 else total.to(getattr(torch, out_dtype))


def magnitude_of(reference, args, kwargs):
    """The same sums, with every term positive."""

    def size(x):
        return abs(x) if torch.is_tensor(x) or type(x) in (int, float, complex) else x

    return reference(*map(size, args), **{name: size(x) for name, x in kwargs.items()})


def error_of(reference):
    def error(eps, expected, *args, **kwargs):
        return product_error(eps, magnitude_of(reference, args, kwargs), kwargs.get("tf32"))

    return error


def scaled_error(eps, expected, a, *args, activation=None, **kwargs):
    share = FLOAT8_SUMS if a.is_floating_point() else 8 * eps.computed
    return 1.2 * share * magnitude_of(scaled_matmul, (a, *args), kwargs)


def row(reference, dtypes, basic, extra):
    return Op(reference.__name__, reference, dtypes, basic, extra, error_of(reference))


OPS = [
    row(gemm, FLOATS + COMPLEX, with_factors((19, 111), (111, 7), (19, 7)), gemms()),
    row(gemv, REALS + COMPLEX, with_factors((19, 111), (111,), (19,)), gemvs()),
    row(syrk, REALS + COMPLEX, with_factors((19, 111), (19, 19)), updates((3, 8, 16), (3, 8, 8))),
    row(
        geam,
        FLOATS + COMPLEX,
        lambda dtype: [call(*inputs((7, 111), (7, 111), dtype=dtype), factor(dtype), -1.5)],
        geams(),
    ),
    row(ger, REALS + COMPLEX, ger_basic, gers()),
    Op("trsm", trsm, REALS + COMPLEX, trsm_basic, trsms(), matrices.error),
    Op("scaled_matmul", scaled_matmul, BYTES + FLOAT8, scaled_basic, scaleds(), scaled_error),
]
