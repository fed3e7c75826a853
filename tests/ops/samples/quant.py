"""The rows of affine and dynamic quantisation."""

import numpy as np
import torch
import torch.nn.functional as F

from tests.ops.inputs import FLOATS, INF, NAN, Input, below, given, not_finite, small, spread
from tests.ops.rows import Op, call

SCALE = 0.0371
BYTES = ("int8", "uint8")


def scales(rng, shape, dtype):
    return rng.uniform(0.004, 0.05, shape)


def near_ties(rng, shape, dtype):
    """Here a quotient, a late rounding or a fused product would each give other codes."""
    ties = (rng.integers(-140, 140, shape) + 0.5).astype(np.float32) * np.float32(SCALE)
    return ties + rng.integers(-1, 2, shape) * np.spacing(ties)


def as_channels(x, scale, zero_point, granularity, axis):
    """The input as a matrix with a scale and a zero point for each row, and the way back."""
    scale, zero_point = (torch.as_tensor(one).flatten() for one in (scale, zero_point))
    moved = x.movedim(axis, 0) if granularity == "channel" else x
    count = max(len(scale), len(zero_point))
    parameters = scale.float().expand(count), zero_point.int().expand(count)

    def back(rows):
        whole = rows.reshape(moved.shape)
        return whole.movedim(0, axis) if granularity == "channel" else whole

    return moved.reshape(count, x.numel() // count), *parameters, back


def quantize(x, scale, zero_point=0, dtype=torch.int8, granularity="tensor", axis=0):
    """The codes behind PyTorch's own round trip."""
    rows, scale, zero_point, back = as_channels(x, scale, zero_point, granularity, axis)
    rows, limits = rows.to(torch.promote_types(x.dtype, torch.float32)), torch.iinfo(dtype)
    fake = torch.fake_quantize_per_channel_affine
    values = fake(rows, scale, zero_point, 0, limits.min, limits.max)
    return back((values / scale[:, None]).round() + zero_point[:, None]).to(dtype)


def dequantize(codes, scale, zero_point=0, dtype=torch.float32, granularity="tensor", axis=0):
    rows, scale, zero_point, back = as_channels(codes, scale, zero_point, granularity, axis)
    return back((rows.float() - zero_point[:, None]) * scale[:, None]).to(dtype)


def fake_quantize(x, scale, zero_point=0, quant_min=-128, quant_max=127):
    return torch.fake_quantize_per_tensor_affine(x, scale, zero_point, quant_min, quant_max)


def dynamic_quantize(x):
    scale = x.abs().amax(-1, keepdim=True).float() / 127
    is_usable = scale.isfinite() & (scale >= torch.finfo().tiny)
    return torch.where(is_usable, (x * (1 / scale)).round(), 0).to(torch.int8), scale


def linear_w8a8(x, weight, weight_scale):
    codes, scale = dynamic_quantize(x)
    totals = F.linear(codes.double(), weight.double())
    return (totals * scale * torch.as_tensor(weight_scale).float().flatten()).to(x.dtype)


def exact(samples):
    return [sample.unwidened() for sample in samples]


def granular(dtype):
    def parameters(*shape, dtype="float32"):
        return Input(shape, dtype, scales), Input(shape, "int32", below(20))

    x = Input((3, 5, 96), dtype)
    yield call(x, *parameters(3), granularity="channel")
    yield call(x, *parameters(96, dtype="bfloat16"), granularity="channel", axis=-1)
    yield call(x, *parameters(3, 5), granularity="token")
    yield call(x, *parameters(3, 5, 3), granularity="group")
    yield call(Input((7, 21), dtype, layout="transposed"), parameters(7, 3)[0], granularity="group")
    yield call(Input((7, 33), dtype, layout="offset"), parameters(7, 1)[0], 4, granularity="token")
    yield call(Input((), dtype), *parameters(1))
    yield call(Input((0, 7), dtype), 0.5)
    yield call(x, parameters(5)[0], granularity="channel").raises(r"each channel needs shape \(3,")
    yield call(x, parameters(3, 5)[0]).raises("each tensor needs one element")
    yield call(x, parameters(3, 5, 7)[0], granularity="group").raises("do not split into 7")
    yield call(x, parameters(3)[0], granularity="channel", axis=3).raises("dim 3")
    yield call(Input((), dtype), 0.5, granularity="token").raises("0-d input has no tokens")
    yield call(x, 0.0).raises("must be positive")
    yield call(x, 0.5, 0.5).raises("zero_point is float32")
    yield call(x, 0.5, 256).raises("zero_point 256 is outside")


def quantizes():
    yield from granular("float32")
    yield call(Input((19, 111), fill=near_ties), SCALE, 131, dtype="uint8")
    yield call(given([1e9, -1e9, 0.25, 0.75]), 0.5)
    yield call(Input((4,), "int32"), 0.5).raises("input is int32")
    yield call(Input((4,)), 0.5, dtype="int16").raises("dtype is int16")


def dequantizes():
    yield from granular("int8")
    yield call(Input((19, 111), "int8"), SCALE, -3, dtype="bfloat16")
    yield call(Input((4,)), 0.5).raises("input is float32")


def fakes():
    yield call(given([NAN, INF, -INF, 1e30, -0.01]), 0.1, 3)
    yield call(Input((7, 33), layout="stepped"), given([0.3]), given([5], "int32"), 0, 15)
    yield call(Input((0, 7)), 0.5)
    yield call(Input((4,)), 0.5, 0, 3, -3).refused("quant_min 3 is above -3")
    yield call(Input((4,)), 0.5, 16, 0, 15).refused("zero_point 16 is outside")


def extremes(rng, shape, dtype):
    return rng.standard_normal(shape) * [[0], [1e-42], [1e-37], [1e-33], [5e37]]


def dynamics():
    yield from (call(Input((5, width))) for width in (1, 4097, 70_000))
    yield from (call(Input((2, 3, width), "bfloat16")) for width in (128, 4096))
    yield from (call(Input((9, 111), layout=name)) for name in ("transposed", "upside_down"))
    yield call(Input((3, 4, 111), fill=small, layout="batches_swapped"))
    yield call(Input((6, 111), fill=not_finite))
    yield call(Input((5, 111), fill=extremes))
    yield from (call(Input(shape)) for shape in [(111,), (0, 7)])
    yield from (call(Input(shape)).raises("no rows with values") for shape in [(), (7, 0)])
    yield call(Input((3, 4), "int8")).raises("input is int8")


def product(x, dtype="float32", outputs=19):
    weight = Input((outputs, x[-1]), "int8")
    return call(Input(x, dtype, spread(1, 3)), weight, Input((outputs,), fill=scales))


def products():
    yield from (product(shape) for shape in [(111,), (2, 9, 111), (0, 111)])
    yield product((32, 128), "bfloat16", 64)
    weight = Input((19, 111), "int8", layout="transposed")
    yield call(Input((7, 111)), weight, 0.25)
    yield call(Input((7, 111)), weight, Input((19, 1), "float16", scales))
    yield call(Input((7, 110)), weight, 0.25).refused("does not fit a weight")
    yield call(Input((7, 111)), weight, Input((111,))).refused("weight_scale has shape")
    yield call(Input((7, 111)), weight, -0.25).raises("must be positive and finite")
    yield call(Input((7, 111)), Input((19, 111)), 0.25).raises("weight is float32")


def product_error(eps, expected, *args):
    """The integer total is exact, and is scaled in float32."""
    return 2 * torch.finfo().eps * expected.abs()


def near(dtype):
    return exact([call(Input((19, 111), dtype, near_ties), SCALE, 3)])


OPS = [
    Op("quantize", quantize, FLOATS, near, exact(quantizes())),
    Op(
        "dequantize",
        dequantize,
        BYTES,
        lambda dtype: exact([call(Input((19, 111), dtype), SCALE, 3)]),
        exact(dequantizes()),
    ),
    Op("fake_quantize", fake_quantize, FLOATS, near, exact(fakes())),
    Op(
        "dynamic_quantize",
        dynamic_quantize,
        FLOATS,
        lambda dtype: exact([call(Input((19, 111), dtype))]),
        exact(dynamics()),
    ),
    Op(
        "linear_w8a8",
        linear_w8a8,
        FLOATS,
        lambda dtype: exact([product((7, 111), dtype)]),
        exact(products()),
        product_error,
    ),
]
