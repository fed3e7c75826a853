"""Conversations that share an engine get the tokens that each gets alone."""

import asyncio
import contextlib

import pytest
import torch

import baracuda_actor as ba
from examples import llm

CONTEXT = 64
GREEDY = llm.Sampling(temperature=0)
REQUESTS = [
    ([5, 6, 7], GREEDY, 20),
    (list(range(10, 50)), llm.Sampling(1.0, 1.0, seed=1), 6),
    ([9], llm.Sampling(0.8, 0.7, seed=2), 14),
    ([9], llm.Sampling(0.8, 0.7, seed=3), 14),
    ([700, 3], GREEDY, 1),
    ([4] * 32, llm.Sampling(2.0, 0.9, seed=4), 9),
]


@pytest.fixture
def llama(request, device):
    """Only on a GPU does the width choose between kernels for one row and for a batch."""
    return request.getfixturevalue("narrow" if device == "cpu" else "wide")


@pytest.fixture
async def engine(gpu, llama):
    model, _ = await llm.load(gpu, llama[1], dtype="float32")
    return llm.Engine(llm.Decoder(gpu, model, slots=4, context=CONTEXT))


@pytest.fixture
def batches(engine, monkeypatch):
    """The size of each step."""
    sizes, step = [], engine.decoder.step
    monkeypatch.setattr(engine.decoder, "step", lambda x: sizes.append(len(x)) or step(x))
    return sizes


async def listed(tokens):
    return [token async for token in tokens]


async def test_greedy_tokens_are_those_of_transformers(engine, llama):
    (prompt, _, count), (reference, _) = REQUESTS[0], llama
    tokens = await listed(engine.generate(*REQUESTS[0]))
    logits = reference(torch.tensor([prompt + tokens])).logits[0]
    assert tokens == logits[-count - 1 : -1].argmax(-1).tolist()


async def test_joining_and_ending_change_no_tokens(engine, batches):
    alone = [await listed(engine.generate(*request)) for request in REQUESTS]
    assert list(map(len, alone)) == [count for *_, count in REQUESTS]
    assert alone[2] != alone[3]
    batches.clear()
    first = engine.generate(*REQUESTS[0])
    head = [await anext(first) for _ in range(3)]
    others = (listed(engine.generate(*request)) for request in REQUESTS[1:])
    tail, *rest = await asyncio.gather(listed(first), *others)
    assert [head + tail, *rest] == alone
    assert {1, 3} <= set(batches)
    assert sum(batches) == sum(count - 1 for *_, count in REQUESTS)


async def test_cancelling_frees_a_slot_and_disturbs_no_one(engine, batches):
    alone = [await listed(engine.generate(*request)) for request in REQUESTS[:3]]
    started = asyncio.Semaphore(0)

    async def hold_a_slot():
        async with contextlib.aclosing(engine.generate([8, 8], GREEDY)) as tokens:
            await anext(tokens)
            started.release()
            await asyncio.Future()

    holders = [asyncio.create_task(hold_a_slot()) for _ in range(5)]  # One has to wait.
    for _ in range(4):
        await started.acquire()
    replies = asyncio.gather(*(listed(engine.generate(*request)) for request in REQUESTS[:3]))
    for holder in holders:
        holder.cancel()
        await asyncio.sleep(0)
    assert await replies == alone
    assert all(holder.cancelled() for holder in holders)
    assert batches[-1] == 1


async def test_a_stop_token_ends_a_reply_and_its_steps(engine, batches):
    tokens = await listed(engine.generate(*REQUESTS[2]))
    engine.stop_tokens = {tokens[4]}
    batches.clear()
    assert await listed(engine.generate(*REQUESTS[2])) == tokens[:4]
    assert len(batches) == 4 + 1, "one step is queued ahead"


async def test_a_full_context_fails_one_conversation_alone(engine):
    alone, said = await listed(engine.generate(*REQUESTS[0])), []

    async def overflow():
        with pytest.raises(llm.ContextFullError, match="filled its context of 64 tokens"):
            async for token in engine.generate([3] * (CONTEXT - 5), GREEDY):
                said.append(token)
        with pytest.raises(llm.ContextFullError, match="a prompt of 64 tokens"):
            await anext(engine.generate([3] * CONTEXT))

    assert await asyncio.gather(listed(engine.generate(*REQUESTS[0])), overflow()) == [alone, None]
    assert said == await listed(engine.generate([3] * (CONTEXT - 5), GREEDY, max_tokens=5))


async def test_bad_requests_fail_alone(engine):
    alone = await listed(engine.generate(*REQUESTS[0]))
    requests = [REQUESTS[0], ([5, 1024],), ([],), ([5], GREEDY, 0)]
    replies = (listed(engine.generate(*request)) for request in requests)
    tokens, *errors = await asyncio.gather(*replies, return_exceptions=True)
    assert tokens == alone
    assert list(map(type, errors)) == [ba.IndexOutOfRangeError, ValueError, ValueError]
    with pytest.raises(ValueError, match="temperature"):
        llm.Sampling(temperature=float("nan"))


async def test_closing_the_service_ends_every_conversation(gpu, engine):
    replies = [engine.generate([token], GREEDY) for token in (5, 6)]
    await asyncio.gather(*map(anext, replies))
    await gpu.aclose()
    for reply in replies:
        with pytest.raises(ba.ServiceClosedError):
            await listed(reply)
