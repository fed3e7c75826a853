"""What the table cannot say of `moe_linear`."""

import numpy as np
import pytest

from baracuda_actor import IndexOutOfRangeError, ops

pytestmark = pytest.mark.asyncio(loop_scope="session")

EXPERTS, WIDTH, TOP = 5, 72, 2


async def normal(gpu, *shape):
    return await gpu.upload(np.random.default_rng(shape).standard_normal(shape), "bfloat16")


async def chosen(gpu, seed, tokens):
    return await gpu.upload(np.random.default_rng(seed).integers(0, EXPERTS, (tokens, TOP)))


@pytest.mark.parametrize("tokens", [3, 300])
async def test_a_captured_layer_follows_its_ids_and_survives_a_bad_one(gpu, tokens):
    x, experts = await normal(gpu, tokens, WIDTH), await normal(gpu, EXPERTS, WIDTH, WIDTH)
    weights = ops.cast(await normal(gpu, tokens, TOP), "float32")

    def layer(ids):
        return ops.moe_linear(ops.moe_linear(x, experts, ids), experts, ids, weights)

    captured = gpu.pipeline(layer)
    for seed in range(4):
        ids = await chosen(gpu, seed, tokens)
        assert (await captured(ids).numpy()).tobytes() == (await layer(ids).numpy()).tobytes()
        with pytest.raises(IndexOutOfRangeError, match="outside the 5 experts"):
            await captured(ids + EXPERTS)


async def test_a_token_gets_the_same_bits_wherever_it_is_sorted_to(gpu):
    x, experts = await normal(gpu, 300, WIDTH), await normal(gpu, EXPERTS, 19, WIDTH)
    ids = await chosen(gpu, 0, 300)
    forwards, backwards = (ops.moe_linear(x[::step], experts, ids[::step]) for step in (1, -1))
    assert (await forwards.numpy()).tobytes() == (await backwards[::-1].numpy()).tobytes()
