"""Loading safetensors and GGUF files."""

import gc
from pathlib import Path

import anyio
import gguf
import ml_dtypes
import numpy as np
import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from tests.loaders.files import assert_holds, plain_arrays, sample, write_gguf, write_safetensors
from tests.waiting import until

either_kind = pytest.mark.parametrize(
    ("write", "load"),
    [(write_safetensors, ba.load_safetensors), (write_gguf, ba.load_gguf)],
    ids=["safetensors", "gguf"],
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


async def assert_refused(gpu, load, path, why):
    calls = []
    with pytest.raises(ba.InvalidRequestError, match=f"cannot load {path}: .*{why}"):
        await load(gpu, path, progress=lambda *counts: calls.append(counts))
    assert calls == []


@either_kind
async def test_tensors_arrive_with_their_progress(gpu, path, write, load):
    arrays, calls = plain_arrays(), []
    write(path, arrays, {"author": "me"})
    weights = await load(gpu, str(path), progress=lambda *counts: calls.append(counts))
    await assert_holds(weights, arrays)
    assert weights.metadata["author"] == "me"
    done = np.cumsum([0, *(arrays[name].nbytes for name in weights)])
    assert calls == [(count, done[-1]) for count in done]


async def test_dtype_converts_only_the_wide_floats(gpu, path):
    kept = {"mask": sample(bool, 5), "fp8": sample(ml_dtypes.float8_e4m3fn, 9), "n": np.int32(3)}
    floats = {"a": sample(ml_dtypes.bfloat16, 4, 3), "b": np.float32(2.5), "c": sample("f2", 2)}
    write_safetensors(path, kept | floats)
    weights = await ba.load_safetensors(gpu, path, dtype="float32")
    await assert_holds(weights, kept | {name: x.astype("float32") for name, x in floats.items()})
    assert weights.metadata == {}
    with pytest.raises(ba.InvalidRequestError, match="dtype is int8, but must be"):
        await ba.load_safetensors(gpu, path, dtype="int8")


async def test_gguf_metadata_is_plain_python(gpu, path):
    metadata = {
        "count": 3,
        "eps": 0.25,
        "flag": True,
        "tokens": ["", "é", *map(str, range(50_000))],
        "scores": [0.5, -1.0],
        "nested": [[1, 2], [3]],
    }
    weights = await ba.load_gguf(gpu, write_gguf(path, {}, metadata | {"raw": [b"\xe2\x82"]}))
    (raw,) = weights.metadata.pop("raw")
    assert raw.encode(errors="surrogateescape") == b"\xe2\x82"
    assert repr(weights.metadata) == repr({"general.architecture": "llama"} | metadata)


async def test_quantised_tensors_become_packed_weights(gpu, path):
    values = {"Q4_0": sample("f4", 5, 64), "Q8_0": sample("f4", 2, 3, 96)}
    kinds = gguf.GGMLQuantizationType
    blocks = {kind: (gguf.quantize(x, kinds[kind]), kind) for kind, x in values.items()}
    weights = await ba.load_gguf(gpu, write_gguf(path, blocks))
    for stored, kind in blocks.values():
        loaded = await ops.gguf_dequantize(weights[kind]).numpy()
        np.testing.assert_array_equal(loaded, gguf.dequantize(stored, kinds[kind]), strict=True)
    columns = (96).to_bytes(8, "little")
    path.write_bytes(path.read_bytes().replace(columns, (95).to_bytes(8, "little"), 1))
    await assert_refused(gpu, ba.load_gguf, path, "Q8_0 has rows of 95 weights")


@either_kind
async def test_a_file_cut_off_anywhere_is_refused(gpu, path, write, load):
    metadata = {"words": ["a", "bc"], "numbers": [1, 2]} if write is write_gguf else None
    whole = write(path, {"first": sample("f4", 8), "last": sample("f4", 8)}, metadata).read_bytes()
    for length in range(4, len(whole), 3):
        path.write_bytes(whole[:length])
        await assert_refused(gpu, load, path, "it is cut off")


@either_kind
async def test_other_files_are_refused(gpu, path, write, load):
    with pytest.raises(FileNotFoundError):
        await load(gpu, path)
    for text, why in [("", "it is empty"), ("<html>Not found</html>", "it is not a")]:
        path.write_text(text)
        await assert_refused(gpu, load, path, why)


async def test_a_refusal_names_the_tensor(gpu, path):
    good = {"good": sample("f4", 8)}
    write_safetensors(path, good | {"wide": sample("uint64", 2)})
    await assert_refused(gpu, ba.load_safetensors, path, "wide is U64, which is not supported")
    write_gguf(path, good | {"fancy": (sample("uint8", 2, 18), "IQ4_NL")})
    await assert_refused(gpu, ba.load_gguf, path, "fancy is in the format IQ4_NL")
    path.write_bytes(write_gguf(path, good | {"last": sample("f4", 8)}).read_bytes()[:-1])
    await assert_refused(gpu, ba.load_gguf, path, "it is cut off: last needs")
    write_gguf(path, good, endianess=gguf.GGUFEndian.BIG)
    await assert_refused(gpu, ba.load_gguf, path, "big-endian")


@either_kind
async def test_a_load_that_is_cancelled_keeps_nothing(gpu, path, write, load):
    write(path, {f"w{index}": sample("f4", 300, 300) for index in range(6)})
    before, calls = gpu.statistics().memory_used, []

    def cancel_midway(done, total):
        calls.append(done)
        if 2 * done >= total:
            scope.cancel()

    with anyio.CancelScope() as scope:
        await load(gpu, path, progress=cancel_midway)
    assert scope.cancelled_caught and len(calls) == 4
    gc.collect()
    await until(lambda: gpu.statistics().memory_used == before)


async def test_a_model_that_does_not_fit_keeps_nothing_while_its_error_lives(serve, path):
    gpu, _ = await serve(memory_limit=2**22)
    write_safetensors(path, {f"w{index}": sample("f4", 2**18) for index in range(6)})
    with pytest.raises(ba.OutOfMemoryError) as caught:
        await ba.load_safetensors(gpu, path)
    await until(lambda: gpu.statistics().memory_used < 2**20)
    assert caught.value.__traceback__


@either_kind
async def test_the_file_is_mapped_a_little_at_a_time(gpu, path, write, load):
    write(path, {f"w{index}": sample("f4", 2**18) for index in range(8)})
    mapped = []

    def look(done, total):
        lines = Path("/proc/self/maps").read_text().splitlines()
        spans = [line.split()[0].split("-") for line in lines if line.endswith(str(path))]
        mapped.append(sum(int(end, 16) - int(start, 16) for start, end in spans))

    await load(gpu, path, progress=look)
    assert 2**20 <= max(mapped) < 3 * 2**20
