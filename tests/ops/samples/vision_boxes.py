"""Rows of the ops that take boxes."""

import numpy as np

from baracuda_actor import IndexOutOfRangeError
from tests.ops import boxes
from tests.ops.inputs import INF, NAN, REALS, Input, given, small, varied
from tests.ops.rows import Op, call
from tests.ops.samples.deferred import always

CORNERS = [
    [1.5, 0.5, 8.25, 5.5],
    [-3.5, -2.5, 4, 2.75],
    [6.5, 3.25, 13, 9.5],
    [0, 0, 8, 6],
    [5.25, 4.5, 2, 1],
    [3, 3, 3, 3],
    [20, 1, 25, 4],
]
"""Inside, over each corner, all of the image, inside out, a point, and outside."""


def images(channels=6, dtype="float32", fill=varied, layout="dense"):
    return Input((2, channels, 7, 9), dtype, fill, layout)


def regions(dtype="float32", layout="dense"):
    return given([[i % 2, *corners] for i, corners in enumerate(CORNERS)], dtype, layout)


def region_basic(dtype):
    yield call(images(dtype=dtype), regions(dtype), (3, 4))


def any_regions():
    yield call(images(8), regions(), 7, 0.5)
    yield call(images(1, fill=small, layout="flipped"), regions(layout="transposed"), 2)
    yield call(images(), given([[1, -3000, -5000, 2000, 4000]]), 2)
    yield from (call(Input(shape), regions(), 2) for shape in [(2, 3, 0, 9), (2, 0, 7, 9)])
    yield call(images(), Input((0, 5)), 2)
    listed = [given(CORNERS[:3]), Input((0, 4)), given(CORNERS[3:], layout="stepped")]
    yield call(Input((3, 5, 7, 9)), listed, (2, 3))
    yield call(images(), Input((3, 4)), 2).raises(r"boxes has shape \(3, 4\), not \(K, 5\)")
    yield call(images(), [regions()], 2).raises(r"boxes0 has shape \(7, 5\), not \(K, 4\)")
    yield call(Input((6, 7, 9)), regions(), 2).raises(r"not \(N, C, H, W\)")
    yield call(images(), regions("float64"), 2).raises("boxes is float64")
    yield call(images(dtype="float16"), regions("float16"), 2).raises("input is float16")
    yield from (call(images(), regions(), size).raises("output_size") for size in (-1, (1, 2, 3)))
    yield call(images(), listed, 2).raises("box [3-6] names none", IndexOutOfRangeError)
    for image in (2, -1, NAN):
        sample = call(images(), given([[0, 0, 0, 1, 1], [image, 0, 0, 1, 1]]), 2)
        yield sample.raises("box 1 names none of the 2 images", IndexOutOfRangeError)
    for far in (NAN, -INF, 1e9):
        yield call(images(), given([[0, 0, 0, far, 1]]), 2).raises("box 0 has a coordinate")


def aligns():
    yield from (call(images(), regions(), 3, 1.0, ratio, True) for ratio in (0, 2))
    yield call(images(), regions(), 2, sampling_ratio=2**40).raises("sampling_ratio")
    yield from any_regions()


def align_error(precision, expected, *args, **kwargs):
    """A sample's place, of up to 10 pixels, is rounded too."""
    return 32 * precision.computed


def holes(rng, shape, dtype):
    return rng.choice([NAN, -INF, INF, 1, 2], shape)


def pools():
    yield call(images(fill=holes), regions(), 4)
    # In float32, the last of these bins ends just past the box.
    yield call(given([[[range(64)]]]), given([[0, 0, 0, 56, 0]]), (1, 7)).unwidened()
    yield from any_regions()


def crowd(rng, shape, dtype):
    """Whole numbers, so that overlaps are exact."""
    starts = rng.integers(0, 40, (shape[0], 2))
    return np.hstack([starts, starts + rng.integers(8, 24, starts.shape)])


def nms_basic(dtype):
    yield call(Input((111, 4), dtype, crowd), Input((111,), dtype), 0.25)


def suppressions():
    some, scores = Input((40, 4), fill=crowd, layout="transposed"), Input((40,), layout="flipped")
    yield from (call(some, scores, threshold) for threshold in (-1, 0, 1))
    yield call(Input((2100, 4), fill=crowd), Input((2100,), fill=small), 0.5)
    chain = given([[i, 0, i + 2, 1] for i in range(70)]), given(range(70, 0, -1))
    yield call(*chain, 0.25)
    odd = [[0, 0, 2, 2], [0, 0, 2, NAN], [0, 0, 2, 2], [1, 1, 1, 1], [2, 2, 0, 0], [0, 0, INF, 2]]
    yield call(given(odd * 2), given([1, 2, NAN, -INF, 0.0, -0.0] * 2), 0.5)
    yield call(Input((0, 4)), Input((0,)), 0.5)
    yield call(Input((3, 5)), Input((3,)), 0.5).raises(r"boxes has shape \(3, 5\)")
    yield call(Input((3, 4)), Input((2,)), 0.5).raises("scores has shape")
    yield call(Input((3, 4), "int64"), Input((3,)), 0.5).raises("boxes is int64")


OPS = [
    Op("roi_align", boxes.roi_align, REALS, region_basic, aligns(), align_error),
    Op("roi_pool", boxes.roi_pool, REALS, region_basic, pools()),
    Op("nms", boxes.nms, REALS, nms_basic, suppressions(), is_awaited=always),
]
