"""A real model from the hub, on the CPU backend."""

import pytest
import torch
from huggingface_hub import is_offline_mode, try_to_load_from_cache
from transformers import AutoModelForCausalLM, AutoTokenizer

import baracuda_actor as ba
from examples import llm
from examples.llm.loading import find
from tests.examples.llm import files

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES = [{"role": "user", "content": "Explain in 120 words why the sky is blue — café 東京 🙂"}]
PASSAGE = (
    "The lighthouse keeper climbed the stairs every evening at dusk. He trimmed the wick, wound "
    "the clockwork that turned the lens, and wrote the weather in a ledger. In forty years he saw "
    "only two ships run aground, both in the same week of fog. When the lamp was made electric, "
    "he moved to the village, and still woke twice a night to look at the sea."
)

pytestmark = pytest.mark.skipif(
    is_offline_mode() and not try_to_load_from_cache(NAME, "model.safetensors"),
    reason=f"{NAME} is not cached, and HF_HUB_OFFLINE is set",
)


@pytest.fixture(scope="module")
def smollm():
    return AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).requires_grad_(False)


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(NAME)


@pytest.fixture(scope="module")
def prompt(tokenizer):
    return tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False)


async def test_32_greedy_tokens_are_those_of_transformers(smollm, prompt):
    """If each is the likeliest after those before it, they are what `generate` would give."""
    async with ba.Service("cpu") as gpu:
        model, vocabulary = await llm.load(gpu, NAME)
        assert vocabulary.prompt(MESSAGES) == prompt
        engine = llm.Engine(llm.Decoder(gpu, model, slots=1, context=128), vocabulary.stop_tokens)
        tokens = [token async for token in engine.generate(prompt, llm.Sampling(0), 32)]
    logits = smollm(torch.tensor([prompt + tokens[:-1]]), logits_to_keep=32).logits
    assert tokens == logits[0].argmax(-1).tolist()


def perplexity(logits, tokens):
    return torch.nn.functional.cross_entropy(logits[0, :-1], torch.tensor(tokens[1:])).exp().item()


async def test_q8_0_is_within_2_percent_in_perplexity(smollm, tokenizer, prompt, tmp_path):
    path, fields = tmp_path / "smollm.gguf", {"tokenizer.chat_template": tokenizer.chat_template}
    files.write_gguf(path, smollm, find(NAME), lambda name: "Q8_0", fields=fields)
    tokens = tokenizer.encode(PASSAGE)
    async with ba.Service("cpu") as gpu:
        model, vocabulary = await llm.load(gpu, path)
        cache, slots = gpu.empty(model.cache_shape(1, len(tokens))), await gpu.upload([0])
        hidden = model.prefill(await gpu.upload([tokens]), cache, slots, gpu.arange(len(tokens)))
        logits = torch.from_numpy(await model.logits(hidden).numpy())
    expected = perplexity(smollm(torch.tensor([tokens])).logits, tokens)
    assert perplexity(logits, tokens) == pytest.approx(expected, rel=0.02)
    assert vocabulary.prompt(MESSAGES) == prompt
    assert vocabulary.stop_tokens == {tokenizer.eos_token_id}
