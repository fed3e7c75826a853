"""Loads a model from a GGUF file, or from a Hugging Face folder or name."""

import asyncio
import itertools
import math
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

import baracuda_actor as ba
from baracuda_actor import Tensor, ops

from .model import Config, Layer, Llama
from .text import Vocabulary, read_json

Progress = Callable[[int, int], object]

GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "model.norm": "output_norm",
    "lm_head": "output",
}


async def load(
    gpu: ba.Service,
    name: str | Path,
    *,
    dtype: str | None = None,
    progress: Progress = lambda done, total: None,
) -> tuple[Llama, Vocabulary]:
    """`dtype` is that of the activations, the cache, and weights that are not quantised."""
    dtype = dtype or ("float32" if gpu.device == "cpu" else "bfloat16")
    try:
        if Path(name).is_file() or Path(name).suffix == ".gguf":
            return await load_file(gpu, Path(name), dtype, progress)
        return await load_folder(gpu, await asyncio.to_thread(find, str(name)), dtype, progress)
    except KeyError as error:
        raise ValueError(f"{name} has no {error.args[0]}") from None


def require(what: str, found: object, *supported: object) -> None:
    if found not in supported:
        raise ValueError(f"the {what} is {found}, but must be {' or '.join(map(str, supported))}")


def frequencies(base: float, head_size: int) -> NDArray[np.float64]:
    return base ** -(np.arange(0, head_size, 2) / head_size)


async def load_parts(
    load_one: Callable[..., Awaitable[ba.Weights]], paths: Sequence[Path], progress: Progress
) -> ba.Weights:
    """The tensors of all these files, with the metadata of the first."""
    ends = list(itertools.accumulate(path.stat().st_size for path in paths))

    def report(end: int, done: int, total: int) -> None:
        progress(end - total + done, ends[-1])

    weights = await load_one(paths[0], progress=partial(report, ends[0]))
    for path, end in zip(paths[1:], ends[1:], strict=True):
        weights.update(await load_one(path, progress=partial(report, end)))
    return weights


def parts_of(path: Path) -> list[Path]:
    """Any part of a split GGUF file names them all."""
    if not (split := re.fullmatch(r"(.*)-\d{5}-of-(?!0{5})(\d{5})\.gguf", path.name)):
        return [path]
    stem, count = split.groups()
    return [path.with_name(f"{stem}-{n + 1:05}-of-{count}.gguf") for n in range(int(count))]


