"""Rows of the vision family, and of the convolutions."""

import torch
from torch.nn import functional

from tests.ops.inputs import COMPLEX, FLOATS, INF, Input, positive, small, varied
from tests.ops.rows import Op, call, roundings

FAR = 2**40


def images(dtype="float32", fill=varied, layout="dense"):
    return Input((2, 4, 6, 9), dtype, fill, layout)


def signals(dtype="float32", fill=varied, layout="dense"):
    return Input((2, 4, 11), dtype, fill, layout)


def shuffles():
    yield call(Input((2, 1, 1, 1, 2, 9, 2, 3), "uint8", layout="transposed"), 3)
    yield call(Input((5, 12, 33, 35), "float16", layout="flipped"), 2)
    yield call(images(), 1)
    yield call(images(), 3).refused("4 channels")
    yield call(Input((4, 4)), 2).refused("not \\(..., C, H, W\\)")


def unshuffles():
    yield call(Input((1, 4, 6), layout="flipped"), 2)
    yield call(images(), 2).refused("6 by 9")
    yield call(images(), 0).refused("factor 0")


def grid_basic(dtype):
    yield call(Input((2, 2, 3), dtype), (2, 3, 5, 7))


def grids():
    yield call(Input((2, 2, 3), layout="transposed"), (2, 3, 1, 7), True)
    yield call(Input((2, 2, 3)), (3, 3, 5, 7)).refused("theta has shape")
    yield call(Input((2, 2, 3)), (2, 3, 0, 7)).refused("all positive")
    yield call(Input((2, 3, 4)), (2, 3, 5, 7, 2)).raises("must be \\(N, C, H, W\\)")


def grid_error(precision, expected, theta, *args, **kwargs):
    return 4 * precision.computed * theta.abs().sum(-1)[:, None, None]


def unfold(x, kernel_size, dilation=1, padding=0, stride=1):
    """PyTorch does 1-D as an image of one row."""
    if kernel_size != (3,):
        return functional.unfold(x, kernel_size, dilation, padding, stride)
    return functional.unfold(x[..., None, :], (1, 3), (1, dilation), (0, padding), (1, stride))


def unfolds():
    yield call(Input((4, 6, 9), layout="transposed"), (2, 3), (3, 1), (0, 2), (1, 2))
    yield call(signals(), (3,), 2, 1, 3)
    yield call(images(), 1)
    yield call(Input((0, 4, 6, 9)), 3)
    yield call(images(), 3, dilation=3).refused("a window of 7 does not fit in 6")
    yield call(images(), (2, 2, 2)).refused("kernel_size=")
    yield call(images(), 2, padding=-1).refused("padding=-1")
    yield call(Input((2, 0, 6, 9)), 2).refused("not empty")


def fold(x, output_size, kernel_size, dilation=1, padding=0, stride=1):
    if kernel_size != (3,):
        return functional.fold(x, output_size, kernel_size, dilation, padding, stride)
    options = (1, dilation), (0, padding), (1, stride)
    return functional.fold(x, (1, *output_size), (1, 3), *options)[..., 0, :]


def fold_basic(dtype):
    yield call(Input((2, 5 * 6, 35), dtype), (6, 9), (2, 3))


def folds():
    yield call(Input((12, 15), layout="transposed"), (6, 9), (2, 3), (3, 2), (0, 2), (1, 2))
    yield call(Input((2, 6, 3), layout="broadcast"), (11,), (3,), 2, 1, 4)
    yield call(Input((0, 8, 4)), 3, 2)
    yield call(Input((2, 9, 4)), 3, 2).refused("not \\(N, C \\* 4, 4\\)")
    yield call(Input((2, 8, 5)), 3, 2).refused("not \\(N, C \\* 4, 4\\)")
    yield call(Input((2, 16, 1)), 3, 4).refused("a window of 4 does not fit in 3")
    yield call(Input((2, 8, 4)), (3, 3, 3), 2).refused("output_size=")
    yield call(Input((2, 4, 4)), 3, 2, 1, FAR, 2 * FAR).raises("with its padding")


def fold_error(precision, expected, x, *args, **kwargs):
    return 4 * precision.computed * fold(x.abs(), *args, **kwargs)


def lp_pool(rank):
    """PyTorch 2.11's own gives ones for an infinite p."""
    pool, peaks = (getattr(functional, f"{kind}_pool{rank}d") for kind in ("lp", "max"))

    def reference(x, norm_type, kernel_size, stride=None, ceil_mode=False):
        if abs(norm_type) != INF:
            return pool(x, norm_type, kernel_size, stride, ceil_mode)
        sign = 1 if norm_type > 0 else -1
        return sign * peaks(sign * x.abs(), kernel_size, stride, ceil_mode=ceil_mode)

    return reference


