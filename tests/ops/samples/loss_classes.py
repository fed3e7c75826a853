"""Rows of the losses whose targets name classes."""

from torch.nn import functional

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import FLOATS, Input, below, given, not_finite, positive, spread, varied
from tests.ops.rows import Op, call

SAMPLES, CLASSES = 6, 7


def scores(dtype="float32", fill=varied):
    return Input((SAMPLES, CLASSES), dtype, fill)


def targets(*values):
    return given(values or (0, 6, 3, 3, 1, 5), "int64")


def weights(dtype="float32"):
    return Input((CLASSES,), dtype, positive)


def error(precision, expected, *args, **kwargs):
    """Terms of about 10 may cancel. It does not grow with the scores."""
    return 8 * precision.computed * (10 + expected.abs())


def likelihood_basic(dtype):
    yield call(scores(dtype), targets(0, 6, -100, 3, 3, 5))


def likelihoods():
    yield call(scores(), targets(), weights(), ignore_index=3)
    yield call(scores(), targets(*[-100] * SAMPLES))
    yield call(scores(fill=not_finite), targets(1, 2, 0, -100, 6, 5), reduction="none")
    yield call(Input((0, CLASSES)), Input((0,), "int64"))
    yield call(Input((CLASSES,)), targets(4), reduction="none")
    pixels = Input((2, 3, 5), "int64", below(CLASSES))
    yield call(Input((2, CLASSES, 3, 5), layout="transposed"), pixels, weights(), reduction="sum")
    yield call(scores(), targets(0, 1)).refused(r"target has shape \(2,\), not \(6,\)")
    yield call(scores(), targets(), Input((6,))).refused("weight has shape")
    yield call(scores("int64"), targets()).refused("dtype is int64")
    yield call(Input(()), given(0, "int64")).refused("no classes")
    yield call(scores(), targets(), size_average=False).raises("size_average")
    for bad in (-1, CLASSES):
        sample = call(scores(), targets(0, 1, bad, 3, 4, 5))
        yield sample.refused(f"target {bad} is outside the 7 classes", IndexOutOfRangeError)


def cross_entropies():
    chances = scores(fill=lambda rng, shape, dtype: rng.dirichlet([1] * CLASSES, SAMPLES))
    yield call(scores(fill=spread(1e5, 2)), targets())
    yield call(scores(), targets(), weights(), ignore_index=3, label_smoothing=0.2)
    yield call(scores(), chances, weights(), label_smoothing=0.2)
    yield call(scores("bfloat16"), chances, reduction="none")
    yield call(scores(), targets(), label_smoothing=1.5).refused("label_smoothing")
    yield call(scores(), Input((SAMPLES,))).refused("holds probabilities")
    yield call(scores(), chances, ignore_index=0).refused("ignore_index")
    yield from likelihoods()


OPS = [
    Op("nll_loss", functional.nll_loss, FLOATS, likelihood_basic, likelihoods(), error),
    Op(
        "cross_entropy",
        functional.cross_entropy,
        FLOATS,
        likelihood_basic,
        cross_entropies(),
        error,
    ),
]
