"""The ordinary mistakes of a user of PyTorch or NumPy give errors that name the remedy."""

import copy
import inspect
import pydoc
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from pydantic import ValidationError

import baracuda_actor as ba
from baracuda_actor import advice, ops
from baracuda_protocol import Operand, Request, Softmax, message
from tests.runtime.support import ROOT

ARRAY = np.ones((2, 3), np.float32)
THEIRS = torch.ones(2, 3)

ON_A_TENSOR = {
    "x.max()": (AttributeError, "x.amax(dim)"),
    "x.view(-1)": (AttributeError, "x.reshape("),
    "x.expand(2, 2, 3)": (AttributeError, "x.broadcast_to("),
    "x.float()": (AttributeError, 'x.to("float32")'),
    "x.size()": (AttributeError, "x.shape"),
    "x.rsqrt()": (AttributeError, "ops.rsqrt(x"),
    "x.unfold(0, 1, 1)": (AttributeError, "ops.sliding_window("),
    "x.backward()": (AttributeError, "value_and_grad"),
    "x.requires_grad = True": (AttributeError, "value_and_grad"),
    "copy.deepcopy(x)": (TypeError, "x.clone()"),
    "torch.relu(x)": (TypeError, "torch.from_dlpack(await x)"),
    "x.to('cuda:0')": (ValidationError, "stays on its service's device"),
    "x.to(torch.float16)": (ValidationError, 'use "float16"'),
    "x.sum(axis=0)": (ValidationError, "for sum\naxis\n  Unexpected keyword argument; use `dim`"),
    "x.mean(0, keepdims=True)": (ValidationError, "use `keepdim`"),
    "ops.exp(x, out=x)": (ValidationError, "`out[...]`"),
    "ops.gelu(x, aproximate='tanh')": (ValidationError, "gelu(input, approximate='none')"),
    "x.transpose()": (ValidationError, "transpose(input, dim0, dim1)"),
    "x.transpose(0, 1, 2)": (ValidationError, "transpose(input, dim0, dim1)"),
    "Softmax(x, 1.5)": (ValidationError, "for softmax\ndim\n"),
    "x - ARRAY": (ValidationError, "for sub\nother\n"),
    "THEIRS + x": (ValidationError, "This is a torch.Tensor"),
    "x == THEIRS": (ValidationError, "This is a torch.Tensor"),
    "ops.cat([x, THEIRS])": (ValidationError, "not torch.Tensor"),
    "ops.relu(x.topk(1))": (ValidationError, "parts: values, indices"),
    "x[THEIRS]": (ba.InvalidRequestError, "not torch.Tensor"),
}
ELSEWHERE = {
    "f'{x.sum():.2f}'": (TypeError, "await tensor.item()"),
    "round(x.sum())": (TypeError, "await tensor.item()"),
    "ops.relu(ops.nonzero(x))": (ValidationError, "has not been awaited"),
    "x @ x.T.to('float64')": (ba.InvalidRequestError, ".to(dtype)"),
    "ops.max(x)": (AttributeError, "ops.amax"),
    "ops.zeros(3)": (AttributeError, "gpu.zeros("),
    "ops.unheard_of": (AttributeError, "docs/ops.md"),
    "ba.softmax(x)": (AttributeError, "ops.softmax"),
    "ba.float32": (AttributeError, '"float32"'),
    "gpu.tensor([1])": (AttributeError, "await gpu.upload("),
    "gpu.zeros(2, dtype=torch.int32)": (ValidationError, "for zeros\ndtype\n"),
    "gpu.submit(ops.relu(x))": (TypeError, "just call `ops.relu(x)`"),
    "with ba.Service(): pass": (AttributeError, "async with"),
    "with ba.Pool(): pass": (AttributeError, "async with"),
    "ba.Pool().upload([1])": (AttributeError, "pool.session()"),
    "ba.elementwise(lambda a: a + 1)": (ba.InvalidRequestError, "CUDA C++"),
    "gpu.pipeline(lambda x: x.tolist())(x)": (ba.InvalidRequestError, "<string>:1 needs a value"),
    "gpu.pipeline(lambda x: f'{x:.2f}')(x)": (ba.InvalidRequestError, "needs a value"),
}


