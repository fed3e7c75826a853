"""The row of the CTC loss."""

import numpy as np
from scipy.special import log_softmax
from torch.nn import functional

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import FLOATS, INF, NAN, Input, below, given
from tests.ops.rows import Op, call
from tests.ops.samples.loss import error

PADDED = given([[1, 2, 2, 4], [3, 1, 3, -1], [9, 9, 9, 9]], "int64")
JOINED = given([1, 2, 2, 4, 3, 1, 3], "int32", "flipped")
STEPS, LABELS = (9, 6, 2), (4, 3, 0)


def ctc_loss(log_probs, *args, **kwargs):
    """PyTorch has none of halves."""
    wide = log_probs.float() if log_probs.itemsize == 2 else log_probs
    return functional.ctc_loss(wide, *args, **kwargs).to(log_probs.dtype)


def normalised(rng, shape, dtype):
    return log_softmax(rng.standard_normal(shape), -1)


def spoilt(rng, shape, dtype):
    """The first sample cannot start with a blank, and the second meets a NaN."""
    log_probs = normalised(rng, shape, dtype)
    log_probs[0, 0, 0], log_probs[2, 1, 1] = -INF, NAN
    return log_probs


def scores(dtype="float32", fill=normalised, layout="dense"):
    return Input((9, 3, 5), dtype, fill, layout)


def lengths(*vectors, dtype="int64"):
    return [given(vector, dtype, "stepped") for vector in vectors]


def basic(dtype):
    yield call(scores(dtype), PADDED, *lengths(STEPS, LABELS))


LABELLED = Input((330, 2, 140), fill=normalised), Input((2, 260), "int64", below(139), "transposed")
LONG = call(*LABELLED, (330, 321), (260, 256), 139, "none")
"""Each target has more blanks than a block has threads."""


def good():
    yield call(scores(layout="batches_swapped"), JOINED, STEPS, LABELS, reduction="sum")
    yield call(scores(fill=spoilt), PADDED, STEPS, LABELS, 0, "none", True)
    for zero_infinity in (False, True):
        yield call(scores(), PADDED, (4, 2, 0), LABELS, 0, "none", zero_infinity)
    yield call(
        Input((9, 5), fill=normalised), JOINED, given(9, "int32"), given(7, "int32"), 2, "none"
    )
    yield LONG
    # These are more samples than a block has threads.
    many = Input((2, 260, 2), fill=normalised), given(np.ones(260), "int64")
    yield call(*many, (2,) * 260, (1,) * 260)
    yield call(scores(), JOINED, *lengths(STEPS, LABELS, dtype="int32"))


def bad():
    yield call(Input((0, 3, 5)), PADDED, (0, 0, 0), (0, 0, 0)).refused("not empty")
    yield call(scores("int64"), PADDED, STEPS, LABELS).refused("log_probs is int64")
    yield call(scores(), Input((3, 4)), STEPS, LABELS).raises("targets is float32")
    yield call(scores(), Input((2, 4), "int64"), STEPS, LABELS).refused("targets has shape")
    yield call(scores(), PADDED, STEPS, LABELS, 5).refused("blank=5")
    yield call(scores(), PADDED, STEPS[:2], LABELS).refused("2 lengths for 3 samples")
    yield call(scores(), PADDED, Input((3,)), Input((3,))).refused("input_lengths is float32")
    for steps in (10, -1):
        yield call(scores(), PADDED, (9, steps, 2), LABELS).refused(r"input_lengths\[1\] is out")
    yield call(scores(), PADDED, *lengths(STEPS, (4, 3, 5))).refused(r"target_lengths\[2\] is out")
    for labels in ((4, 2, 0), (4, 3, 7)):
        yield call(scores(), JOINED, STEPS, labels).refused("do not add up to the 7 targets")
    for sample, labels in ((1, (4, 4, 0)), (2, (4, 3, 3))):
        cause = f"a target of sample {sample} is outside the 5 classes"
        yield call(scores(), PADDED, STEPS, labels).raises(cause, IndexOutOfRangeError)


OPS = [Op("ctc_loss", ctc_loss, FLOATS, basic, [*good(), *bad()], error)]
