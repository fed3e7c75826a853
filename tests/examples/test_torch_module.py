import asyncio

import numpy as np
import pytest
import torch
import torch_module
from torch_module import CLASSES, FEATURES, classifier, probabilities, serve

from tests.interop.support import import_cupy


@pytest.fixture(autouse=True)
def cupy(device):
    return import_cupy() if device == "cuda" else None


async def test_each_caller_gets_its_own_answer_or_its_own_error(gpu):
    module, random = classifier(), np.random.default_rng(0)
    requests = [random.standard_normal((n % 5, FEATURES), np.float32) for n in range(24)]
    expected = [module(torch.tensor(rows)).softmax(-1).detach().numpy() for rows in requests]
    requests.insert(9, np.ones((2, FEATURES + 1), np.float32))
    classify = probabilities(gpu, await serve(gpu, module, CLASSES))
    answers = await asyncio.gather(*map(classify, requests), return_exceptions=True)
    assert "shapes cannot be multiplied" in str(answers.pop(9))
    for answer, wanted in zip(answers, expected, strict=True):
        np.testing.assert_allclose(answer, wanted, atol=1e-4)


@pytest.mark.cuda
async def test_the_module_runs_on_the_lanes_stream(gpu):
    module, streams = classifier(), []
    module.register_forward_hook(lambda *_: streams.append(torch.cuda.current_stream().cuda_stream))
    await (await serve(gpu, module, CLASSES))(gpu.ones(2, FEATURES))
    lanes = gpu._running().lanes
    assert streams == [lanes.backend.stream(lanes.topology.functions[0])]


def test_the_command_line(device, capsys):
    torch_module.main(["--device", device, "--callers", "5"])
    assert f"40 rows for 5 callers on {device}" in capsys.readouterr().out
