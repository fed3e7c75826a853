"""Rows of the random ops. Each reference makes its values from Philox's words, as the docs say."""

import math

import numpy as np
import torch
from pydantic import ValidationError

from baracuda_actor.cpu import philox
from tests.ops.inputs import COMPLEX, FLOATS, INF, NAN, VIEWS, Input, below, given, small, spread
from tests.ops.rows import Op, call, roundings

SEED = 0x9234_5678_9ABC_DEF0
SHAPES = [(), (0, 3), (1,), (7,), (3, 4099)]
SCALAR_SEEDS = {"seed": given(-5, "int32"), "draw": given(2**40 + 1, "int64")}


def words(shape, seed, draw):
    stream = philox.words(int(seed), int(draw), math.prod(shape))
    return torch.from_numpy(stream.astype(np.int64)).reshape(shape)


def singles(shape, seed, draw):
    return (words(shape, seed, draw) // 2**8).double() / 2**24


def doubles(shape, seed, draw):
    low, high = words((*shape, 2), seed, draw).unbind(-1)
    return (high * 2**21 + low // 2**11).double() / 2**53


def above_zero(words):
    return ((words.float() + 0.5) / 2**32).double()


def shaped(values, size, dtype):
    return (torch.view_as_complex(values.reshape(-1, 2)) if dtype.is_complex else values).view(size)


def rand(size, *, seed, draw=0, dtype=torch.float32):
    count, part = math.prod(size) * (1 + dtype.is_complex), dtype.to_real()
    if part == torch.float64:
        return shaped(doubles((count,), seed, draw), size, dtype)
    values = singles((count,), seed, draw)
    unit = torch.finfo(part).eps * values.clamp(min=2**-24).log2().floor().exp2()
    return shaped((values / unit).floor() * unit, size, dtype).to(dtype)


def randn(size, *, seed, draw=0, dtype=torch.float32):
    count = math.prod(size) * (1 + dtype.is_complex)
    pairs = ((count + 1) // 2, 2)
    if dtype.to_real() == torch.float64:
        first, turns = doubles(pairs, seed, draw).unbind(1)
        first = first + 2**-53
    else:
        first, turns = above_zero(words(pairs, seed, draw)[:, 0]), singles(pairs, seed, draw)[:, 1]
    radii = (-first.log() * (1 if dtype.is_complex else 2)).sqrt()
    values = torch.view_as_real(torch.polar(radii, 2 * math.pi * turns)).flatten()[:count]
    return shaped(values, size, dtype).to(dtype)


def normal_error(eps, expected, /, *args, **kwargs):
    """A GPU's fast sine is within 6 epsilons of the true one, and a radius is under 7."""
    return eps.computed * (4 * expected.abs() + 6 * 7)


def drawn(size, **options):
    """It is not widened, since each dtype takes the words in its own way."""
    return call(size, **{"seed": SEED, **options}).unwidened()


def drawn_basic(dtype):
    yield drawn((3, 1667), dtype=dtype)


def creations():
    yield from map(drawn, SHAPES)
    yield drawn((7,), dtype="float64", draw=-3)
    yield drawn((9,), dtype="float32", **SCALAR_SEEDS)
    yield drawn((3,), dtype="int32").raises("dtype is int32")
    yield drawn((-1,)).raises("negative")
    yield drawn((3,), seed=1.5).raises("expected an integer", ValidationError)
    yield drawn((3,), seed=2**64).raises("64 bits", ValidationError)
    yield drawn((3,), seed=given(1.0)).raises("seed is float32")
    yield drawn((3,), draw=given([1], "int64")).raises("draw must be 0-d")
    yield drawn((3,), seed=None, draw=1).raises("draw needs a seed")


def bernoulli(input, *, seed, draw=0):
    return (singles(input.shape, seed, draw) < input).to(input.dtype)


def chances(rng, shape, dtype):
    return rng.uniform(-0.1, 1.1, shape).clip(0, 1)


def bernoulli_basic(dtype):
    yield call(Input((3, 1667), dtype, chances), seed=SEED)


def coin_tosses():
    yield from (call(Input(shape, fill=chances), seed=1) for shape in SHAPES)
    yield from (call(Input((9, 33), fill=chances, layout=how), seed=2, draw=1) for how in VIEWS)
    for chance in (1.5, -0.1, NAN):
        yield call(given([0.5, chance]), seed=1).raises("not between 0 and 1")
    yield call(Input((3,), "int32")).raises("input is int32")


def dropout(input, p=0.5, *, seed, draw=0):
    is_kept = singles(input.shape, seed, draw) >= np.float32(p)
    return input * is_kept * (1 / (1 - p) if p < 1 else 0)


def dropout_basic(dtype):
    yield call(Input((3, 1667), dtype), 0.3, seed=SEED)


def dropouts():
    yield from (call(Input(shape), seed=1) for shape in SHAPES)
    yield from (call(Input((9, 33), layout=how), 0.9, seed=2, draw=1) for how in VIEWS)
    yield from (call(given([NAN, INF, -INF, 1] * 8), p, seed=3) for p in (1, 0.5))
    yield call(Input((40,)), **SCALAR_SEEDS)
    yield from (call(Input((3,)), p, False).raises("between 0 and 1") for p in (-0.1, 1.1, NAN))
    yield call(Input((3,)), inplace=True).raises("inplace is not supported")
    yield call(Input((3,), "int32")).raises("input is int32")


def gumbel(shape, seed, draw):
    *rows, length = shape
    own = words((*rows, 4 * math.ceil(length / 4)), seed, draw)[..., :length]
    return -(-(-above_zero(own).clamp(max=1 - 2**-24)).log1p()).log()


def gumbel_softmax(logits, tau=1, hard=False, dim=-1, *, seed, draw=0):
    rows = torch.atleast_1d(logits).movedim(dim, -1)
    rows = ((rows + gumbel(rows.shape, seed, draw)) / tau).softmax(-1)
    if hard:
        rows = torch.zeros_like(rows).scatter(-1, rows.argmax(-1, keepdim=True), 1)
    return rows.movedim(-1, dim).reshape(logits.shape).to(logits.dtype)


def gumbel_error(eps, expected, /, logits, tau=1, *args, **kwargs):
    """Noise is under 23, and an error in an exponent is a relative one in the result."""
    return eps.computed * (16 + 4 * 23 / tau) * expected


def gumbel_basic(dtype):
    yield call(Input((5, 64), dtype), 0.7, seed=SEED)


def gumbel_softmaxes():
    for hard in (False, True):
        yield from (call(Input(shape), hard=hard, seed=1) for shape in [(), (0, 3), (3, 111)])
        yield from (call(Input((3, 8, 12)), 2, hard, dim=dim, seed=2) for dim in (0, 1))
        yield call(Input((9, 32), layout="transposed"), hard=hard, seed=3, draw=1)
        yield call(given([[-INF, 0, -INF, 1]] * 9), hard=hard, seed=4)
    # Long columns are folded and then mapped, where rows are rewritten in one pass.
    yield from (call(Input((40, 16), dtype), 0.5, dim=0, seed=5) for dtype in FLOATS)
    yield call(Input((5, 7)), given(0.5), **SCALAR_SEEDS)
    yield from (call(Input((3,)), tau).raises("tau must be positive") for tau in (0, NAN))
    yield call(Input((3,)), Input((3,))).raises("tau of shape")
    yield call(Input((3,)), dim=1).raises("dim 1")
    yield call(Input((3,), "int32")).raises("logits is int32")


def by_row(value):
    return torch.as_tensor(value, dtype=torch.float64)[..., None]


def sample_tokens(logits, temperature=1.0, top_k=None, top_p=1.0, seed=None, *, draw=0):
    """With a sort, and the mass above each token found by a search."""
    logits, tokens = logits.double(), torch.arange(logits.shape[-1]).expand(logits.shape)
    if top_k and top_k < logits.shape[-1]:
        logits, tokens = (x[..., :top_k] for x in logits.sort(descending=True, stable=True))
    logits = (logits - logits.amax(-1, keepdim=True)).contiguous()
    temperature, top_p, costs = by_row(temperature), by_row(top_p), (-logits).sort().values
    masses = torch.nn.functional.pad((-costs / temperature).softmax(-1).cumsum(-1), (1, 0))
    above = masses.gather(-1, torch.searchsorted(costs, -logits))
    is_kept = (above < top_p) | (logits == 0) | (top_p == 1)
    scores = logits + temperature * gumbel(logits.shape, seed, draw)
    return tokens.gather(-1, scores.where(is_kept, -INF).argmax(-1, keepdim=True))[..., 0]


def logits(*shape, dtype="float32", layout="dense"):
    return Input(shape, dtype, spread(0, 3), layout)


def sampling_basic(dtype):
    yield call(logits(41, 111, dtype=dtype), 0.8, None, 0.7, SEED)


def samplings():
    yield from (call(logits(*shape), seed=1) for shape in [(1,), (7,), (0, 5), (2, 3, 100)])
    yield from (call(logits(9, 111, layout=how), top_p=0.5, seed=2, draw=1) for how in VIEWS)
    yield call(logits(2, 3, 111, layout="batches_swapped"), given([0, 1, 9.0]), seed=3)
    yield from (call(logits(9, 2000), 2, top_p=p, seed=4) for p in (0, 0.05, 0.9))
    for top_k in (0, 1, 20, 111, 500):
        yield call(Input((20, 111), fill=small), 3, top_k, 0.6, 5)
    yield call(Input((20, 111), fill=small), 0, seed=6)
    yield call(Input((20, 111), fill=small), 1e-30, None, 0.5, 6)
    yield call(given([[1e30, 1e30, -INF, 1e30]] * 20), top_p=0.9, seed=7)
    yield call(logits(3, 7), given(2.0), None, given([0, 0.5, 1]), **SCALAR_SEEDS)
    yield call(logits(3, 9001), 1.5, None, 0.2, 8)
    for top_k, top_p in [(None, 0.5), (50, 0.9)]:
        yield call(logits(2, 150_000, dtype="bfloat16"), 0.7, top_k, top_p, 9)


def bad_samplings():
    for row in ([1, NAN, 2], [1, INF, 2], [-INF] * 3):
        for top_k in (None, 2):
            yield call(given([[1, 2, 3], row]), 1, top_k, 0.5).raises("row 1 has NaN or")
    yield call(logits(2, 3), given([1, -1.0])).raises("row 1 has a temperature or top_p")
    yield call(logits(2, 3), top_p=given([NAN, 1])).raises("row 0 has a temperature or top_p")
    yield from (call(logits(3), t).raises("temperature must be") for t in (-1, INF, NAN, 1j))
    yield call(logits(3), top_p=1.5).raises("top_p must be between")
    yield call(logits(3), top_k=-1).raises("top_k must be 0 or more")
    yield call(logits(2, 3), Input((3,))).raises("temperature of shape")
    yield call(logits(2, 0)).raises("a row must have 1 to")
    yield call(logits()).raises("a dimension of tokens")
    yield call(Input((3,), "int32")).raises("logits is int32")


def apply_token_penalty(logits, counts, repetition=1.0, frequency=0.0, presence=0.0):
    repetition, frequency, presence = map(by_row, (repetition, frequency, presence))
    changed = torch.where(logits > 0, logits / repetition, logits * repetition)
    return (changed - frequency * counts - presence).where(counts > 0, logits).to(logits.dtype)


def penalty_error(eps, expected, /, logits, *args, **kwargs):
    """The penalty may cancel the logit."""
    return 4 * eps.computed * (expected.abs() + 2 * logits.abs())


def counts(*shape, dtype="int32", layout="dense"):
    return Input(shape, dtype, below(3), layout)


def penalty_basic(dtype):
    yield call(logits(5, 112, dtype=dtype), counts(5, 112), 1.3, 0.2, 0.5)


def penalties():
    yield call(logits(5, 111, layout="transposed"), counts(111, dtype="int64"), 2)
    yield call(logits(2, 7), counts(2, 7, dtype="float32"), given([1, 2.0]), given(0.5), -1)
    yield call(given([NAN, INF, -INF, 0, -1]), given([1, 1, 1, 1, -1], "int8"), 2, 0.5, 1)
    yield call(logits(0, 7), counts(7))
    yield call(logits(2, 7), counts(2, 7), 0).raises("repetition must be positive")
    yield call(logits(2, 7), counts(2, 7), presence=Input((7,))).raises("presence of shape")
    yield call(logits(7), counts(2, 7)).raises("counts of shape")


OPS = [
    Op("rand", rand, FLOATS + COMPLEX, drawn_basic, creations()),
    Op("randn", randn, FLOATS + COMPLEX, drawn_basic, creations(), normal_error),
    Op("bernoulli", bernoulli, FLOATS, bernoulli_basic, coin_tosses()),
    Op("dropout", dropout, FLOATS, dropout_basic, dropouts(), roundings(2)),
    Op("gumbel_softmax", gumbel_softmax, FLOATS, gumbel_basic, gumbel_softmaxes(), gumbel_error),
    Op("sample_tokens", sample_tokens, FLOATS, sampling_basic, [*samplings(), *bad_samplings()]),
    Op(
        "apply_token_penalty",
        apply_token_penalty,
        FLOATS,
        penalty_basic,
        penalties(),
        penalty_error,
    ),
]
