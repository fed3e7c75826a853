"""The rows of the ops on packed weights, which PyTorch sees as their float32 values."""

from dataclasses import dataclass

import numpy as np
import torch

from baracuda_actor.cpu.gguf_blocks import repacked
from baracuda_protocol.dtypes import named, packing_of
from tests.ops.blocks import FACTORS, random_blocks
from tests.ops.inputs import ARRANGEMENTS, FLOATS, INF, NAN, Input
from tests.ops.rows import Op, call


@dataclass(frozen=True)
class Packed(Input):
    def storage(self, rng):
        shape, dtype = ARRANGEMENTS[self.layout].stored(self.shape), named(self.dtype)
        packing, rows = packing_of(dtype), int(np.prod(shape))
        blocks = random_blocks(rng, packing.format.name, max(rows, 1), packing.columns)
        return repacked(blocks, packing)[:rows].view(dtype).reshape(shape)


def dequantize(weight, dtype=None):
    return weight if dtype is None else weight.to(dtype)


def dequantize_basic(dtype):
    yield call(Packed((19,), "Q4_0x1056"), dtype=dtype)


def dequantize_extra():
    for layout in ("offset", "transposed", "flipped", "broadcast"):
        yield call(Packed((3, 5), "Q4_0x96", layout=layout))
    yield from (call(Packed(shape, "Q6_Kx256")) for shape in [(), (0,), (2, 0)])
    yield call(Input((3, 18), "uint8")).raises("not packed")
    yield call(Packed((3,), "Q4_0x32"), dtype="int32").raises("int32")


def rounded_to_bytes(x):
    blocks = x.float().unflatten(-1, (-1, 32))
    peaks = blocks.abs().amax(-1, keepdim=True).clamp(min=2**-100)
    codes = (blocks * (torch.tensor(127.0) / peaks)).round()
    return (codes.double() * peaks.double() / 127).flatten(-2)


def linear(x, weight, bias=None):
    """With the documented rounding of its factors, and exact sums."""
    half = torch.float16 if x.dtype == torch.float16 else torch.bfloat16
    if x.shape[:-1].numel() <= 8:
        sums = rounded_to_bytes(x) @ weight.double().T
    else:
        sums = x.float().to(half).double() @ weight.to(half).double().T
    return (sums if bias is None else sums + bias.double()).to(x.dtype)


def linear_error(eps, expected, x, weight, bias=None):
    """Sums are float32 for every dtype. Their roundings add up as a random walk."""
    terms = x.abs() @ weight.abs().T + (0 if bias is None else bias.abs())
    return torch.finfo(torch.float32).eps * x.shape[-1] ** 0.5 * terms


def product(rows, name, outputs, columns, dtype="bfloat16", bias=None, layout="dense"):
    weight = Packed((outputs,), f"{name}x{columns}")
    more = [] if bias is None else [Input(bias, dtype)]
    return call(Input((*rows, columns), dtype, layout=layout), weight, *more).unwidened()


def linear_basic(dtype):
    yield product((), "Q4_0", 37, 4096, dtype, (37,))
    yield product((13,), "Q4_0", 37, 4096, dtype, (13, 37))


def extremes(rng, shape, dtype):
    x = rng.standard_normal(shape)
    x[0, 40], x[1, 3], x[2], x[3, 32:64] = NAN, -INF, 0, 0
    return x * [[1], [1], [1], [1], [1e-25], [1e30]]


def linear_extra():
    for name in FACTORS:
        yield product((1,), name, 21, 2816)
        yield product((3, 5), name, 45, 1280)
    # Rows that are too short to pad, and so lie at multiples of 2, 4 and 8 bytes.
    for rows, name, columns in [(1, "Q4_0", 96), (2, "Q2_K", 256), (9, "Q4_K", 512)]:
        yield product((rows,), name, 35, columns)
    yield from (product((1,), "Q4_0", 3, columns) for columns in (2048, 11008, 20_032, 65_600))
    yield from (product((rows,), "Q4_0", 9001, 1120, bias=(9001,)) for rows in (1, 7))
    yield from (product((rows,), name, 11, 2816) for rows, name in [(3, "Q6_K"), (8, "Q8_0")])
    yield product((29,), "Q5_K", 131, 768)
    yield product((2, 75), "Q4_0", 131, 416, bias=(75, 1))
    yield product((16,), "Q4_0", 51_300, 256)
    for layout in ("offset", "transposed", "padded", "upside_down", "broadcast"):
        yield from (product((rows,), "Q4_0", 19, 1120, layout=layout) for rows in (5, 11))
    for layout in ("offset", "stepped", "flipped", "broadcast"):
        weight = Packed((19,), "Q4_0x96", layout=layout)
        yield call(Input((96,), "bfloat16"), weight).unwidened()
    yield call(Input((6, 1120), fill=extremes), Packed((5,), "Q4_0x1120")).unwidened()
    yield from (product((rows,), "Q4_0", outputs, 32) for rows, outputs in [(0, 3), (3, 0)])
    x, weight = Input((2, 64)), Packed((3,), "Q8_0x64")
    yield call(Input((2, 32)), weight).raises(r"does not fit packed weights of shape \(3, 64\)")
    yield call(x, Packed((2, 3), "Q8_0x64")).raises("does not fit")
    yield call(x, Input((3, 64))).raises("not packed")
    yield call(Input((2, 64), "int8"), weight).raises("int8")
    yield call(x, weight, Input((3,), "float16")).raises("bias is float16")
    yield call(x, weight, Input((2,))).raises("broadcast")


OPS = [
    Op("gguf_dequantize", dequantize, FLOATS, dequantize_basic, dequantize_extra()),
    Op("gguf_linear", linear, FLOATS, linear_basic, linear_extra(), linear_error),
]
