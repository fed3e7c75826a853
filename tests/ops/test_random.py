"""The generator, and the distributions. Seeds are fixed, so no test can fail by chance."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import special, stats

from baracuda_actor import InvalidRequestError, ops
from baracuda_actor.cpu import philox
from baracuda_protocol import Rand
from tests.ops.inputs import FLOATS

pytestmark = pytest.mark.asyncio(loop_scope="session")

COUNT = 50_000
UNLIKELY = 1e-3
LOGITS = np.float32([1.0, -np.inf, 2.5, 0.0, 2.0, -1.0, 0.5])
# The counter, the key and the result of the known-answer tests that come with Random123.
KNOWN_ANSWERS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((2**32 - 1,) * 4, (2**32 - 1,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@pytest.mark.parametrize(("counter", "key", "answer"), KNOWN_ANSWERS)
async def test_philox_gives_its_published_answers(counter, key, answer):
    number, draw, seed = np.uint32([*counter, *key]).view("<u8").tolist()
    assert_array_equal(philox.blocks(seed, draw, np.uint64([number])), [answer])


async def test_rand_gives_the_top_bits_of_the_published_answer(gpu):
    assert_array_equal(
        await gpu.rand(4, seed=0).numpy() * 2**24, np.uint32(KNOWN_ANSWERS[0][2]) >> 8
    )


async def test_a_long_stream_does_not_repeat(gpu):
    assert len(np.unique(await gpu.rand(200_000, dtype="float64", seed=1).numpy())) == 200_000


async def floats(tensor):
    return (await tensor.numpy()).astype(np.float64)


@pytest.mark.parametrize("dtype", FLOATS)
async def test_rand_is_uniform_and_below_one(gpu, dtype):
    values = await floats(gpu.rand(COUNT, dtype=dtype, seed=1))
    assert 0 <= values.min() < values.max() < 1
    assert stats.chisquare(np.bincount((values * 64).astype(int))).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", FLOATS)
async def test_randn_is_normal(gpu, dtype):
    values = await floats(gpu.randn(COUNT, dtype=dtype, seed=2))
    assert stats.kstest(values, "norm").pvalue > UNLIKELY
    assert stats.kstest(values[::2] ** 2 + values[1::2] ** 2, "chi2", (2,)).pvalue > UNLIKELY


async def test_complex_normals_have_variance_one(gpu):
    values = await gpu.randn(COUNT, dtype="complex64", seed=3).numpy()
    assert stats.kstest(abs(values) ** 2, "expon").pvalue > UNLIKELY
    assert stats.kstest(np.angle(values), "uniform", (-np.pi, 2 * np.pi)).pvalue > UNLIKELY


async def test_neighbouring_seeds_draws_and_places_are_uncorrelated(gpu):
    rows = [await gpu.rand(COUNT, seed=s, draw=d).numpy() for s in (0, 1) for d in (0, 1)]
    rows += [np.roll(rows[0], by) for by in (1, 2, 4)]
    assert abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 4 / COUNT**0.5


@pytest.mark.parametrize("p", [0.01, 0.3, 0.9])
async def test_bernoulli_and_dropout_have_their_rates(gpu, p):
    ones = await ops.bernoulli(gpu.full(COUNT, p), seed=4).numpy()
    kept = await ops.dropout(gpu.ones(COUNT), p, seed=5).numpy()
    assert set(ones) == {0, 1} and set(kept) == {0, np.float32(1 / (1 - p))}
    for count in (np.sum(ones == 1), np.sum(kept == 0)):
        assert stats.binomtest(count, COUNT, p).pvalue > UNLIKELY


async def test_dropout_that_drops_nothing_gives_its_input(gpu):
    x, seed = gpu.ones(3), gpu.zeros((), dtype="int64")
    assert ops.dropout(x, 0) is x and ops.dropout(x, training=False, seed=seed) is x


def assert_drawn_from(tokens, chances):
    counts, possible = np.bincount(tokens, minlength=len(chances)), chances > 0
    assert not counts[~possible].any()
    expected = chances[possible] / chances.sum() * len(tokens)
    assert stats.chisquare(counts[possible], expected).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "kept"),
    [
        (1, None, 1, range(7)),
        (0.5, 3, 1, [0, 2, 4]),
        (1, None, 0.7, [2, 4]),
        (4, None, 0.7, [0, 2, 4, 6]),
        (4, 4, 0.7, [0, 2, 4]),
    ],
)
async def test_tokens_follow_the_softmax_of_those_kept(gpu, temperature, top_k, top_p, kept):
    logits = ops.broadcast_to(await gpu.upload(LOGITS), (10_000, 7))
    tokens = await ops.sample_tokens(logits, temperature, top_k, top_p, seed=6).numpy()
    chances = special.softmax(LOGITS.astype(float) / temperature) * np.isin(range(7), kept)
    assert_drawn_from(tokens, chances)


async def test_the_largest_of_a_gumbel_softmax_follows_the_softmax(gpu):
    logits = ops.broadcast_to(await gpu.upload(LOGITS), (10_000, 7))
    soft, hard = [await ops.gumbel_softmax(logits, 3, x, seed=7).numpy() for x in (False, True)]
    assert_array_equal(hard, np.eye(7)[soft.argmax(1)])
    assert_drawn_from(hard.argmax(1), special.softmax(LOGITS.astype(float)))


async def test_with_no_seed_each_submission_of_one_message_differs(gpu):
    request = Rand(4, dtype="float64")
    results = [gpu.submit(request), gpu.submit(request), gpu.submit(request)]
    results += [await gpu.ask(request), await gpu.elementwise.ask(request)]
    assert len(np.unique([await one.numpy() for one in results])) == 20


@pytest.mark.cuda
async def test_places_past_32_bits_have_their_own_words(gpu):
    size = 2**32 + 8
    last = await floats(gpu.rand(size, dtype="float16", seed=8)[-4:])
    (words,) = philox.blocks(8, 0, np.uint64([size // 4 - 1]))
    np.testing.assert_allclose(last, words / 2**32, atol=2**-11)


async def test_a_bad_number_names_its_op_once_whether_or_not_that_is_planned(gpu):
    logits = gpu.zeros(3, 41)
    for _ in range(2):
        with pytest.raises(InvalidRequestError, match=r"^sample_tokens: temperature must be"):
            ops.sample_tokens(logits, -1.0)
        await ops.sample_tokens(logits, 1.0)
