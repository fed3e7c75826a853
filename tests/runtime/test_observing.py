"""Statistics, metrics, traces, and the warm-up that they bear witness to."""

import dataclasses
import itertools
import json

import anyio
import anyio.to_thread
import numpy as np
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_protocol import Add, Empty
from tests.runtime.support import fill_stream


async def test_statistics_count_requests_times_memory_and_errors(serve):
    gpu, latches = await serve()
    before = gpu.statistics().actors["fft"]
    with latches.holding(gpu.fft) as latch:
        fill_stream(gpu.fft)
        kept = gpu.fft.submit(Empty((1000,)))
        await latch.entered()
        await anyio.sleep(0.05)
        assert gpu.statistics().actors["fft"].depth == 302
    await kept
    with pytest.raises(MemoryError):
        await gpu.fft.ask(Add(gpu.fft.submit(Empty((2**50,)))[0], 1.0))
    snapshot = gpu.statistics()
    fft = snapshot.actors["fft"]
    assert (fft.depth, fft.completed - before.completed, fft.failed) == (0, 304, 2)
    assert fft.device_seconds - before.device_seconds >= 0.05
    assert fft.queue_seconds - before.queue_seconds >= 0.05
    assert snapshot.errors == {"OutOfMemoryError": 1}
    assert 4000 <= snapshot.memory_used < snapshot.memory_limit
    assert json.loads(json.dumps(dataclasses.asdict(snapshot)))["actors"]["fft"]["failed"] == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        snapshot.plans = 0


async def test_prometheus_collects_from_another_thread(gpu, device):
    registry = CollectorRegistry()
    registry.register(ba.PrometheusCollector(gpu, ba.Service(device)))
    with pytest.raises(ba.LinAlgError):
        await ops.cholesky(gpu.zeros(2, 2))
    text = (await anyio.to_thread.run_sync(generate_latest, registry)).decode()
    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]

    def value(name, **labels):
        (found,) = (s for s in samples if s.name == name and labels.items() <= s.labels.items())
        return found.value

    assert (value("baracuda_healthy", service="0"), value("baracuda_healthy", service="1")) == (
        1,
        0,
    )
    assert value("baracuda_requests_total", actor="solver", device=gpu.device) == 1
    assert value("baracuda_errors_total", error="LinAlgError") == 1
    assert value("baracuda_queue_depth", actor="solver") == 0
    assert value("baracuda_device_seconds_total", actor="solver") > 0
    assert value("baracuda_compiles_total") == gpu.statistics().compiles


async def test_a_trace_shows_each_request_on_its_actor(serve, tmp_path):
    gpu, latches = await serve()
    x = await gpu.ones(4, 4)
    await gpu.warmup(lambda: ops.fft(x @ x + 1.0))
    with gpu.trace(tmp_path / "trace.json"):
        latches.hold(gpu.blas, seconds=0.05)
        await ops.fft(x @ x + 1.0)
        with pytest.raises(ba.InvalidRequestError, match="already"), gpu.trace(tmp_path / "b"):
            pass
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    spans = sorted((e for e in events if e["ph"] == "X"), key=lambda e: e["ts"])
    assert [(e["name"], tracks[e["tid"]]) for e in spans] == [
        ("hold", "blas"),
        ("matmul", "blas"),
        ("add", "blas"),
        ("fft", "fft"),
    ]
    assert spans[0]["dur"] >= 49_000 and spans[1]["args"]["inputs"] == ["float32[4, 4]"] * 2
    on_blas = itertools.pairwise(spans[:3])
    assert all(a["ts"] + a["dur"] <= b["ts"] + 0.01 for a, b in on_blas)


async def test_a_trace_is_written_when_its_block_raises_and_a_bad_path_fails_first(gpu, tmp_path):
    with pytest.raises(FileNotFoundError), gpu.trace(tmp_path / "missing" / "trace.json"):
        pytest.fail("the block ran")
    with pytest.raises(MemoryError), gpu.trace(tmp_path / "trace.json"):
        await gpu.zeros(2**50)
    (*_, span) = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert span["name"] == "zeros" and span["args"]["failed"]


@pytest.mark.parametrize("is_async", [False, True])
async def test_after_a_warm_up_the_same_work_prepares_nothing(serve, is_async):
    gpu, _ = await serve(blas=ba.ActorSettings(streams=2), fft=ba.ActorSettings(streams=2))

    def model(x):
        gram = x @ x.T + gpu.eye(6)
        return {"spectrum": abs(ops.rfft(ops.gelu(gram))).T, "factor": [ops.cholesky(gram)]}

    async def awaited(x):
        return model(await x)

    def preparation():
        snapshot = gpu.statistics()
        return snapshot.plans, snapshot.links, snapshot.compiles, snapshot.loads

    async def client():
        results = model(await gpu.upload(example))
        assert (await results["spectrum"].numpy()).shape == (4, 6)
        await results["factor"][0].numpy()

    example = np.random.default_rng(0).standard_normal((6, 9), np.float32)
    cold = preparation()
    await gpu.warmup(awaited if is_async else model, example)
    warm = preparation()
    async with anyio.create_task_group() as tasks:
        for _ in range(50):
            tasks.start_soon(client)
    assert cold < warm == preparation()


async def test_a_warm_up_raises_the_error_of_its_work(gpu):
    with pytest.raises(ba.LinAlgError):
        await gpu.warmup(ops.cholesky, np.zeros((2, 2)))