async def load_file(
    gpu: ba.Service, path: Path, dtype: str, progress: Progress
) -> tuple[Llama, Vocabulary]:
    weights = await load_parts(partial(ba.load_gguf, gpu), parts_of(path), progress)
    require("architecture", weights.metadata["general.architecture"], "llama")
    fields = {key.removeprefix("llama."): value for key, value in weights.metadata.items()}
    heads = fields["attention.head_count"]
    config = Config(
        heads=heads,
        kv_heads=fields.get("attention.head_count_kv", heads),
        head_size=fields.get("attention.key_length", fields["embedding_length"] // heads),
        eps=fields["attention.layer_norm_rms_epsilon"],
        context=fields["context_length"],
        pairing="adjacent",  # llama.cpp's converter reorders the rows of the queries and keys.
    )
    require("number of experts", fields.get("expert_count", 0), 0)
    require("rope's width", fields.get("rope.dimension_count", config.head_size), config.head_size)
    require(
        "rope's scaling", scaling := fields.get("rope.scaling.type", "linear"), "none", "linear"
    )
    turns = frequencies(fields.get("rope.freq_base", 10_000), config.head_size)
    if scaling == "linear":  # Older files have the second name.
        turns /= fields.get("rope.scaling.factor") or fields.get("rope.scale_linear") or 1
    if "rope_freqs.weight" in weights:  # Llama 3's scaling, worked out for each pair.
        turns /= await weights.pop("rope_freqs.weight").numpy()
    vocabulary = await asyncio.to_thread(Vocabulary.of_gguf, weights.metadata)
    return await assemble(gpu, config, turns, weights, fields["block_count"], dtype), vocabulary


def find(name: str) -> Path:
    """The folder of that name, or else the hub's model. Its weights come only if it is a Llama."""
    if Path(name).is_dir():
        return Path(name)
    read_config(download(name, "config.json"))
    return download(name, "*.json", "*.jinja", "model*.safetensors")


def download(name: str, *patterns: str) -> Path:
    try:
        return Path(snapshot_download(name, allow_patterns=list(patterns)))
    except Exception as error:  # The hub's HTTP client, and so its errors, vary by version.
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(f"{name} is not a folder, and did not download: {cause}") from error


def read_config(folder: Path) -> dict[str, Any]:
    if not (fields := read_json(folder / "config.json")):
        raise KeyError("config.json")
    require("architecture", fields.get("model_type"), "llama")
    require("activation", fields.get("hidden_act", "silu"), "silu")
    require("quantization_config", fields.get("quantization_config"), None)
    return fields


async def load_folder(
    gpu: ba.Service, folder: Path, dtype: str, progress: Progress
) -> tuple[Llama, Vocabulary]:
    fields = await asyncio.to_thread(read_config, folder)
    heads = fields["num_attention_heads"]
    config = Config(
        heads=heads,
        kv_heads=fields.get("num_key_value_heads") or heads,
        head_size=fields.get("head_dim") or fields["hidden_size"] // heads,
        eps=fields["rms_norm_eps"],
        context=fields["max_position_embeddings"],
    )
    turns = scaled_frequencies(fields, config.head_size)
    vocabulary = await asyncio.to_thread(Vocabulary.of_folder, folder)
    weights = await load_shards(gpu, folder, dtype, progress)
    if not fields.get("tie_word_embeddings"):
        if "output.weight" not in weights:
            raise KeyError("lm_head.weight")
    elif "output.weight" in weights:  # A tied matrix is saved under either name, or both.
        weights.setdefault("token_embd.weight", weights.pop("output.weight"))
    layers = fields["num_hidden_layers"]
    return await assemble(gpu, config, turns, weights, layers, dtype), vocabulary


def scaled_frequencies(fields: Mapping[str, Any], head_size: int) -> NDArray[np.float64]:
    rope = {**fields, **(fields.get("rope_parameters") or fields.get("rope_scaling") or {})}
    kind = rope.get("rope_type") or rope.get("type", "default")
    require("rope's scaling", kind, "default", "linear", "llama3")
    turns = frequencies(rope.get("rope_theta", 10_000), head_size)
    if kind != "llama3":
        return turns / (rope["factor"] if kind == "linear" else 1)
    # Pairs that turned seldom in the original context are slowed, and quick ones are kept.
    circles = turns * rope["original_max_position_embeddings"] / (2 * math.pi)
    bounds = rope["low_freq_factor"], rope["high_freq_factor"]
    return turns * np.interp(circles, bounds, (1 / rope["factor"], 1))


async def load_shards(
    gpu: ba.Service, folder: Path, dtype: str, progress: Progress
) -> dict[str, Tensor]:
    index = await asyncio.to_thread(read_json, folder / "model.safetensors.index.json")
    names = sorted(set(index.get("weight_map", {}).values())) or ["model.safetensors"]
    load_one = partial(ba.load_safetensors, gpu, dtype=dtype)
    weights = await load_parts(load_one, [folder / name for name in names], progress)
    return {as_in_gguf(key): tensor for key, tensor in weights.items() if "rotary" not in key}


def as_in_gguf(name: str) -> str:
    for theirs, ours in GGUF_NAMES.items():
        name = name.replace(theirs, ours)
    return name


async def assemble(
    gpu: ba.Service,
    config: Config,
    turns: NDArray[np.float64],
    weights: dict[str, Tensor],
    layers: int,
    dtype: str,
) -> Llama:
    """It empties `weights` as it goes, so that stacking them never takes twice the memory."""

    def take(name: str) -> Tensor:
        tensor = weights.pop(f"{name}.weight")
        is_packed = tensor.ndim == 1 and not name.endswith("norm")
        return tensor if is_packed else ops.cast(tensor, dtype)

    async def stack(block: str, *names: str) -> list[Tensor]:
        runs = itertools.groupby([take(f"{block}.{name}") for name in names], lambda x: x.dtype)
        return [await ops.cat(list(run)) for _, run in runs]

    async def layer(block: str) -> Layer:
        return Layer(
            attention_norm=take(f"{block}.attn_norm"),
            query_key_value=await stack(block, "attn_q", "attn_k", "attn_v"),
            attention_out=take(f"{block}.attn_output"),
            mlp_norm=take(f"{block}.ffn_norm"),
            gate_up=await stack(block, "ffn_gate", "ffn_up"),
            down=take(f"{block}.ffn_down"),
        )

    embedding = take("token_embd")
    model = Llama(
        config,
        embedding,
        frequencies=await gpu.upload(turns, "float32"),
        layers=[await layer(f"blk.{index}") for index in range(layers)],
        norm=take("output_norm"),
        output=take("output") if "output.weight" in weights else embedding,
    )
    if weights:
        raise ValueError(f"a Llama has no place for the model's {min(weights)}")
    return model