def pools_1d():
    yield call(signals(fill=positive), 1.5, 3, 3, True)
    yield call(signals(), INF, 3, ceil_mode=True)
    yield call(signals(fill=lambda rng, shape, dtype: rng.random(shape) < 0.2), 2, 3)
    yield call(signals(), 2, 12).refused("does not fit")
    yield call(signals(), 0, 2).raises("norm_type=0")


def pools_2d():
    yield call(images(fill=positive), -2, (4, 2), (3, 2), True)
    yield call(Input((4, 6, 9), layout="transposed"), -INF, (1, 2), (4, 3), True)
    yield call(Input((3, 9, 40), fill=positive), 3, (5, 20), 7, True)
    yield call(images(), 2, 2, 0).refused("stride=0")
    yield call(images(), 2, FAR, FAR, True).raises("with its padding")
    yield call(Input((6, 9)), 2, 2).refused("must have 3 dimensions")


def conv1d_basic(dtype):
    yield call(signals(dtype), Input((5, 4, 3), dtype), Input((5,), dtype))


def halves(*shapes, layout="dense"):
    return [Input(shape, "float16", layout=layout) for shape in shapes]


def convolutions_1d():
    yield call(*halves((24, 300), (3, 24, 2), layout="transposed"), stride=2, dilation=5)
    yield call(*halves((2, 3, 11), (5, 3, 3)), None, 2, 3, 4)
    yield call(signals(layout="transposed"), Input((6, 2, 2)), None, 2, 3, 4, 2)
    yield call(signals("bfloat16"), Input((4, 1, 4), "bfloat16"), padding="same", groups=4)
    yield call(signals("complex64"), Input((4, 1, 3), "complex64"), groups=4)
    yield call(signals(layout="flipped"), Input((4, 1, 9), layout="stepped"), None, 2, 5, 1, 4)
    yield call(signals(), Input((5, 2, 3)), groups=2).refused("4 channels in 2 groups")
    yield call(signals(), Input((5, 4, 3)), Input((4,))).refused("bias has shape")
    yield call(signals(), Input((5, 4, 3)), stride=2, padding="same").refused("a stride of 1")
    yield call(signals(), Input((5, 4, 3), "float16")).refused("cast one of them")


def conv2d_basic(dtype):
    yield call(images(dtype), Input((5, 4, 3, 2), dtype), stride=(1, 2), padding=(2, 1))


def convolutions_2d():
    yield call(*halves((5, 72, 11, 7), (130, 72, 2, 2), (130,), layout="stepped"), (2, 1), (1, 0))
    yield call(*halves((2, 20, 5, 7), (3, 20, 2, 4)), padding="same", dilation=(3, 1))
    yield call(*halves((2, 4, 2, 4), (5, 4, 1, 1), (5,)))
    yield call(*halves((2, 4, 11, 3), (5, 4, 2, 2)), None, (9, 1), 1, (2, 3))
    yield call(Input((4, 6, 9)), Input((5, 4, 1, 1)), Input((5,)), padding="valid")
    bias = Input((4,), layout="stepped")
    yield call(images(fill=small), Input((4, 1, 2, 3)), bias, 1, "same", (3, 2), 4)
    yield call(Input((0, 4, 6, 9)), Input((5, 4, 3, 2)))
    yield call(images(), Input((5, 4, 3))).refused("must have 4 dimensions")
    yield call(images(), Input((5, 4, 7, 1))).refused("does not fit")
    yield call(images(), Input((4, 1, 2, 2)), None, FAR, FAR, 1, 4).raises("with its padding")


def product_error(precision, expected, x, weight, bias=None, *args, **kwargs):
    """The product is rounded before any bias is added."""
    convolve = torch.conv1d if weight.ndim == 3 else torch.conv2d
    terms = convolve(x.abs(), weight.abs(), None, *args, **kwargs)
    product = 0 if bias is None else convolve(x, weight, None, *args, **kwargs).abs()
    return 8 * precision.computed * terms + precision.stored * product


def basic(inputs, *args):
    return lambda dtype: [call(inputs(dtype), *args)]


OPS = [
    Op("pixel_shuffle", functional.pixel_shuffle, FLOATS, basic(images, 2), shuffles()),
    Op("pixel_unshuffle", functional.pixel_unshuffle, FLOATS, basic(images, 3), unshuffles()),
    Op("affine_grid", functional.affine_grid, FLOATS, grid_basic, grids(), grid_error),
    Op("unfold", unfold, FLOATS, basic(images, 3), unfolds()),
    Op("fold", fold, FLOATS, fold_basic, folds(), fold_error),
    Op("lp_pool1d", lp_pool(1), FLOATS, basic(signals, 2, 3, 2), pools_1d(), roundings(8)),
    Op("lp_pool2d", lp_pool(2), FLOATS, basic(images, 2, 2), pools_2d(), roundings(8)),
    Op("conv1d", torch.conv1d, FLOATS + COMPLEX, conv1d_basic, convolutions_1d(), product_error),
    Op("conv2d", torch.conv2d, FLOATS, conv2d_basic, convolutions_2d(), product_error),
]
