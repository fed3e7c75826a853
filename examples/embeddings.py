"""Embeds lines of text with all-MiniLM-L6-v2, for many concurrent callers on one service.

    python examples/embeddings.py notes.txt --output notes.npy

It prints the nearest neighbours of the first lines, and the rate. The output has one float32 unit
vector for every line of the input, in order. Blank lines have a row too, so row i is line i + 1.
"""

import argparse
import asyncio
import io
import json
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from huggingface_hub import snapshot_download
from minilm import MiniLM
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import baracuda_actor as ba

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MODEL_FILES = ["config.json", "model.safetensors", "sentence_bert_config.json", "tokenizer.json"]
LENGTHS = (16, 32, 64, 128)
"""Texts are padded to one of these numbers of tokens, or to the model's limit."""

Vectors = NDArray[np.float32]
Tokens = tuple[NDArray[np.int32], NDArray[np.bool]]


def read_lines(path: Path | None) -> list[str]:
    """The lines of a UTF-8 file, or of standard input."""
    name = path or "standard input"
    try:
        with open(path or sys.stdin.fileno(), encoding="utf-8-sig", closefd=bool(path)) as file:
            lines = [line.strip() for line in file]
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text; save it as UTF-8") from None
    if not any(lines):
        raise ValueError(f"{name} has no text")
    return lines


