"""Tokenizers from GGUF metadata, chat templates, and text that arrives in pieces."""

from dataclasses import replace

import pytest
from gguf import TokenType

from examples.llm import Vocabulary

TEXT = "Grüße aus 東京 🙂🙃 in 2026, the end"
PIECES = ["▁", "t", "h", "e", "n", "he", "▁t", "▁the", "th", "en"]


def sentence_pieces(**changes):
    """A piece scores lower than those before it."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *PIECES]
    kinds = [TokenType.UNKNOWN, *[TokenType.CONTROL] * 2, *[TokenType.BYTE] * 256]
    fields = {
        "model": "llama",
        "tokens": tokens,
        "token_type": kinds + [TokenType.NORMAL] * len(PIECES),
        "scores": [-index for index in range(len(tokens))],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    return Vocabulary.of_gguf({f"tokenizer.ggml.{k}": v for k, v in (fields | changes).items()})


def pieces_of(vocabulary, text):
    tokens = vocabulary.prompt([{"role": "user", "content": text}])
    return list(map(vocabulary.tokenizer.id_to_token, tokens))


def test_sentence_pieces_merge_by_score_and_fall_back_on_bytes():
    vocabulary = sentence_pieces()
    expected = ["<s>", "▁the", "n", "▁", "en", "<0xC3>", "<0xA9>", "</s>"]
    assert pieces_of(vocabulary, "then ené</s>") == expected
    assert vocabulary.stop_tokens == {2}


def test_llama_3_takes_digits_in_threes_and_whole_words_unmerged():
    tokens = ["<s>", "1", "2", "12", "121", "21", "Ġ", "a", "Ġa"]
    kinds = [TokenType.CONTROL, *[TokenType.NORMAL] * 8]
    fields = {"tokens": tokens, "token_type": kinds, "merges": ["2 1", "1 2"], "eos_token_id": 0}
    vocabulary = sentence_pieces(model="gpt2", pre="llama-bpe", bos_token_id=0, **fields)
    assert pieces_of(vocabulary, "12112 a") == ["<s>", "121", "12", "Ġa"]


@pytest.mark.parametrize("changes", [{"model": "rwkv"}, {"model": "gpt2", "pre": "rwkv"}])
def test_other_tokenizers_are_refused(changes):
    with pytest.raises(ValueError, match="tokenizer 'rwkv'"):
        sentence_pieces(**changes)


async def streamed(vocabulary, tokens):
    async def source():
        for token in tokens:
            yield token

    return [text async for text in vocabulary.stream(source())]


async def test_characters_arrive_whole(narrow):
    for vocabulary in (Vocabulary.of_folder(narrow[1]), sentence_pieces()):
        pieces = await streamed(vocabulary, vocabulary.tokenizer.encode(TEXT).ids)
        assert "".join(pieces) == TEXT
        assert {"ü", "東", "🙂", "🙃"} <= set(pieces)
        cut_off = await streamed(vocabulary, vocabulary.tokenizer.encode("a é").ids[:-1])
        assert "".join(cut_off) == "a \N{REPLACEMENT CHARACTER}"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{{ 1 + messages }}", "the chat template failed: unsupported operand"),
        ("{% if %}", "the chat template"),
    ],
)
def test_a_template_that_fails_says_why(template, message):
    with pytest.raises(ValueError, match=message):
        pieces_of(replace(sentence_pieces(), template=template), "the")