def assert_refused(source, kind, remedy, **names):
    with pytest.raises(kind, match=re.escape(remedy)):
        exec(source, globals() | {"copy": copy, "Softmax": Softmax} | names)


async def test_an_error_names_the_remedy(gpu):
    x = await gpu.upload(ARRAY)
    for source, expected in (ON_A_TENSOR | ELSEWHERE).items():
        assert_refused(source, *expected, gpu=gpu, x=x)


async def test_it_does_so_in_a_pipeline_too(gpu):
    @gpu.pipeline
    def mistaken(x):
        for source, expected in ON_A_TENSOR.items():
            assert_refused(source, *expected, x=x)
        return x

    await mistaken(gpu.ones(2, 3))


async def test_a_missing_await_is_named(gpu):
    upload = gpu.upload(ARRAY)
    with pytest.raises(ValidationError, match="has not been awaited"):
        ops.relu(upload)
    await upload


def test_every_refusal_of_a_message_names_the_op_and_keeps_pydantic_s_details():
    @message
    class Base(Request):
        input: Operand

    class TwoWords(Base):
        pass

    for _ in range(3):  # The first call builds the validator.
        with pytest.raises(ValidationError) as caught:
            TwoWords("{text}")
        (problem,) = caught.value.errors()
        assert (caught.value.title, problem["loc"]) == ("two_words", ("input",))
        assert (problem["type"], problem["input"]) == ("tensor_type", "{text}")
    assert list(inspect.signature(TwoWords).parameters) == ["input"]


async def test_a_name_that_only_advises_is_absent(gpu):
    x = gpu.ones(2)
    for value, name in [(x, "size"), (ba.Tensor, "sin"), (gpu, "close"), (gpu, "__enter__")]:
        assert not hasattr(value, name)
    assert {"sum", "shape"} <= set(dir(x)) and not {"size", "sin"} & set(dir(x))
    assert "await" in pydoc.render_doc(ba.Tensor) and f"{x}".startswith("Tensor(")
    assert (x == "text") is False


async def test_the_advice_names_only_what_exists(gpu):
    tables = (advice._OPS, advice._CREATION, advice._MODULES, advice._TENSORS)
    text = " ".join(words for table in tables for words in table.values())
    owners = {"ops": ops, "gpu": gpu, "ba": ba, "x": gpu.ones(1)}
    named = set(re.findall(r"\b(ops|gpu|ba|x)\.(\w+)", text))
    assert named and [pair for pair in named if not hasattr(owners[pair[0]], pair[1])] == []


async def test_pytorch_can_still_convert_a_ready_tensor():
    async with ba.Service("cpu") as cpu:
        x = await cpu.ones(2)
        for convert in (torch.from_dlpack, torch.as_tensor, torch.asarray):
            assert convert(x).tolist() == [1, 1]


async def test_an_array_that_numpy_cannot_read_is_not_uploaded(gpu):
    with pytest.raises(ba.InvalidRequestError, match="from_dlpack"):
        await gpu.upload(THEIRS.bfloat16())


async def test_a_tensor_that_outlives_its_service_says_so(device):
    async with ba.Service(device) as gpu:
        x = gpu.ones(2)
    with pytest.raises(ba.ServiceClosedError, match="download them before"):
        await x.numpy()


def test_a_portal_says_what_it_takes(device):
    with ba.blocking(device) as portal:
        with pytest.raises(TypeError, match="async def"):
            portal.call(lambda gpu: 3)
        with pytest.raises(AttributeError, match=r"portal\.call"):
            portal.upload([1])


def test_a_clone_that_was_not_built_says_how_to_build_it(tmp_path):
    (tmp_path / "baracuda_actor").mkdir()
    shutil.copy(ROOT / "baracuda_actor/__init__.py", tmp_path / "baracuda_actor")
    command = [sys.executable, "-ES", "-c", "import baracuda_actor"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "pip install -e ." in done.stderr


async def test_a_dtype_that_numpy_cannot_parse_is_refused_like_any_other(gpu):
    with pytest.raises(ValidationError, match="expected a NumPy dtype"):
        gpu.zeros(1, dtype="(2,")
    with pytest.raises(ba.InvalidRequestError, match="expected a NumPy dtype"):
        await gpu.upload([1], "(2,")