def find_model(model: str) -> Path:
    """The folder of that name, or else the hub's model, which is downloaded once."""
    folder = Path(model)
    if not folder.is_dir():
        try:
            folder = Path(
                snapshot_download(model, allow_patterns=[*MODEL_FILES, "tokenizer_config.json"])
            )
        except Exception as error:  # The hub's HTTP client, and so its errors, vary by version.
            cause = str(error).strip().partition("\n")[0]
            raise ValueError(f"{model} is not a folder, and did not download: {cause}") from error
    if missing := [name for name in MODEL_FILES if not (folder / name).is_file()]:
        raise ValueError(f"the model {model} has no {', '.join(missing)}")
    return folder


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_config(folder: Path) -> dict[str, Any]:
    """The settings of the network, together with those of sentence-transformers."""
    config: dict[str, Any] = read_json(folder / "config.json")
    if (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu"):
        raise ValueError(f"{folder} is not a BERT model with GELU, as MiniLM is")
    config |= read_json(folder / "sentence_bert_config.json")
    if not config.get("max_seq_length"):
        # Newer versions of sentence-transformers save the limit with the tokenizer.
        limit = read_json(folder / "tokenizer_config.json")["model_max_length"]
        config["max_seq_length"] = min(limit, config["max_position_embeddings"])
    return config


def read_tokenizer(folder: Path, max_length: int) -> Any:
    """Edits the description, since tokenizers 0.x and 1.x have different setters."""
    description = read_json(folder / "tokenizer.json")
    description["truncation"] = {"max_length": max_length, "strategy": "LongestFirst", "stride": 0}
    description["padding"] = None
    tokenizer = Tokenizer.from_str(json.dumps(description))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


async def upload_weights(gpu: ba.Service, folder: Path, dtype: str) -> dict[str, ba.Tensor]:
    arrays = await asyncio.to_thread(load_file, folder / "model.safetensors")
    return {
        name: await gpu.upload(array, dtype)
        for name, array in arrays.items()
        if name.endswith((".weight", ".bias"))
    }


def default_dtype(gpu: ba.Service) -> str:
    return "float32" if gpu.device == "cpu" else "float16"


@dataclass(frozen=True)
class Embedder:
    """One copy of the model, which any number of tasks may call at once."""

    model: MiniLM | None
    """None if another process holds it, and `batched` is a deployment there."""
    batched: Any
    tokenizer: Any
    config: dict[str, Any]

    @classmethod
    async def load(cls, gpu: ba.Service, name: str, dtype: str) -> Self:
        folder = await asyncio.to_thread(find_model, name)
        config = await asyncio.to_thread(read_config, folder)
        tokenizer = await asyncio.to_thread(read_tokenizer, folder, config["max_seq_length"])
        model = MiniLM(
            await upload_weights(gpu, folder, dtype),
            layers=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            eps=config["layer_norm_eps"],
        )
        limit = config["max_seq_length"]
        batched = gpu.batched(
            model,
            max_batch_size=4 if gpu.device == "cpu" else 64,  # A CPU gains nothing from more.
            pad_to=[*(length for length in LENGTHS if length < limit), limit],
        )
        return cls(model, batched, tokenizer, config)

    async def warm_up(self) -> None:
        await self.batched.warmup(*self.tokenise([""])[0])

    async def embed(self, texts: Sequence[str]) -> Vectors:
        """Each text joins a batch of similar lengths, which may hold other callers' texts."""
        items = await asyncio.to_thread(self.tokenise, texts)
        return np.stack(await asyncio.gather(*(self.batched(*item) for item in items)))

    def tokenise(self, texts: Sequence[str]) -> list[Tokens]:
        """Each text's tokens, and a mask. Padding is zeros, so the mask will be false on that."""
        if self.config.get("do_lower_case"):
            texts = [text.lower() for text in texts]
        rows = [encoding.ids for encoding in self.tokenizer.encode_batch(texts)]
        return [(np.array(row, np.int32), np.ones(len(row), np.bool)) for row in rows]


async def embed_all(
    embedder: Embedder, lines: Sequence[str], callers: int, batch_size: int
) -> Vectors:
    """Shares the lines among concurrent callers, each of which has one call in flight."""
    vectors = np.empty((len(lines), embedder.config["hidden_size"]), np.float32)
    # Lines of similar length go together, so that they fill batches.
    order = sorted(range(len(lines)), key=lambda row: len(lines[row]))
    batches = (order[start : start + batch_size] for start in range(0, len(order), batch_size))

    async def caller() -> None:
        for rows in batches:
            vectors[rows] = await embedder.embed([lines[row] for row in rows])

    async with asyncio.TaskGroup() as group:
        for _ in range(callers):
            group.create_task(caller())
    return vectors


async def print_neighbours(
    gpu: ba.Service, lines: Sequence[str], vectors: Vectors, count: int
) -> None:
    """Prints the first `count` lines that have text, each with the most similar other one."""
    rows = [row for row, line in enumerate(lines) if line]
    if len(rows) < 2:
        return
    table = await gpu.upload(vectors[rows])
    for position, row in enumerate(rows[:count]):
        cosines = await (table @ table[position]).numpy()
        cosines[position] = -np.inf
        nearest = rows[cosines.argmax()]
        print(f"{quote(lines, row)}\n    {cosines.max():5.2f}  {quote(lines, nearest)}")


def quote(lines: Sequence[str], row: int, width: int = 80) -> str:
    return f"{row + 1}: {lines[row][:width]}{'...' if len(lines[row]) > width else ''}"


def save(path: Path, vectors: Vectors) -> None:
    with path.open("wb") as file:  # Given a name, NumPy might add a suffix to it.
        np.save(file, vectors)


async def run(options: argparse.Namespace) -> None:
    lines = await asyncio.to_thread(read_lines, options.input)
    async with ba.Service(options.device) as gpu:
        dtype = options.dtype or default_dtype(gpu)
        embedder = await Embedder.load(gpu, options.model, dtype)
        await embedder.embed(lines[:1])  # Kernels are compiled on first use.
        start = time.perf_counter()
        vectors = await embed_all(embedder, lines, options.callers, options.batch_size)
        seconds = time.perf_counter() - start
        if options.output:
            await asyncio.to_thread(save, options.output, vectors)
        await print_neighbours(gpu, lines, vectors, options.show)
    rate = f"{len(lines) / seconds:,.0f} lines/s, {dtype} on {gpu.device}"
    print(f"Embedded {len(lines):,} lines in {seconds:.2f} s ({rate})", file=sys.stderr)


def parse_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("input", nargs="?", type=Path, help="a UTF-8 text file (default: standard input)")
    add("--output", type=Path, help="a .npy file for the vectors")
    add("--model", default=DEFAULT_MODEL, help="a hub name or a folder (default: %(default)s)")
    add("--device", default="auto", help="auto (the default), cpu, or a GPU such as cuda:0")
    add("--dtype", choices=["float16", "float32"], help="default: float16 on a GPU, else float32")
    add("--callers", type=int, default=16, help="concurrent callers (default: %(default)s)")
    add("--batch-size", type=int, default=32, help="lines in a call (default: %(default)s)")
    add("--show", type=int, default=20, help="lines to find a neighbour for (default: %(default)s)")
    options = parser.parse_args(arguments)
    if min(options.callers, options.batch_size) < 1 or options.show < 0:
        parser.error("--callers and --batch-size must be at least 1, and --show at least 0")
    if options.output and options.input and options.output.resolve() == options.input.resolve():
        parser.error("--output would overwrite the input")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may lack a line's characters.
        sys.stdout.reconfigure(errors="replace")
    try:
        asyncio.run(run(parse_options(arguments)))
    except* (ba.BaracudaError, OSError, SafetensorError, ValueError) as errors:
        sys.exit(f"embeddings: {errors.exceptions[0]}")


if __name__ == "__main__":
    main()
