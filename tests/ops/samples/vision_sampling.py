"""Rows of `interpolate` and `grid_sample`."""

from itertools import product

from torch.nn import functional

from tests.ops.inputs import FLOATS, NAN, Input, varied
from tests.ops.rows import Op, call
from tests.ops.samples.vision import images

MODES = ("bilinear", "nearest", "bicubic")
PADDING_MODES = ("zeros", "border", "reflection")


def resize_basic(dtype):
    yield call(images(dtype), (8, 7), mode="bilinear")


def resizes():
    yield call(images(layout="transposed"), (13, 4))
    yield call(images("bfloat16"), scale_factor=2)
    yield call(images(), scale_factor=(1.7, 0.6))
    yield call(images(), scale_factor=(1.7, 0.6), mode="bilinear")
    yield call(images(), None, 1.7, "bilinear", False, True)
    yield call(images(layout="batches_swapped"), (1, 14), None, "bilinear", True)
    yield call(Input((1, 2, 1, 3)), (9, 50), mode="bilinear", align_corners=True)
    yield call(Input((0, 4, 6, 9)), 3)
    yield call(images()).refused("either a size or a scale_factor")
    yield call(images(), 3, 2.0).refused("either a size or a scale_factor")
    yield call(images(), (3, 0)).refused("must be positive")
    yield call(images(), scale_factor=NAN).refused("scale_factor=nan")
    yield call(images(), 3, align_corners=False).refused("takes no align_corners")
    yield call(images(), 3, recompute_scale_factor=True).refused("no scale_factor to recompute")
    yield call(images(), 3, mode="bicubic").raises("mode='bicubic' is not supported")
    yield call(images(), 3, mode="bilinear", antialias=True).raises("antialias is not supported")
    yield call(Input((4, 6, 9)), 3).raises("not \\(N, C, H, W\\)")


def misplacement(precision, expected, x, *args, **kwargs):
    """A coordinate is rounded a few times, and pixels that far apart differ by their values."""
    return 8 * precision.computed * max(x.shape[2:]) * (x.abs().max() if x.numel() else 0)


def points(dtype="float32", fill=varied, layout="dense"):
    return Input((2, 5, 7, 2), dtype, fill, layout)


def sample_basic(dtype):
    yield call(Input((2, 11, 6, 9), dtype), points(dtype))


def on_edges(rng, shape, dtype):
    """In an image of 4 by 4, on the centres of pixels and midway between them."""
    return rng.integers(-14, 15, shape) / 4


def samplings():
    for mode, padding_mode in product(MODES, PADDING_MODES):
        yield call(images(), points(), mode, padding_mode, padding_mode == "border")
    yield call(images(layout="transposed"), points(layout="flipped"), "bicubic", "reflection", True)
    yield call(Input((2, 1, 1, 3)), points(layout="broadcast"), "bilinear", "reflection", True)
    yield call(Input((2, 1, 4, 4)), points(fill=on_edges), "nearest", "reflection")
    yield call(Input((2, 0, 6, 9)), points())
    yield call(images(), Input((2, 0, 7, 2)))
    yield call(images(), Input((3, 5, 7, 2))).refused("grid has shape")
    yield call(images(), Input((2, 5, 7, 3))).refused("grid has shape")
    yield call(images(), points("float64")).refused("cast one of them")
    yield call(images(), points(), "area").refused("mode='area'")
    yield call(images(), points(), padding_mode="wrap").refused("padding_mode='wrap'")
    yield call(Input((2, 4, 0, 9)), points()).refused("with pixels")


OPS = [
    Op("interpolate", functional.interpolate, FLOATS, resize_basic, resizes(), misplacement),
    Op("grid_sample", functional.grid_sample, FLOATS, sample_basic, samplings(), misplacement),
]
