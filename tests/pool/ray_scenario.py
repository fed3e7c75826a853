"""Checks of `RayPool` on one local cluster of two nodes. `main` runs them in order, confined."""

import asyncio
import os
import signal
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import ray
import trio
from ray.cluster_utils import Cluster

import baracuda_actor as ba
from baracuda_actor import ops
from benchmarks import confinement
from tests.pool.ray_setup import node_number

CHECK_TIME = 30
HOST = np.random.default_rng(0).random((8, 64), np.float32)
WEIGHT = np.random.default_rng(1).random((64, 4096), np.float32)


async def until(condition):
    while not await condition():
        await asyncio.sleep(0.02)


async def have_ended(pids):
    return not any(Path(f"/proc/{pid}").exists() for pid in pids)


async def workers_of(pool):
    return (await pool.status()).workers


async def wait_for_generations(pool, total):
    async def are_ready():
        workers = await workers_of(pool)
        return sum(x.generation for x in workers if x.state == "ready") == total

    await until(are_ready)


async def pid_of_the_worker_of(pool, gpu):
    return (await workers_of(pool))[gpu._links[0].line.hello.worker].pid


async def check_product(pool):
    np.testing.assert_allclose(await pool.deployed("product")(HOST), HOST @ WEIGHT, rtol=1e-4)


async def it_does_not_start_ray():
    with pytest.raises(ba.BaracudaError, match=r"ray\.init"):
        await ba.RayPool("cpu").start()
    assert not ray.is_initialized()


async def workers_land_on_different_nodes_and_run_setup(pool):
    found = await asyncio.gather(*(pool.deployed("node")(np.zeros(1, np.int64)) for _ in range(8)))
    assert {int(one[0]) for one in found} == {node_number(x["NodeID"]) for x in ray.nodes()}
    assert len(ray.nodes()) == 2


async def status_names_the_workers(pool):
    status = await pool.status()
    assert [(x.state, x.device, x.generation) for x in status.workers] == [("ready", "cpu", 1)] * 2
    assert status.deployments == ["node"]


async def a_session_runs_requests_in_order(pool):
    async with pool.session() as gpu:
        x, expected = gpu.zeros(4), 0
        for step in range(500):
            x -= x * 2 + step
            expected -= expected * 2 + step
        assert (await x.numpy()).tolist() == [expected] * 4


async def a_bad_request_fails_alone(pool):
    async with pool.session() as gpu:
        x = await gpu.upload(HOST)
        with pytest.raises(ba.IndexOutOfRangeError):
            await ops.embedding(await gpu.upload([99]), x)
        np.testing.assert_array_equal(await (x + x).numpy(), 2 * HOST)


async def a_pipeline_runs(pool):
    async with pool.session() as gpu:
        weight = await gpu.upload(WEIGHT)
        step = gpu.pipeline(lambda x: x @ weight + 1)
        found = await step(await gpu.upload(HOST)).numpy()
        np.testing.assert_allclose(found, HOST @ WEIGHT + 1, rtol=1e-4)


async def large_arrays_go_both_ways(pool):
    host = np.random.default_rng(2).random(2**22 + 19, np.float32)
    async with pool.session() as gpu:
        np.testing.assert_array_equal(await (await gpu.upload(host) * 2).numpy(), 2 * host)


async def statistics_may_block_the_loop(pool):
    async with pool.session() as gpu:
        x = await gpu.upload(WEIGHT)
        assert gpu.statistics().memory_limit > 0
        await x
        assert gpu.statistics().memory_used >= WEIGHT.nbytes


async def many_sessions_open_at_once_and_leave_nothing(pool):
    async def client(number):
        async with pool.session() as gpu:
            return await ops.sum(gpu.ones(number)).item()

    async def is_as_before():
        now = sum(x.clients for x in await workers_of(pool))
        return now <= clients and len([*Path("/proc/self/fd").iterdir()]) <= descriptors + 8

    clients = sum(x.clients for x in await workers_of(pool))
    descriptors = len([*Path("/proc/self/fd").iterdir()])
    assert await asyncio.gather(*map(client, range(80))) == list(range(80))
    await until(is_as_before)


async def a_deployment_is_called_and_mapped(pool):
    async with pool.session() as gpu:
        weight = await gpu.upload(WEIGHT)
        await pool.deploy("product", gpu.pipeline(lambda x: x @ weight), HOST)
    await check_product(pool)
    found = [one async for one in pool.deployed("product").map(HOST * n for n in range(20))]
    np.testing.assert_allclose(found, [n * HOST @ WEIGHT for n in range(20)], rtol=1e-4)


async def what_is_not_a_saved_pipeline_is_refused(pool):
    with tempfile.TemporaryDirectory() as folder:
        (junk := Path(folder, "junk")).write_text("junk")
        for path in (junk, folder):
            with pytest.raises(ba.InvalidRequestError):
                await pool.deploy("junk", path)
    await check_product(pool)


async def a_shared_tensor_outlives_its_session(pool):
    async with pool.session() as gpu:
        await gpu.share("index", await gpu.upload(HOST))
    async with pool.session() as gpu:
        np.testing.assert_array_equal(await (await gpu.shared("index")).numpy(), HOST)


