"""Rows of BLAS on vectors."""

import numpy as np
import torch

from tests.ops.inputs import COMPLEX, FLOATS, INF, NAN, WIDTHS, Input, given, small
from tests.ops.rows import Op, call

DTYPES = FLOATS + COMPLEX
STRIDED = ("offset", "stepped", "flipped")
LONG = 300_001


def vectors(count, length=111, dtype="float32", **options):
    return [Input((length,), dtype, **options)] * count


def factor(dtype, value=0.7):
    return value - 0.4j if dtype in COMPLEX else value


def row(name, reference, count, arrange=lambda dtype, *xs: xs, *extra, **options):
    """`arrange` puts the vectors among the op's other arguments."""

    def sample(*xs):
        return call(*arrange(xs[0].dtype, *xs))

    def samples():
        yield from (sample(*vectors(count, length)) for length in (*WIDTHS, LONG))
        yield from (sample(*vectors(count, layout=layout)) for layout in STRIDED)
        yield sample(*vectors(count, dtype="int32")).raises("int32")
        if count > 1:
            yield sample(Input((3,)), Input((4,))).raises("shapes of x .* differ")
            yield sample(Input((3,)), Input((3,), "float64")).raises("cast one")
        if options.get("writes"):
            yield from (sample(*[Input(shape)] * count) for shape in [(), (0,), (3, 7)])
            yield sample(*vectors(count, layout="broadcast")).raises("share memory")
        else:
            yield sample(*vectors(count, layout="broadcast"))
            yield sample(*[Input((3, 3))] * count).raises("not a vector")

    def basic(dtype):
        yield sample(*vectors(count, dtype=dtype))

    return Op(name, reference, DTYPES, basic, [*samples(), *extra], **options)


def taxicab(x):
    return x.real.abs() + x.imag.abs() if x.is_complex() else x.abs()


def rot(x, y, c, s):
    return c * x + s * y, c * y - (s.conj() if torch.is_tensor(s) else s.conjugate()) * x


def dot(x, y, conjugate=False):
    return torch.vdot(x, y) if conjugate else torch.dot(x, y)


def nrm2(x):
    """PyTorch's own squares overflow."""
    largest = x.abs().max() if len(x) else 0
    scale = largest if 0 < largest < INF else 1
    return torch.linalg.vector_norm(x / scale) * scale


def combination_error(eps, expected, *args):
    """No factor is above 2."""
    return (
        8
        * eps.computed
        * sum(x.abs() for x in args if torch.is_tensor(x) and x.shape == expected.shape)
    )


def sum_error(eps, expected, x, y=None, conjugate=False):
    return 16 * eps.computed * (expected.abs() if y is None else (x.abs() * y.abs()).sum())


def extremes():
    yield call(Input((LONG,), fill=small))
    yield call(Input((111,), "complex64", small))
    yield from (call(given(x)) for x in ([1, NAN, 0, INF, NAN], [INF, -INF], [0.0, -0.0]))
    yield call(Input((0,))).refused("empty")


def norms():
    for dtype, size in [
        ("float16", 3e4),
        ("float32", 1e37),
        ("float64", 1e300),
        ("complex128", 1e300),
    ]:
        yield from (call(given(np.array([0.6, -0.8]) * x, dtype)) for x in (size, 1 / size))
    yield call(Input((LONG,), "float64"))
    yield from (call(given(x)) for x in ([], [0, 0], [1, INF], [1, NAN]))


pair, half = vectors(2), given(0.5, "float64")
OPS = [
    row(
        "axpy",
        lambda alpha, x, y: y + alpha * x,
        2,
        lambda dtype, x, y: (factor(dtype), x, y),
        call(half, *pair),
        call(2, Input((111,), layout="broadcast"), pair[1]),
        call(1j, *pair).raises("alpha is complex64"),
        call(Input((111,)), *pair).raises("must be one number"),
        error=combination_error,
        writes=(-1,),
    ),
    row(
        "scal",
        lambda alpha, x: alpha * x,
        1,
        lambda dtype, x: (factor(dtype), x),
        call(half, pair[0]),
        call(0, given([1, NAN, INF])),
        error=combination_error,
        writes=(-1,),
    ),
    row("copy", lambda x, y: x, 2, writes=(1,)),
    row("swap", lambda x, y: (y, x), 2, writes=(0, 1)),
    row(
        "rot",
        rot,
        2,
        lambda dtype, x, y: (x, y, 0.6, factor(dtype)),
        call(*pair, half, half),
        call(*vectors(2, dtype="complex64"), half, given(0.5j, "complex64")),
        call(*pair, 0, 1),
        error=combination_error,
        writes=(0, 1),
    ),
    row(
        "dot",
        dot,
        2,
        lambda dtype, x, y: (x, y),
        *(call(*vectors(2, dtype=dtype), conjugate=True) for dtype in ("float32", *COMPLEX)),
        call(*vectors(2, 0)),
        call(*[given([1] * 4096, "bfloat16")] * 2),
        error=sum_error,
    ),
    row("nrm2", nrm2, 1, lambda dtype, x: (x,), *norms(), error=sum_error),
    row(
        "asum",
        lambda x: taxicab(x).sum(),
        1,
        lambda dtype, x: (x,),
        call(given([])),
        error=sum_error,
    ),
    row("iamax", lambda x: taxicab(x).argmax(), 1, lambda dtype, x: (x,), *extremes()),
    row("iamin", lambda x: taxicab(x).argmin(), 1, lambda dtype, x: (x,), *extremes()),
]
