"""The row of `moe_linear`."""

import torch

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import FLOATS, INF, NAN, Input, below, given
from tests.ops.rows import Op, call
from tests.ops.samples.gguf import Packed, rounded_to_bytes


def exact(x, experts, ids, weights=None):
    """In float64, an expert at a time."""
    rows = x if x.ndim > ids.ndim else x.unsqueeze(-2).expand(*ids.shape, x.shape[-1])
    products = torch.zeros(*ids.shape, experts.shape[1], dtype=torch.float64)
    for expert in ids.unique().tolist():
        products[ids == expert] = rows[ids == expert].double() @ experts[expert].double().T
    return products if weights is None else (products * weights[..., None]).sum(-2)


def moe_linear(x, experts, ids, weights=None):
    """Packed experts come as float32. Only those meet an input of another dtype."""
    if x.dtype == experts.dtype:
        return exact(x, experts, ids, weights).to(x.dtype)
    if ids.shape[:-1].numel() <= 8:
        return exact(rounded_to_bytes(x), experts, ids, weights).to(x.dtype)
    half = torch.float16 if x.dtype == torch.float16 else torch.bfloat16
    return exact(x.float().to(half), experts.to(half), ids, weights).to(x.dtype)


def error(eps, expected, x, experts, ids, weights=None):
    """That of a dense product."""
    return (
        8
        * eps.computed
        * exact(x.abs(), experts.abs(), ids, None if weights is None else weights.abs())
    )


def skewed(rng, shape, dtype):
    """Expert 2 fills several shares, and expert 1 has no slot."""
    return rng.choice([0, 2, 3, 4], shape, p=[0.15, 0.7, 0.14, 0.01])


def layer(slots, experts, dtype="bfloat16", *, each=False, summed=False, fill=None, **layouts):
    """`experts` is a shape, or a packed input."""
    is_packed = isinstance(experts, Packed)
    depth = int(experts.dtype.partition("x")[2]) if is_packed else experts[-1]

    def tensor(name, shape, dtype, *fill):
        return Input(shape, dtype, *fill, layout=layouts.get(name, "dense"))

    experts = experts if is_packed else tensor("stack", experts, dtype)
    x = tensor("x", (*(slots if each else slots[:-1]), depth), dtype)
    ids = tensor("ids", slots, "int64", fill or below(experts.shape[0]))
    sample = call(x, experts, ids, *[tensor("weights", slots, "float32")] * summed)
    return sample.unwidened() if is_packed else sample


def basic(dtype):
    yield layer((19, 2), (5, 19, 111), dtype)
    yield layer((3,), (5, 19, 1320), dtype, summed=True)


def with_extremes(rng, shape, dtype):
    """They must stay in their own tokens."""
    x = rng.standard_normal(shape)
    x[3, 5], x[7, 0] = NAN, INF
    return x


def dense():
    for options in [{}, {"each": True, "summed": True}]:
        yield layer((2, 75, 2), (5, 134, 328), fill=skewed, **options)
        yield layer((2, 4), (5, 33, 64), **options)
    yield layer((40, 3), (5, 9, 40), "float32", each=True, summed=True, fill=skewed)
    yield layer((1100, 4), (70, 3, 8))
    yield layer((17, 1), (8192, 1, 8))
    for slots in [(3, 2), (19, 2)]:
        for layout in ("offset", "padded", "upside_down", "broadcast"):
            yield layer(slots, (5, 19, 72), x=layout, stack=layout, ids=layout)
        yield layer(slots, (5, 3, 0))
    crossed = dict.fromkeys(("x", "stack", "ids", "weights"), "transposed")
    yield layer((19, 2), (5, 19, 72), summed=True, **crossed)
    yield call(Input((20, 72), "bfloat16", with_extremes), *layer((20, 2), (3, 19, 72)).args[1:])
    yield from (layer(slots, (5, 3, 8), summed=True) for slots in [(0, 2), (2, 0)])
    yield layer((2, 2), (5, 0, 8))


def packed():
    for slots in [(1, 3), (8, 2), (9, 2), (150, 2)]:
        yield layer(slots, Packed((5, 37), "Q4_0x1056"), fill=skewed)
    for slots in [(2,), (21, 2)]:
        experts = Packed((3, 19), "Q6_Kx512", layout="upside_down")
        yield layer(slots, experts, "float16", each=True, summed=True)


def bad():
    x, experts, ids = layer((3, 2), (5, 19, 72)).args
    for tokens, wrong, dtype in [(1, 5, "int32"), (30, -1, "int32"), (30, 2**32, "int64")]:
        chosen = given([[0, 4]] * (tokens - 1) + [[wrong, 1]], dtype)
        for stack in (Input((5, 19, 96), "bfloat16"), Packed((5, 19), "Q4_0x96")):
            sample = call(Input((tokens, 96), "bfloat16"), stack, chosen)
            yield sample.raises(f"id {wrong} is outside the 5 experts", IndexOutOfRangeError)
    yield call(Input((4, 72), "bfloat16"), experts, ids).raises(r"need \(3, 72\) or \(3, 2, 72\)")
    yield call(x, Input((19, 72), "bfloat16"), ids).raises("not a stack")
    yield call(x, Input((5, 19, 72)), ids).raises("experts is float32")
    yield call(x, experts, Input((3, 2))).raises("expert_ids is float32")
    yield call(x, experts, Input((), "int64")).raises("needs a dimension")
    yield call(x, experts, ids, Input((3,))).raises("weights has shape")


OPS = [Op("moe_linear", moe_linear, FLOATS, basic, [*dense(), *packed(), *bad()], error)]
