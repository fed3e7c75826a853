"""Rows of the losses whose targets name classes."""

from dataclasses import replace

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import Input, below, given, not_finite, positive, small, spread, varied
from tests.ops.rows import call
from tests.ops.samples.loss import loss

SAMPLES, CLASSES = 6, 7


def scores(dtype="float32", fill=varied):
    return Input((SAMPLES, CLASSES), dtype, fill)


def targets(*values):
    return given(values or (0, 6, 3, 3, 1, 5), "int64")


def weights(dtype="float32"):
    return Input((CLASSES,), dtype, positive)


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


def wide_cross_entropies():
    """Part of a warp to a sample, and a block. Most rows start and end inside a pack."""
    for classes, layout in [(111, "dense"), (9001, "dense"), (111, "offset"), (111, "flipped")]:
        x, chosen = Input((5, classes), "bfloat16", spread(0, 4), layout), below(classes)
        yield call(x, Input((5,), "int64", chosen), reduction="none")
    x, chosen = Input((6, 600), fill=not_finite), Input((6,), "int64", below(600), "stepped")
    yield call(x, chosen, reduction="none")
    yield call(Input((6, 600)), chosen, Input((600,), "float32", positive), label_smoothing=0.2)


def cross_entropies():
    chances = scores(fill=lambda rng, shape, dtype: rng.dirichlet([1] * CLASSES, SAMPLES))
    yield call(scores(fill=spread(1e5, 2)), targets())
    yield call(scores(), targets(), weights(), ignore_index=3, label_smoothing=0.2)
    pixels = Input((2, CLASSES, 3)), Input((2, CLASSES, 3), fill=positive)
    yield call(*pixels, weights(), label_smoothing=0.2)
    yield call(scores("bfloat16"), chances, reduction="none")
    yield call(scores(fill=spread(1e5, 2)), targets(), label_smoothing=0.5)
    yield call(scores(fill=not_finite), targets(), reduction="none", label_smoothing=0.2)
    yield from wide_cross_entropies()
    yield call(scores(), targets(), label_smoothing=1.5).refused("label_smoothing")
    yield call(scores(), Input((SAMPLES,))).refused("holds probabilities")
    yield call(scores(), chances, ignore_index=0).refused("ignore_index")
    yield from likelihoods()


def margin_basic(dtype):
    yield call(scores(dtype), targets())


def margins():
    yield call(scores(), targets(), 2, 0.5, weights(), reduction="none")
    yield call(scores(fill=not_finite), targets(), reduction="none")
    yield call(scores(fill=small), targets())
    yield call(Input((CLASSES,)), given(4, "int64"), reduction="none")
    yield call(scores(), targets(), p=3).refused("p=3")
    yield call(Input((6, 7, 2)), targets()).refused("a vector or a matrix")
    for bad in (-1, CLASSES):
        sample = call(scores(), targets(0, 1, bad, 3, 4, 5))
        yield sample.refused(f"target {bad} is outside", IndexOutOfRangeError)


def labels(last=4):
    """Some, none, all, one twice, some that follow the end, and one."""
    lists = [[3, 0], [], range(CLASSES), [2, 5, 2], [1, -1, 6, 0], [last]]
    return given([[*row, *[-1] * (CLASSES - len(row))] for row in lists], "int64")


def multilabel_basic(dtype):
    yield call(scores(dtype), labels())


def multilabels():
    yield from (call(scores(fill=fill), labels(), reduction="none") for fill in (small, not_finite))
    yield call(Input((CLASSES,), layout="flipped"), given([4, 2, -1, 0, 0, 0, 0], "int64"))
    many = given([[*range(299, 0, -7), 5, *[-1] * 256], [7, *[-1] * 299]], "int64", "transposed")
    yield call(Input((2, 300), layout="transposed"), many)
    yield call(scores(), targets()).refused("target has shape")
    for bad in (-2, CLASSES):
        yield call(scores(), labels(bad)).refused(f"target {bad} is outside", IndexOutOfRangeError)


def with_halves(row):
    """PyTorch has no margin losses of halves on the CPU."""

    def reference(x, *args, **kwargs):
        return row.reference(x.float() if x.itemsize == 2 else x, *args, **kwargs).to(x.dtype)

    return replace(row, reference=reference)


OPS = [
    loss("nll_loss", likelihood_basic, likelihoods()),
    loss("cross_entropy", likelihood_basic, cross_entropies()),
    with_halves(loss("multi_margin_loss", margin_basic, margins())),
    with_halves(loss("multilabel_margin_loss", multilabel_basic, multilabels())),
]
