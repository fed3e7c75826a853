"""The language model of `examples/llm`, with sampling and the await of each token included."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from functools import partial

import baracuda_actor as ba
from benchmarks.bandwidth import copy_rate
from benchmarks.random_llamas import MODELS, random_engine
from benchmarks.row import Row
from benchmarks.timing import in_turns
from examples import llm

TOKENS, PROMPT, CONVERSATIONS, ROUNDS = 128, 512, 16, 3
TARGETS = {"Llama-2-7B in Q4_0": 350, "Llama-3.2-1B in bfloat16": 700}


def bytes_of_a_step(model: llm.Llama) -> int:
    """Of the matrices. At these lengths the cache adds under 1%."""
    matrices = [model.output]
    for layer in model.layers:
        matrices += [*layer.query_key_value, layer.attention_out, *layer.gate_up, layer.down]
    return sum(math.prod(one.shape) * one.dtype.itemsize for one in matrices)


async def count(tokens: AsyncIterator[int]) -> int:
    return len([token async for token in tokens])


async def decoding(engine: llm.Engine) -> float:
    tokens = engine.generate([1], max_tokens=1 + TOKENS)
    await anext(tokens)  # The prefill's.
    start = time.perf_counter()
    return await count(tokens) / (time.perf_counter() - start)


async def prefilling(engine: llm.Engine) -> float:
    start = time.perf_counter()
    await count(engine.generate(range(PROMPT), max_tokens=1))
    return PROMPT / (time.perf_counter() - start)


async def conversing(engine: llm.Engine) -> float:
    start = time.perf_counter()
    replies = (engine.generate([first], max_tokens=TOKENS) for first in range(CONVERSATIONS))
    return sum(await asyncio.gather(*map(count, replies))) / (time.perf_counter() - start)


async def rows() -> AsyncIterator[Row]:
    copied = await copy_rate() * 1e6
    row = partial(Row, unit="tokens/s", higher_is_better=True)
    for name, shape in MODELS.items():
        async with ba.Service("cuda", llm.SETTINGS) as gpu:
            engine = await random_engine(gpu, shape, CONVERSATIONS)
            (rate,) = await in_turns([partial(decoding, engine)], ROUNDS)
            yield row(f"{name}, {TOKENS} tokens of one sequence", ours=rate, target=TARGETS[name])
            read = rate * bytes_of_a_step(engine.decoder.model)
            yield row("its weights read", unit="GB/s", ours=read / 1e9, share=(read / copied, None))
            (rate,) = await in_turns([partial(prefilling, engine)], ROUNDS)
            yield row(f"its prefill of {PROMPT} tokens", ours=rate)
            (rate,) = await in_turns([partial(conversing, engine)], ROUNDS)
            yield row(f"its total for {CONVERSATIONS} conversations, with prefills", ours=rate)
