"""Loading a randomly initialised Llama, and its logits against those of transformers."""

import copy
import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from examples import llm
from tests.examples.llm import files

TOKENS = np.random.default_rng(0).integers(2, 1024, (2, 36))
PROMPTS = 32, 29


async def logits_of(gpu, model):
    """Of each row of `TOKENS`: a padded prefill, two steps together, and then each alone."""
    cache = gpu.empty(model.cache_shape(3, 64), dtype=model.norm.dtype)
    slots, tokens = await gpu.upload([2, 0]), await gpu.upload(TOKENS)

    @gpu.pipeline
    def prefill(tokens, slots):
        return model.logits(model.prefill(tokens, cache, slots, gpu.arange(tokens.shape[1])))

    @gpu.pipeline
    def step(tokens, slots, lengths):
        return model.logits(model.decode(tokens, cache, slots, lengths))

    prefilled = await prefill(tokens[:, :32], slots).numpy()
    found = [list(row[:length]) for row, length in zip(prefilled, PROMPTS, strict=True)]
    for rows in [[0, 1]] * 2 + [[0]] * 2 + [[1]] * 5:
        lengths = [len(found[row]) for row in rows]
        arguments = TOKENS[rows, lengths][:, None], np.array([2, 0])[rows], lengths
        logits = await step(*[await gpu.upload(one) for one in arguments]).numpy()
        for row, one in zip(rows, logits, strict=True):
            found[row].append(one[0])
    return np.array(found, np.float32)


def assert_matches(logits, reference, tolerance):
    """Each position by itself, so that a bad step cannot hide among good ones."""
    expected = reference(torch.from_numpy(TOKENS)).logits.numpy()
    errors = np.linalg.norm(logits - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < tolerance


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("bfloat16", 0.04)])
async def test_a_sharded_folder(gpu, wide, dtype, tolerance):
    (reference, folder), seen = wide, []
    model, _ = await llm.load(gpu, folder, dtype=dtype, progress=lambda *both: seen.append(both))
    assert_matches(await logits_of(gpu, model), reference, tolerance)
    sizes = [path.stat().st_size for path in folder.glob("*.safetensors")]
    assert len(sizes) > 1
    assert seen == sorted(seen)
    assert seen[-1] == (sum(sizes), sum(sizes))


async def test_a_gguf_file_with_its_own_order_of_features(gpu, narrow, tmp_path):
    reference, folder = narrow
    path = files.write_gguf(tmp_path / "llama.gguf", reference, folder, lambda name: "F32")
    model, _ = await llm.load(gpu, path, dtype="float32")
    assert_matches(await logits_of(gpu, model), reference, 2e-5)


async def test_a_split_gguf_file_is_found_from_any_part(gpu, narrow, tmp_path):
    files.write_gguf(tmp_path / "a [1].gguf", *narrow, lambda name: "F32", split=8)
    _, second, third = sorted(tmp_path.iterdir())
    model, _ = await llm.load(gpu, second, dtype="float32")
    assert_matches(await logits_of(gpu, model), narrow[0], 2e-5)
    third.unlink()
    with pytest.raises(FileNotFoundError, match="00003-of-00003"):
        await llm.load(gpu, second)


@pytest.mark.parametrize(
    ("fields", "factor"),
    [
        ({"scaling.type": "linear", "scaling.factor": 4.0}, 4),
        ({"scaling.type": "none", "scaling.factor": 4.0}, 1),
        ({"scale_linear": 4.0}, 4),
    ],
)
async def test_linear_rope_scaling_in_a_gguf_file(gpu, narrow, tmp_path, fields, factor):
    fields = {f"llama.rope.{key}": value for key, value in fields.items()}
    path = files.write_gguf(tmp_path / "a.gguf", *narrow, lambda name: "F32", fields=fields)
    model, _ = await llm.load(gpu, path)
    expected = narrow[0].model.rotary_emb.inv_freq / factor
    np.testing.assert_allclose(await model.frequencies.numpy(), expected, rtol=1e-6)


async def test_a_gguf_file_of_mixed_formats(gpu, wide, tmp_path):
    def kind_of(name):
        return "Q8_0" if "attn_v" in name or "v_proj" in name else "Q4_0"

    rounded = copy.deepcopy(wide[0])
    for name, weight in rounded.named_parameters():
        if weight.ndim == 2:
            kind = gguf.GGMLQuantizationType[kind_of(name)]
            weight[:] = torch.from_numpy(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind))
    path = files.write_gguf(tmp_path / "llama.gguf", *wide, kind_of)
    model, _ = await llm.load(gpu, path, dtype="bfloat16")
    assert [len(matrix) for matrix in model.layers[0].query_key_value] == [1024 + 256, 256]
    assert_matches(await logits_of(gpu, model), rounded, 0.06)


@pytest.fixture
def copied(narrow, tmp_path):
    return shutil.copytree(narrow[1], tmp_path / "copied")


def configure(folder, changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "qwen2"}, "the architecture is qwen2"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "scaling is yarn"),
        ({"num_hidden_layers": 3}, r"has no blk\.2\.attn_norm"),
        ({"num_hidden_layers": 1}, r"no place for the model's blk\.1\."),
    ],
)
async def test_other_models_are_refused(gpu, copied, changes, message):
    configure(copied, changes)
    with pytest.raises(ValueError, match=message):
        await llm.load(gpu, copied, dtype="float32")


@pytest.mark.parametrize("dropped", ["lm_head.weight", "model.embed_tokens.weight"])
async def test_one_matrix_serves_twice_only_if_it_is_tied(gpu, copied, dropped):
    weights = load_file(copied / "model.safetensors")
    del weights[dropped]
    save_file(weights, copied / "model.safetensors")
    with pytest.raises(ValueError, match=r"has no (lm_head|token_embd)\.weight"):
        await llm.load(gpu, copied)
    configure(copied, {"tie_word_embeddings": True})
    model, _ = await llm.load(gpu, copied, dtype="float32")
    (kept,) = (one for name, one in weights.items() if "lm_head" in name or "embed" in name)
    assert model.output is model.embedding
    np.testing.assert_array_equal(await model.output.numpy(), kept)


def test_stop_tokens_are_in_the_config_if_nowhere_else(copied):
    configure(copied, {"eos_token_id": [7, 9]})
    assert llm.Vocabulary.of_folder(copied).stop_tokens == {1}
    (copied / "generation_config.json").unlink()
    assert llm.Vocabulary.of_folder(copied).stop_tokens == {7, 9}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("config.json", '{"model_ty', r"config\.json is cut off"),
        ("tokenizer.json", "", r"tokenizer\.json is cut off"),
        ("tokenizer.json", "{}", r"has no tokenizer\.json"),
        ("tokenizer.json", '{"added_tokens": []}', "the tokenizer cannot be read"),
    ],
)
async def test_a_damaged_file_is_named(gpu, copied, name, text, message):
    (copied / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        await llm.load(gpu, copied)
