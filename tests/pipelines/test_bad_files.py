"""A file that is not a sound saved pipeline is refused with the cause."""

import hashlib
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy

import baracuda_actor as ba
from baracuda_actor import ops
from tests.runtime.support import memory_falls_to, memory_used

ROW = np.arange(4, dtype="float32")


@pytest.fixture
async def path(device, tmp_path):
    """Storage 0 is the argument, 1 the weight, 2 the product and 3 the result."""
    path = tmp_path / "pipeline.safetensors"
    async with ba.Service(device) as gpu:
        weight = await gpu.upload(ROW)
        await gpu.pipeline(lambda x: ops.exp(x * weight)).save(path, ROW)
    return path


async def assert_refused(gpu, path, cause):
    with pytest.raises(ba.InvalidRequestError, match=cause) as caught:
        await gpu.load_pipeline(path)
    assert str(path) in str(caught.value)
    assert memory_used(gpu) == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:5], "cut off"),
        (lambda data: data[:100], "cut off"),
        (lambda data: data[:-1], "cut off"),
        (lambda data: data + b"\0", "damaged"),
        (lambda data: data[:-1] + b"\1", "edited.*weight0 does not match"),
        (lambda data: data.replace(b"mul", b"add"), "edited.*JSON does not match"),
        (lambda data: data.replace(b'"U8"', b'"I8"'), "edited.*weight0 is not the 16 bytes"),
        (lambda data: data.replace(b'"weight0"', b'"weight1"'), "edited.*not the ones"),
        (lambda data: pickle.dumps([1, 2, 3]), "not a saved pipeline"),
        (lambda data: safetensors.numpy.save({"x": ROW}), "not a saved pipeline"),
    ],
)
async def test_changed_bytes(gpu, path, change, cause):
    path.write_bytes(change(path.read_bytes()))
    await assert_refused(gpu, path, cause)


def rewrite(path, place, value):
    """Sets one value of the JSON, and makes the digest match."""
    with safetensors.safe_open(path, "numpy") as file:
        parent = document = json.loads(file.metadata()["pipeline"])
    *steps, last = (int(step) if step.isdigit() else step for step in place.split("."))
    for step in steps:
        parent = parent[step]
    parent[last] = value
    text = json.dumps(document)
    metadata = {"pipeline": text, "sha256": hashlib.sha256(text.encode()).hexdigest()}
    path.write_bytes(safetensors.numpy.save(safetensors.numpy.load_file(path), metadata))


MUL, EXP = "graphs.0.nodes.0", "graphs.0.nodes.1"
ARGUMENT, WEIGHT = f"{MUL}.fields.input.tensor", f"{MUL}.fields.other.tensor"
OUTPUTS = "graphs.0.outputs"


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        ("version", 2, "version 2, is newer"),
        ("version", "1", "malformed: version"),
        ("format", "other", "not a saved pipeline"),
        ("extra", 1, "malformed: extra"),
        ("graphs", [], "malformed: graphs"),
        ("graphs.0.weights", {"absent": 1}, "no weight called 'absent'"),
        ("graphs.0.weights", {"weight0": 0}, "storage 0 is made twice"),
        ("graphs.0.kwargs", {"a": 1}, "where a tensor should"),
        (f"{MUL}.op", "system", "unknown op 'system'"),
        (f"{MUL}.op", "matmul", "matmul: its results are not"),
        (f"{MUL}.fields", {"input": 1, "other": 2}, "no tensor"),
        (f"{MUL}.fields.other", "text", "mul: other"),
        (f"{MUL}.results", [], "results are not"),
        (f"{MUL}.results.0.shape", [400], "results are not"),
        (f"{MUL}.results.0.storage", 1, "storage 1 is made twice"),
        (f"{EXP}.op", "contiguous", "a view cannot be a node"),
        (f"{ARGUMENT}.storage", 2, "storage 2 is used before it is made"),
        (f"{ARGUMENT}.offset", 1, "outside storage 0"),
        (f"{ARGUMENT}.dtype", "int8", "storage 0 does not hold int8"),
        (f"{ARGUMENT}.number", True, "a number cannot be"),
        (f"{WEIGHT}.offset", -1, "outside storage 1"),
        (f"{WEIGHT}.strides", [2], "outside storage 1"),
        (f"{WEIGHT}.strides", [-1], "outside storage 1"),
        (f"{WEIGHT}.strides", [2**64], "malformed: strides"),
        (f"{WEIGHT}.strides", [], "do not fit shape"),
        (f"{WEIGHT}.dtype", "float64", "outside storage 1"),
        (f"{WEIGHT}.dtype", "object", "not supported"),
        (f"{WEIGHT}.shape", [3], "do not broadcast"),
        (f"{WEIGHT}.shape", [-1], "malformed: shape"),
        (f"{OUTPUTS}.tensor.shape", [5], "outside storage 3"),
        (f"{OUTPUTS}.tensor.storage", 9, "storage 9 is used before"),
        (OUTPUTS, {"dict": [1]}, "list of pairs"),
        (OUTPUTS, {"dict": [[1, 1], [1, 2]]}, "key twice"),
        (OUTPUTS, {"named_tuple": ["a b", [], []]}, "not a well-formed"),
        (OUTPUTS, json.loads("[" * 300 + "]" * 300), "malformed"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_unsound_contents_with_a_correct_digest(gpu, path, place, value, cause):
    rewrite(path, place, value)
    await assert_refused(gpu, path, cause)


async def test_weights_that_do_not_fit_leave_nothing_behind(gpu, device, tmp_path):
    weights = [gpu.zeros(2**22) for _ in range(3)]
    await gpu.pipeline(lambda: weights).save(tmp_path / "large", ())
    async with ba.Service(device, ba.Settings(memory_limit=40 * 2**20)) as small:
        with pytest.raises(ba.OutOfMemoryError) as caught:
            await small.load_pipeline(tmp_path / "large")
        await memory_falls_to(small, 0)
        assert caught.traceback
