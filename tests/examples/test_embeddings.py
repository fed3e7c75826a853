"""The real model, from the folder that MINILM_MODEL names or else from the hub."""

import json
import os
import shutil
import subprocess
import sys

import embeddings
import numpy as np
import pytest

import baracuda_actor as ba

MODEL = os.environ.get("MINILM_MODEL") or embeddings.DEFAULT_MODEL
LINES = [
    "A man is playing a guitar.",
    "The central bank raised interest rates again.",
    "",
    "Someone strums a guitar on stage.",
    "x",
    "Borrowing costs went up after the bank's decision, the third such rise since the spring.",
    "Ça coûte 5 € à Zürich — naïve, non?",
    "東京は日本の首都です。 Привет, мир 🙂",
    "tabs\tand a form\ffeed and a line\u2028separator stay in one line",
    # Its subject changes between tokens 128 and 256, and again after that limit.
    "The rain fell on the hills. " * 19 + "Compilers allocate registers. " * 25 + "Pizza! " * 200,
]


@pytest.fixture(scope="module")
def reference():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(MODEL, device="cpu").float()


@pytest.fixture(scope="module")
def expected(reference):
    assert len(reference.tokenizer(LINES[-1]).input_ids) > reference.max_seq_length
    return reference.encode(LINES)


@pytest.fixture
def run(device, tmp_path):
    def run(data, *flags, model=MODEL):
        source, output = tmp_path / "lines.txt", tmp_path / "vectors.npy"
        source.write_bytes(data)
        files = [source, "--output", output, "--model", model]
        embeddings.main([*map(str, files), "--device", device, *flags])
        return np.load(output)

    return run


def assert_matches(vectors, expected):
    assert (vectors.shape, vectors.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert (vectors * expected).sum(1).min() >= 0.999


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_it_matches_sentence_transformers(run, expected, dtype):
    vectors = run("\n".join(LINES).encode(), "--dtype", dtype, "--batch-size", "4")
    assert_matches(vectors, expected)


def test_a_model_saved_by_sentence_transformers(run, reference, expected, tmp_path):
    reference.save(str(tmp_path / "saved"), create_model_card=False)
    assert_matches(run(LINES[-1].encode(), model=tmp_path / "saved"), expected[-1:])


async def test_callers_wait_for_room_in_small_mailboxes(device, expected):
    async with ba.Service(device, ba.Settings(mailbox_size=1)) as gpu:
        embedder = await embeddings.Embedder.load(gpu, MODEL, "float32")
        vectors = await embeddings.embed_all(embedder, LINES[:8] * 3, callers=24, batch_size=1)
    assert_matches(vectors, np.tile(expected[:8], (3, 1)))


async def test_nothing_is_traced_after_the_warm_up(gpu, expected, monkeypatch):
    embedder = await embeddings.Embedder.load(gpu, MODEL, embeddings.default_dtype(gpu))
    await embedder.warm_up()
    monkeypatch.setattr(embeddings.MiniLM, "__call__", None)
    assert_matches(await embedder.embed(LINES), expected)


def test_the_script_prints_the_neighbours_of_standard_input(device):
    command = [sys.executable, embeddings.__file__, "--model", MODEL, "--device", device]
    text = "\n".join(LINES[:6])
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    printed = done.stdout.splitlines()
    assert printed[0] == f"1: {LINES[0]}"
    assert printed[1].endswith(f"  4: {LINES[3]}")
    assert printed[2] == f"2: {LINES[1]}"
    assert "  6: Borrowing" in printed[3]
    assert len(printed) == 2 * 5
    assert "Embedded 6 lines" in done.stderr


@pytest.mark.parametrize(
    "data",
    [b"one\n\ntwo", b"one\n\ntwo\n", b"\xef\xbb\xbfone\r\n \r\ntwo\r\n", b"one\r\rtwo\r"],
)
def test_rows_follow_lines_however_they_end(tmp_path, data):
    (tmp_path / "lines.txt").write_bytes(data)
    assert embeddings.read_lines(tmp_path / "lines.txt") == ["one", "", "two"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("café".encode("cp1252"), "is not UTF-8"),
        ("text".encode("utf-16"), "is not UTF-8"),
        (b"", "has no text"),
        (b"\n \n", "has no text"),
    ],
)
def test_bad_text_is_refused(run, data, message):
    with pytest.raises(SystemExit, match=message):
        run(data)


def test_an_incomplete_or_foreign_model_is_refused(run, tmp_path):
    with pytest.raises(SystemExit, match=r"has no config\.json, model\.safetensors"):
        run(b"text", model=tmp_path)
    folder = shutil.copytree(embeddings.find_model(MODEL), tmp_path / "foreign")
    (folder / "config.json").write_text(json.dumps({"model_type": "mpnet"}))
    with pytest.raises(SystemExit, match="is not a BERT model"):
        run(b"text", model=folder)


def test_the_output_may_not_be_the_input(run, tmp_path, capsys):
    with pytest.raises(SystemExit):
        run(b"text", "--output", str(tmp_path / "lines.txt"))
    assert "would overwrite the input" in capsys.readouterr().err
    assert (tmp_path / "lines.txt").read_bytes() == b"text"