async def deadlines_apply(pool):
    async with pool.session() as gpu:
        x = await gpu.upload(HOST)
        with pytest.raises(ba.DeadlineError), gpu.deadline(0):
            await (x + x)
        with gpu.deadline(20):
            await (x + x)


async def dlpack_is_refused(pool):
    async with pool.session() as gpu:
        with pytest.raises(ba.InvalidRequestError, match="another machine"):
            gpu.from_dlpack(HOST)
        with pytest.raises(BufferError, match="another machine"):
            np.from_dlpack(await gpu.ones(4))


async def a_killed_actor_is_restarted_with_its_deployments(pool):
    async with pool.session() as gpu:
        x = await gpu.shared("index")
        os.kill(await pid_of_the_worker_of(pool, gpu), signal.SIGKILL)
        calls = asyncio.gather(*(check_product(pool) for _ in range(8)))
        start = time.monotonic()
        with pytest.raises(ba.WorkerLostError):
            await (x + x)
        assert time.monotonic() - start < 3
        await calls
        with pytest.raises(ba.WorkerLostError):
            await gpu.shared("index")
        assert await ops.sum(gpu.ones(4)).item() == 4
    await wait_for_generations(pool, 3)
    await asyncio.sleep(0.5)  # Until then a client may go by where the deployment last was.
    await asyncio.gather(*(check_product(pool) for _ in range(8)))


async def closing_removes_the_actors(pool):
    async def are_gone():
        states = {actor["State"] for actor in ray._private.state.actors().values()}
        return states == {"DEAD"} and await have_ended(pids)

    pids = [x.pid for x in await workers_of(pool)]
    await pool.aclose()
    await until(are_gone)


async def a_cluster_with_no_gpu_is_refused():
    with pytest.raises(ba.BaracudaError, match="no GPU"):
        await ba.RayPool().start()


async def options_that_ray_refuses_are_reported():
    with pytest.raises(ba.InvalidRequestError, match="colour"):
        await ba.RayPool("cpu", actor_options={"colour": 1}).start()


async def a_failing_setup_is_reported_on_trio():
    async def start():
        await ba.RayPool("cpu", setup="tests.pool.ray_setup:failing").start()

    with pytest.raises(ba.InvalidRequestError, match="no model here"):
        await asyncio.to_thread(trio.run, start)


async def a_hung_actor_is_killed():
    limits = ba.PoolSettings(hang_timeout=2, max_restarts=0)
    async with ba.RayPool("cpu", pool_settings=limits) as pool, pool.session() as gpu:
        (worker,) = await workers_of(pool)
        os.kill(worker.pid, signal.SIGSTOP)
        with pytest.raises(ba.WorkerLostError):
            await gpu.ones(4)
        await until(partial(have_ended, [worker.pid]))


async def a_pool_that_outlives_ray_does_not_start_it_again():
    async with ba.RayPool("cpu") as pool, pool.session() as gpu:
        x = await gpu.ones(4)
        ray.shutdown()
        with pytest.raises(ba.WorkerLostError):
            await (x + x)
    assert not ray.is_initialized()


BEFORE_RAY = [it_does_not_start_ray]
ON_ONE_POOL = [
    workers_land_on_different_nodes_and_run_setup,
    status_names_the_workers,
    a_session_runs_requests_in_order,
    a_bad_request_fails_alone,
    a_pipeline_runs,
    large_arrays_go_both_ways,
    statistics_may_block_the_loop,
    many_sessions_open_at_once_and_leave_nothing,
    a_deployment_is_called_and_mapped,
    what_is_not_a_saved_pipeline_is_refused,
    a_shared_tensor_outlives_its_session,
    deadlines_apply,
    dlpack_is_refused,
    a_killed_actor_is_restarted_with_its_deployments,
    closing_removes_the_actors,
]
ON_THEIR_OWN = [
    a_cluster_with_no_gpu_is_refused,
    options_that_ray_refuses_are_reported,
    a_failing_setup_is_reported_on_trio,
    a_hung_actor_is_killed,
]
LAST = [a_pool_that_outlives_ray_does_not_start_it_again]
CHECKS = [check.__name__ for check in BEFORE_RAY + ON_ONE_POOL + ON_THEIR_OWN + LAST]


async def failures_of(checks, *arguments):
    """The traceback of each, or None if it passed."""
    failures = {}
    for check in checks:
        start = time.monotonic()
        try:
            async with asyncio.timeout(CHECK_TIME):
                failures[check.__name__] = await check(*arguments)
        except (Exception, pytest.fail.Exception):
            failures[check.__name__] = traceback.format_exc()
        print(f"{check.__name__}: {time.monotonic() - start:.1f} s", flush=True)
    return failures


async def on_the_cluster():
    async with ba.RayPool("cpu", 2, setup="tests.pool.ray_setup:setup") as pool:
        failures = await failures_of(ON_ONE_POOL, pool)
    for found in await asyncio.gather(*(failures_of([check]) for check in ON_THEIR_OWN)):
        failures |= found
    return failures | await failures_of(LAST)


def main():
    confinement.check()
    failures = asyncio.run(failures_of(BEFORE_RAY))
    cluster = Cluster()
    try:
        for _ in range(2):  # Either has room for both workers.
            cluster.add_node(num_cpus=2, include_dashboard=False)
        ray.init(cluster.address)
        return failures | asyncio.run(on_the_cluster())
    finally:
        ray.shutdown()
        cluster.shutdown()
