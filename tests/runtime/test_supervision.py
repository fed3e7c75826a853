"""An actor that breaks goes on, a bounded number of times, and health tells the truth."""

import dataclasses

import anyio
import pytest

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_actor.cpu.twin import twin
from baracuda_protocol import Layout, Matmul, Request, dtypes
from kernels_cuda import planner


class Break(Request):
    """Its handler raises on either backend: no library runs a call of this type."""

    def infer(self):
        return [Layout.dense((), dtypes.named("int32"))]


planner.register(Break, lambda request, builder: builder.add(request))
twin.register(Break, lambda request: [][0])


async def break_(actor):
    with pytest.raises(ba.BaracudaError, match=r"break: (Type|Index)Error"):
        await actor.ask(Break())


async def test_an_actor_that_breaks_fails_that_request_and_goes_on(serve, device):
    gpu, _ = await serve()
    x = await gpu.upload([[3.0]])
    assert await (x @ x).item() == 9
    await break_(gpu.blas)
    before = gpu.statistics()
    assert await (x @ x).item() == 9
    assert before.actors["blas"].restarts == 1 and gpu.health()
    if device == "cuda":
        assert gpu.statistics().links > before.links, "the product kept its old handle"


async def test_an_actor_that_keeps_breaking_stops_and_the_others_go_on(serve):
    gpu, _ = await serve(max_restarts=2)
    x = await gpu.upload([[3.0]])
    for _ in range(3):
        await break_(gpu.blas)
    with pytest.raises(ba.BaracudaError, match=r"blas actor stopped after 2 restarts.*break"):
        await (x @ x)
    assert await (await gpu.fft.ask(Matmul(x, x))).item() == 9
    health = gpu.health()
    assert (health.state, health.ok) == ("running", False) and "blas" in health.problems[0]


async def test_restarts_that_are_far_apart_do_not_add_up(serve):
    gpu, _ = await serve(max_restarts=1, restart_window=0.001)
    for _ in range(3):
        await break_(gpu.fft)
        await anyio.sleep(0.002)
    assert gpu.health() and gpu.statistics().actors["fft"].restarts == 3


async def test_bad_requests_do_not_count_against_an_actor(serve):
    gpu, _ = await serve(max_restarts=0)
    bad_index = ops.embedding(await gpu.upload([5]), gpu.ones(2, 2))
    for bad in (bad_index, ops.cholesky(gpu.zeros(2, 2)), gpu.zeros(2**50)):
        with pytest.raises(ba.BaracudaError):
            await bad
    assert gpu.health()


async def test_health_reports_a_request_that_runs_too_long(serve):
    gpu, latches = await serve(slow_request_time=0.05)
    with latches.holding(gpu.solver) as latch:
        await latch.entered()
        await anyio.sleep(0.06)
        (problem,) = gpu.health().problems
        assert problem.startswith("hold has run on solver") and not gpu.health()
    await latch.result
    await anyio.sleep(0.06)
    assert gpu.health()


async def test_health_follows_the_life_of_the_service(device):
    gpu = ba.Service(device)
    states = [gpu.health()]
    async with gpu:
        states.append(gpu.health())
    states.append(gpu.health())
    assert [(h.state, h.ok) for h in states] == [
        ("not started", False),
        ("running", True),
        ("closed", False),
    ]
    assert dataclasses.asdict(states[1]) == {"ok": True, "state": "running", "problems": ()}
