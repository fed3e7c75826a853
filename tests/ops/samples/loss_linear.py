"""The row of `linear_cross_entropy`."""

from torch.nn import functional

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import FLOATS, Input, below, given
from tests.ops.rows import Op, call
from tests.ops.samples.loss import error
from tests.ops.samples.loss_classes import CLASSES, SAMPLES, targets

FEATURES = 5


def reference(x, weight, target, ignore_index=-100, reduction="mean"):
    logits = functional.linear(x, weight)
    terms = functional.cross_entropy(
        logits.reshape(x.shape[:-1].numel(), len(weight)),
        target.flatten().long(),
        ignore_index=ignore_index,
        reduction=reduction,
    )
    return terms.reshape(target.shape) if reduction == "none" else terms


def halves(rng, shape, dtype):
    """Their logits are exact in every dtype."""
    return rng.integers(-3, 4, shape) / 2


def matrices(dtype="float32", layout="dense", features=FEATURES):
    return [Input((rows, features), dtype, halves, layout) for rows in (SAMPLES, CLASSES)]


def basic(dtype):
    yield call(*matrices(dtype), targets(0, 6, -100, 3, 3, 5))


def extra():
    x, weight = matrices()
    yield call(*matrices(layout="transposed"), targets(), 3, "sum")
    yield call(*matrices(layout="flipped"), targets(), reduction="none")
    tokens = Input((2, 3), "int32", below(111), "transposed")
    yield call(Input((2, 3, FEATURES)), Input((111, FEATURES)), tokens, reduction="none")
    yield call(Input((FEATURES,)), weight, given(4, "int64"))
    yield call(Input((0, FEATURES)), weight, Input((0,), "int64"))
    yield call(*matrices(features=0), targets())
    yield call(x, Input((CLASSES, 4)), targets()).refused("weight has shape")
    yield call(x, Input((0, FEATURES)), targets()).refused("no classes")
    yield call(x, weight, targets(0, 1)).refused(r"target has shape \(2,\), not \(6,\)")
    yield call(x, weight, Input((SAMPLES,))).raises("target is float32")
    yield call(x, matrices("float64")[1], targets()).refused("weight is float64")
    bad = call(x, weight, targets(0, 1, 7, 3, 4, 5))
    yield bad.refused("target 7 is outside the 7 classes", IndexOutOfRangeError)


OPS = [Op("linear_cross_entropy", reference, FLOATS, basic, extra(), error)]
