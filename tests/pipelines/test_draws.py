"""Random ops in a pipeline give fresh numbers on each call."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from baracuda_actor import ops

RANDOM = {
    "rand": lambda gpu, x, **seed: gpu.rand(x.shape, **seed),
    "randn": lambda gpu, x, **seed: gpu.randn(x.shape, **seed) + x,
    "bernoulli": lambda gpu, x, **seed: ops.bernoulli(x, **seed),
    "dropout": lambda gpu, x, **seed: ops.dropout(x * 2, **seed),
    "gumbel_softmax": lambda gpu, x, **seed: ops.gumbel_softmax(x, **seed),
    "sample_tokens": lambda gpu, x, **seed: ops.sample_tokens(x, 0.8, 5, 0.9, **seed),
}


async def assert_all_differ(tensors):
    assert len({(await one.numpy()).tobytes() for one in tensors}) == len(tensors)


async def assert_equal(ours, theirs):
    assert_array_equal(await ours.numpy(), await theirs.numpy())


@pytest.mark.parametrize("op", RANDOM.values(), ids=RANDOM)
async def test_with_no_seed_every_op_call_and_pipeline_differs(gpu, op):
    def twice(x):
        return op(gpu, x) * 2, op(gpu, x) * 2

    x, first, second = gpu.full((40, 8), 0.5), gpu.pipeline(twice), gpu.pipeline(twice)
    await assert_all_differ([*first(x), *first(x), *first(x), *second(x)])


@pytest.mark.parametrize("op", RANDOM.values(), ids=RANDOM)
async def test_with_a_seed_each_call_is_the_next_draw(gpu, op):
    x, step = gpu.full((40, 8), 0.5), gpu.pipeline(lambda x: op(gpu, x, seed=7))
    results = [step(x) for _ in range(3)]
    await assert_all_differ(results)
    for draw, result in enumerate(results):
        await assert_equal(result, op(gpu, x, seed=7, draw=draw))


async def test_the_count_goes_on_across_layouts_and_belongs_to_the_outermost_pipeline(gpu):
    inner = gpu.pipeline(lambda x: gpu.rand(x.shape, seed=7))
    outer = gpu.pipeline(lambda x: inner(x))
    for step in (inner, outer):
        for draw, size in enumerate([4, 5, 4]):
            await assert_equal(step(gpu.ones(size)), gpu.rand(size, seed=7, draw=draw))


async def test_a_seed_that_is_passed_or_a_given_draw_decides_alone(gpu):
    step = gpu.pipeline(lambda seed: (gpu.rand(4, seed=seed), gpu.rand(4, seed=1, draw=5)))
    for seed in (3, 3, 4, await gpu.upload(4)):
        passed, fixed = step(seed)
        await assert_equal(passed, gpu.rand(4, seed=seed))
        await assert_equal(fixed, gpu.rand(4, seed=1, draw=5))


async def test_a_loaded_pipeline_starts_its_seeds_again_and_draws_the_rest_anew(gpu, tmp_path):
    step = gpu.pipeline(lambda x, by: (gpu.rand(4, seed=7), gpu.rand(4) * by + x))
    x = gpu.zeros(4)
    unseeded = [step(x, 1.0)[1]]
    await step.save(path := tmp_path / "noise")
    for _ in range(2):
        loaded = await gpu.load_pipeline(path)
        for draw in range(2):
            seeded, other = loaded(x, 1.0)
            await assert_equal(seeded, gpu.rand(4, seed=7, draw=draw))
            unseeded.append(other)
    await assert_all_differ(unseeded)
    assert "rand" in loaded.explain()


async def test_batches_get_fresh_numbers(gpu):
    noisy = gpu.batched(lambda x: x + gpu.rand(x.shape, seed=7))
    first, second = [await noisy(np.zeros(4, "float32")) for _ in range(2)]
    assert (first != second).all()


async def test_the_count_crosses_a_python_function(gpu):
    double = gpu.function(lambda x: x * 2, out=lambda x: x)
    step = gpu.pipeline(lambda: double(gpu.rand(4, seed=1)) + gpu.rand(4, seed=2))
    for draw in range(2):
        first, second = (gpu.rand(4, seed=seed, draw=draw) for seed in (1, 2))
        await assert_equal(step(), first * 2 + second)
