"""The samples of the op table whose gradients are tested."""

import math
import re
from dataclasses import replace

from baracuda_actor import ops
from tests.ops.inputs import FLOATS, INF, Input, below, given, small
from tests.ops.rows import call
from tests.ops.table import OPS

NO_BACKWARD = """
    all angle any apply_token_penalty argmax argmin argsort asum axpy bernoulli bincount bitwise_and
    bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor complex conj copy
    copysign count_nonzero decode_attention dot dynamic_quantize eq ge geam gemm gemv ger
    gguf_dequantize gguf_linear gt histc iamax iamin imag isfinite isinf isnan kv_cache_append le
    lgamma linear_w8a8 logical_and logical_not logical_or logical_xor lt moe_linear ne nextafter
    nms nonzero nrm2 one_hot real reduce_to rot sample_tokens scal scaled_matmul searchsorted swap
    syrk trsm unique_consecutive write_slice
"""
"""Any other op is tested, so a new one needs a backward or a place here."""

_MESSAGES = {name: getattr(ops, name).message for name in OPS if hasattr(ops, name)}
DIFFERENTIABLE = [
    name
    for name, message in _MESSAGES.items()
    if message.family not in ("solver", "fft") and name not in NO_BACKWARD.split()
]

MOST_ELEMENTS = 60_000
MOST_SAMPLES = 10
LEFT_OUT = {
    r"^(var|std)\(.*correction=20": "with no degrees of freedom left there is no gradient",
    r"^(var|std)\(float\d+:3x1001:normal": "its spread is below the rounding of its mean",
    r"^prod\(.*5x4:listed|^sparsemax\(.*not_finite": "the result is not finite",
    r"^softmax\(.*2:listed,0,dtype": "it is about a rounding that float64 does not have",
    r"^scatter(_add)?\(.*int64:0:": "PyTorch's backward fails for an empty index",
    r"^rope\(float64.*positions": "far angles differ by more than a rounding of float64",
    r"^(nll_loss|cross_entropy)\(float\d+:7,int64:1:": "PyTorch's backward fails for this shape",
    r"^ctc_loss\(.*spoilt": "PyTorch gives NaN for a class that has no chance",
    r"^roi_pool\(.*1x1x1x64": "its last bin is narrower in float64",
    r"^kl_div\(.*certain": "PyTorch gives NaN for a target of 0",
    r"^rms_norm\(.*5x64:normal": "its default eps follows the dtype",
    r"halves_in_order|^fake_quantize\(float64": "it does not compute in float64",
}


def few(rng, shape, dtype):
    """Many ties, and rows with no zero, with one, and with several."""
    return rng.choice([-2, -1, 0, 1, 2, 2], shape)


TIES, WHOLE = Input((12, 4), "float64", few), Input((64,), "float64", small)
IDS = Input((12,), "int64", below(5))
EDGES = {
    "amax": [call(TIES, 1)],
    "amin": [call(TIES, 0, True)],
    "clamp": [call(TIES, TIES, TIES), call(TIES, max=TIES), call(TIES, TIES), call(TIES, -1, 1)],
    "cummax": [call(TIES, 1, reverse=True)],
    "cumprod": [call(TIES, 1), call(TIES, 1, reverse=True)],
    "embedding_bag": [call(Input((6, 5), "int64", below(12)), TIES, mode="max", padding_idx=2)],
    "lp_pool2d": [call(Input((2, 5, 4), "float64", few), p, 3, 2, True) for p in (INF, -INF)],
    "normalize": [call(given([[0, 0], [0, 3]], "float64"), p) for p in (0.5, 1, 2, 3, INF)],
    "prod": [call(TIES, 1)],
    "relu6": [call(WHOLE)],
    "segment_reduce": [call(TIES, IDS, 6, op) for op in ("mean", "max", "prod")],
    "std": [call(given([[2, 2], [0, 3]], "float64"), 1)],
    "vector_norm": [call(given([[0, 0], [3, -3]], "float64"), p, 1) for p in (1, 2, INF)],
}
"""Ties, kinks and zeros, which matter to a gradient more than to a result."""


def in_float64(sample):
    """If all its floats have one dtype, since otherwise their promotion is the point."""

    def widened(value):
        if isinstance(value, list):
            return list(map(widened, value))
        is_float = isinstance(value, Input) and value.dtype in FLOATS
        return replace(value, dtype="float64") if is_float else value

    is_mixed = len({x.dtype for x in sample.inputs()} & {*FLOATS}) > 1
    if is_mixed or "dtype" in sample.kwargs or not sample.widen or sample.op == "rope":
        return sample
    kwargs = {name: widened(value) for name, value in sample.kwargs.items()}
    return replace(sample, args=tuple(map(widened, sample.args)), kwargs=kwargs)


def size_of(sample):
    return sum(math.prod(one.shape) for one in sample.inputs())


def is_real(sample):
    has_floats = any(one.dtype in FLOATS for one in sample.inputs())
    is_complex = re.search(r"complex|\dj", str(sample))
    return has_floats and not is_complex and sample.kwargs.get("dtype", "float32") in FLOATS


def usable(name):
    good = (one for one in OPS[name].samples() if not one.error and is_real(one))
    modest = (one for one in good if size_of(one) <= MOST_ELEMENTS)
    return [one for one in modest if not re.search("|".join(LEFT_OUT), str(one))]


def kind_of(sample):
    """What a rule could depend on. Sizes and strides are the concern of the ops that it calls."""
    pattern = [
        (x.dtype, x.fill.__name__, tuple(min(size, 2) for size in x.shape)) for x in sample.inputs()
    ]
    args, kwargs = sample.bind([None] * len(pattern))
    return repr((pattern, args, kwargs))


def chosen(name):
    """One in bfloat16, and in float64 the smallest of each kind, or an even pick of those."""
    samples = usable(name)
    narrow = next((one for one in samples if "bfloat16" in str(one)), samples[0])
    wide = sorted(map(in_float64, samples), key=size_of, reverse=True)
    kinds = sorted({kind_of(one): one for one in wide}.values(), key=str)
    if _MESSAGES[name].family == "elementwise" and name != "add":
        kinds = [one for one in kinds if size_of(one) > len(one.inputs())]
    edges = [replace(one, op=name) for one in EDGES.get(name, ())]
    return [narrow, *kinds[:: -(-len(kinds) // MOST_SAMPLES)], *edges]
