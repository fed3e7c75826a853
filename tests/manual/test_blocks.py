"""Every code block of the manual is run or, if it cannot be, checked in some way that fits it.

A page whose blocks are all Python, assume only `gpu` and assert their results needs nothing here.
Any other has a function, which takes its blocks in order.
"""

import asyncio
import inspect
import json
import shlex
import sys
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import scipy.special
import torch

import baracuda_actor as ba
from baracuda_actor import cli, ops
from baracuda_actor.cpu.functors import FUNCTIONS
from baracuda_protocol.elementwise_activations import Unary
from kernels_cuda.compiler import Compiler
from tests.interop.support import import_cupy
from tests.loaders.files import write_gguf, write_safetensors
from tests.manual.pages import PAGES, Page
from tests.ops.blocks import random_blocks, values_of
from tests.ops.samples import elementwise_activations as rows
from tests.pool.processes import daemon, socket_folder
from tests.runtime.support import ROOT

CHECKS = {}
MARKS = {"barriers.md": pytest.mark.tma}


def checks(name):
    """The function's parameters after the page are fixtures."""
    return lambda function: CHECKS.setdefault(name, function)


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.name, marks=MARKS.get(path.name, ()))
        for path in PAGES
        if Page(path, "cpu").unchecked or path.name in CHECKS
    ],
)
async def test_every_block_of_a_page(path, gpu, device, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, check = Page(path, device), CHECKS.get(path.name, Page.run_asserting)
    page.names["gpu"] = gpu
    fixtures = [*inspect.signature(check).parameters][1:] if path.name in CHECKS else []
    await check(page, *map(request.getfixturevalue, fixtures))
    assert not page.unchecked, f"nothing checks {path.name}:{page.unchecked[0].line}"


async def test_a_block_that_nothing_checks_fails(tmp_path):
    path = tmp_path / "new.md"
    path.write_text("1. Run:\n\n   ```py\n   assert 1\n   ```\n~~~\nx\n~~~")
    page = Page(path, "cpu")
    with pytest.raises(AssertionError, match=r"new\.md:3 is not python"):
        await page.run_asserting()
    with pytest.raises(AssertionError, match=r"nothing checks new\.md:6"):
        await page.run_asserting()


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


async def assert_close(tensor, expected, tolerance=1e-2):
    found, scale = (await tensor.numpy()).astype(np.float32), np.abs(expected).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def commands(page, *start):
    """The arguments of each line of the next block, with whatever is optional included."""
    lines = page.take("sh").replace("[", "").replace("]", "").splitlines()
    words = [shlex.split(line, comments=True) for line in lines]
    assert words and all(line[: len(start)] == [*start] for line in words)
    return [line[len(start) :] for line in words]


async def printed_by(page, capsys):
    """A whole program starts an event loop of its own."""
    await asyncio.to_thread(exec, compile(page.program(), page.path, "exec"), page.names)
    return capsys.readouterr().out


@checks("README.md")
async def readme(page, capsys):
    printed = (await printed_by(page, capsys)).replace("[", "").replace("]", "").split()
    expected = torch.rms_norm(torch.tensor([[0.0, 1], [2, 3]]), (2,))
    np.testing.assert_allclose([*map(float, printed)], expected.flatten(), atol=1e-3)
    makefile = (ROOT / "Makefile").read_text()
    assert all(f"\n{target}:" in makefile for (target,) in commands(page, "make"))


@checks("adding-an-op.md")
async def adding_an_op(page, monkeypatch):
    """The five fragments are put together as an op, which runs on the CPU."""
    await page.run(Unary=Unary)
    uses = "__global__ void use(float* x, double* y) { *y = Logsigmoid{}(*x) + Logsigmoid{}(*y); }"
    Compiler("sm_80").check(f'#include "elementwise/activations.cuh"\n{page.take("cpp")}{uses}')
    ((name, twin),) = eval("{" + page.take("text") + "}", {"scipy": scipy}).items()
    monkeypatch.setitem(FUNCTIONS, name, twin)
    await page.run(_op=ba.op, _messages=SimpleNamespace(Logsigmoid=page["Logsigmoid"]))
    (row,) = eval(page.take("text"), dict(vars(rows)))
    async with ba.Service("cpu") as cpu:
        x = 50 * normal(19)
        result = page[row.name](await cpu.upload(x))
        await assert_close(result, row.reference(torch.from_numpy(x)).numpy(), 1e-6)


@checks("extending.md")
async def extending(page):
    if page.device == "cuda":
        import_cupy()
    await page.run_asserting()


@checks("llm.md")
async def llm(page, capsys):
    from examples.llm.__main__ import parse_options
    from tests.examples.llm.test_smollm import pytestmark as needs_the_model

    assert all(map(parse_options, commands(page, "python", "-m", "examples.llm")))
    if needs_the_model.args[0]:
        pytest.skip(needs_the_model.kwargs["reason"])
    page.device = "cpu"
    assert "Paris" in await printed_by(page, capsys)


@checks("models.md")
async def models(page, capsys):
    gpu, w, x = page["gpu"], normal(16, 32), normal(3, 32)
    write_safetensors("model.safetensors", {"w": w})
    write_gguf("model.gguf", {"w": w}, {"llama.block_count": 2})
    await page.run(ba=ba, ops=ops)
    assert page["layers"] == 2 and capsys.readouterr().out.split() == ["0.0", "1.0"]
    await assert_close(page["weights"]["w"], w, 0)

    scales = await gpu.upload(np.abs(w).max(1) / 127)
    await page.run(w=await gpu.upload(w), x=await gpu.upload(x), scales=scales)
    await assert_close(page["y"], x @ w.T, 0.03)
    await assert_close(page["w_again"], w)

    gates, ups = normal(2, 16, 8, 32)
    host = {"router": w, "gates": gates, "ups": ups, "downs": normal(16, 32, 8)}
    await page.run(**{name: await gpu.upload(array) for name, array in host.items()})
    ids = np.argsort(-x @ w.T)[:, :8]
    shares = scipy.special.softmax(np.take_along_axis(x @ w.T, ids, 1), 1)
    gate, up = (np.einsum("teoi,ti->teo", experts[ids], x) for experts in (gates, ups))
    hidden = gate * scipy.special.expit(gate) * up
    await assert_close(page["y"], np.einsum("teoi,tei,te->to", host["downs"][ids], hidden, shares))


@checks("operating.md")
async def operating(page, tmp_path):
    gpu, ids, mask = page["gpu"], np.arange(4), np.ones(4, np.float32)
    await page.run(model=ops.mul, example_ids=ids, example_mask=mask)
    plans = gpu.statistics().plans
    await (await gpu.upload(ids) * await gpu.upload(mask))
    assert gpu.statistics().plans == plans

    await page.run(model=ops.relu, x=gpu.ones(4))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "relu" in [event["name"] for event in events]


@checks("processes.md")
async def processes(page, tmp_path):
    await page.run_asserting(3)
    setup = page.take("python")
    await page.run_asserting(1)
    serve, status = map(cli._parser().parse_args, commands(page, "baracuda"))
    assert serve.setup and status.json

    if page.device == "cuda":
        import_cupy()
    (tmp_path / "model.py").write_text(f"import numpy as np\nforward = lambda x: 2 * x\n{setup}")
    with (
        socket_folder() as folder,
        daemon(page.device, folder / "socket", "--setup=model:setup", cwd=tmp_path),
    ):
        await page.run(path=folder / "socket", features=normal(64))
    np.testing.assert_array_equal(page["scores"], 2 * normal(64))


@checks("quantised.md")
async def quantised(page):
    """The weight is smaller than the block's comments say."""
    gpu, x = page["gpu"], normal(2, 256)
    blocks = random_blocks(np.random.default_rng(0), "Q4_0", 16, 256)
    await page.run(ops=ops, blocks=blocks, x=await gpu.upload(x), ids=await gpu.upload([3, 1]))
    values = values_of(blocks, "Q4_0")
    await assert_close(page["y"], x @ values.T, 0.03)
    await assert_close(page["values"], values)
    await assert_close(page["rows"], values[[3, 1]], 0)


@checks("random.md")
async def random(page):
    await page.run(ops=ops)
    kept, tokens = await page["kept"].numpy(), await page["tokens"].numpy()
    assert 0.08 < (kept == 0).mean() < 0.12
    assert ((kept > kept[range(64), tokens, None]).sum(1) < 50).all()


@checks("ray.md")
async def ray(page, tmp_path, monkeypatch):
    """No Ray is started. A local pool, which has the same interface, stands in for the cluster."""
    signature, addresses = inspect.signature(ba.RayPool), []

    def local_pool(*args, **kwargs):
        return ba.Pool(page.device, **signature.bind(*args, **kwargs).arguments)

    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(init=addresses.append))
    monkeypatch.setitem(vars(ba), "RayPool", local_pool)
    (tmp_path / "models.py").write_text("async def setup(gpu): pass")
    monkeypatch.syspath_prepend(tmp_path)
    w, x = normal(4, 3), normal(2, 4)
    await page.run(host_w=w, example=x, batches=[x, 2 * x])
    assert addresses == ["auto"]
    np.testing.assert_allclose(page["y"], 2 * x @ w, atol=1e-2)


@checks("saved-pipelines.md")
async def saved_pipelines(page):
    gpu = page["gpu"]
    w = gpu.full(256, 3.0)
    await page.run(np=np, step=gpu.pipeline(lambda x, scale: x * w * scale), x=gpu.ones(2, 256))
    assert (page["result"] == 6).all()
    await assert_close(page["step"](gpu.ones(64, 256, dtype="float16"), 1.0), 3)


@checks("service.md")
async def service(page):
    await page.run_asserting(1)

    await page.run()
    app = page["app"]
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    async with app.router.lifespan_context(app), client:
        answer = await client.post("/classify", json=[1, 2, 3, 4])
    assert len(answer.json()) == 3 and sum(answer.json()) == pytest.approx(1)

    await page.run_asserting(1)

    async with asyncio.timeout(60):  # A busy machine can miss the block's own deadline.
        block = page.unchecked[0]
        while "result" not in page.names:
            try:
                await page.run(model=ops.neg, batch=[1, 2])
            except ba.DeadlineError:
                page.unchecked.appendleft(block)
    assert page["result"].tolist() == [-1, -2]

    await page.run()
    assert page["service"].settings.mailbox_size == 1024
