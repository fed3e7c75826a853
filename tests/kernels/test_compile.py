"""Every sample is planned for CUDA, and its kernels are compiled. None of this needs a GPU."""

import asyncio
import re

import pytest

import baracuda_actor as ba
from baracuda_actor.cpu.backend import CpuBackend
from kernels_cuda import planning
from kernels_cuda.compiler import DEVICE_CODE, Compiler
from kernels_cuda.kernel import source_of
from tests.ops.table import every_sample, run

BATCHES = 8

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def kernels():
    """Runs the samples on a CPU service that plans each request for CUDA, and computes nothing."""
    found, plan_for_cpu = set(), CpuBackend.plan

    def plan(self, request, results):
        for is_hopper in (False, True):
            found.update(planning.plan(request, results, is_hopper).kernels())
        if request.is_deferred():  # Its result decides what is planned next.
            return plan_for_cpu(self, request, results)
        return lambda lane: ba._lane.Program(request, lambda pointers, values: None)

    async def submit_all():
        async with ba.Service("cpu") as gpu:
            for _, sample in every_sample():
                if not sample.error:
                    await (await run(gpu, sample)).results[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuBackend, "plan", plan)
        asyncio.run(submit_all())
    return sorted(found, key=lambda kernel: kernel.name)


def assert_compiles(architecture, kernels):
    cubin = Compiler(architecture).compile(source_of(kernels))
    assert kernels and all(kernel.name.encode() in cubin for kernel in kernels)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_every_kernel_compiles_for_hopper(kernels, batch):
    assert_compiles("sm_90", kernels[batch::BATCHES])


def test_each_skeleton_and_functor_compiles_for_ampere(kernels):
    assert_compiles("sm_80", list({k.name.rpartition("_")[0]: k for k in kernels}.values()))


def test_shared_memory_fits_every_supported_gpu(kernels):
    assert max(kernel.shared for kernel in kernels) <= 99 * 1024


def test_the_samples_reach_every_elementwise_functor(kernels):
    source = (DEVICE_CODE / "elementwise.cuh").read_text()
    reached = {kernel.name.split("_")[1] for kernel in kernels}
    assert set(re.findall(r"(?<!>\n)^struct (\w+)", source, re.MULTILINE)) - reached <= {"Assign"}
