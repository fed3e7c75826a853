"""Describes the tokenizer of a GGUF file as a `tokenizer.json` would."""

from collections.abc import Mapping
from typing import Any

from gguf import TokenType

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}


def split_by(pattern: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPLITTERS = {
    "gpt-2": [BYTES | {"use_regex": True}],
    "smollm": [split_by(r"\p{N}"), BYTES | {"use_regex": True}],
    "llama-bpe": [split_by(LLAMA_3_WORDS), BYTES | {"use_regex": False}],
}
"""A file only names the rule that cuts text into words."""


def describe(metadata: Mapping[str, Any]) -> dict[str, Any]:
    fields = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    kinds = {"gpt2": byte_pairs, "llama": sentence_pieces}
    if fields.get("model") not in kinds:
        raise ValueError(f"the tokenizer {fields.get('model')!r} is not supported")
    ids = {token: index for index, token in enumerate(fields["tokens"])}
    added = [
        {"id": index, "content": fields["tokens"][index], "special": kind != TokenType.USER_DEFINED}
        | dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        for index, kind in enumerate(fields["token_type"])
        if kind in (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)
    ]
    return {"version": "1.0", "added_tokens": added, **kinds[fields["model"]](fields, ids)}


def byte_pairs(fields: Mapping[str, Any], ids: dict[str, int]) -> dict[str, Any]:
    if (rule := fields.get("pre", "gpt-2")) not in SPLITTERS:
        raise ValueError(f"the pre-tokenizer {rule!r} is not one of {', '.join(SPLITTERS)}")
    model = {"type": "BPE", "vocab": ids, "merges": [pair.split(" ") for pair in fields["merges"]]}
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": SPLITTERS[rule]},
        "model": model | {"ignore_merges": rule == "llama-bpe"},
        "decoder": BYTES,
    }


def sentence_pieces(fields: Mapping[str, Any], ids: dict[str, int]) -> dict[str, Any]:
    """SentencePiece has no list of merges. It joins the neighbours whose piece scores highest."""
    pieces = sorted(ids, key=lambda piece: -fields["scores"][ids[piece]])
    cuts = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece)))
    merges = [(left, right) for left, right in cuts if left in ids and right in ids]
    encoders = [{"type": "Replace", "pattern": {"String": " "}, "content": SPACE}]
    decoders = [{"type": "Replace", "pattern": {"String": SPACE}, "content": " "}]
    decoders += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if fields.get("add_space_prefix", True):
        encoders += [{"type": "Prepend", "prepend": SPACE}]
        decoders += [{"type": "Strip", "content": " ", "start": 1, "stop": 0}]
    return {
        "normalizer": {"type": "Sequence", "normalizers": encoders},
        "model": {"type": "BPE", "vocab": ids, "merges": merges, "byte_fallback": True},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }
