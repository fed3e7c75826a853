"""Every sample is planned for CUDA, and its kernels are compiled. None of this needs a GPU.

All of them pass NVRTC's front end, which finds errors of C++ and planners that disagree with their
kernels. Making machine code is far slower, so that is done for a subset which covers the rest.
"""

import re
from functools import cache

import pytest

from baracuda_protocol.errors import CompileError
from kernels_cuda.compiler import DEVICE_CODE, Compiler
from kernels_cuda.kernel import source_of
from tests.kernels.planned import kernels_of
from tests.ops.table import every_sample

BATCHES = 4

pytestmark = pytest.mark.timeout(300)


@cache
def kernels(is_hopper):
    good = (sample for _, sample in every_sample() if not sample.error)
    return sorted(kernels_of(good, is_hopper))


def skeleton_of(kernel):
    return kernel.struct.partition("<")[0]


def names_in(kernel):
    """Its skeleton, functors, dtypes and ways of access."""
    return set(re.findall(r"\b(?!Fused_)[A-Za-z]\w*", kernel.struct))


def covering(kernels):
    """A few kernels that have, between them, each skeleton and each name that any of them has."""
    missing = {name for one in kernels for name in (skeleton_of(one), *names_in(one))}
    chosen = []
    for kernel in sorted(kernels, key=lambda one: -len(names_in(one))):
        if found := missing & {skeleton_of(kernel), *names_in(kernel)}:
            missing -= found
            chosen.append(kernel)
    return chosen


def assert_compiles(architecture, kernels):
    cubin = Compiler(architecture).compile(source_of(kernels))
    assert kernels and all(kernel.name.encode() in cubin for kernel in kernels)


def test_no_header_has_a_load_that_may_overtake_the_last_kernel():
    code = (re.sub(r"//.*", "", path.read_text()) for path in DEVICE_CODE.rglob("*.cuh"))
    assert not re.findall(r"__ldg|\.nc\b", "".join(code))


def test_every_kernel_passes_the_front_end():
    compiler = Compiler("sm_90")
    compiler.check(source_of({*kernels(True), *kernels(False)}))
    first = kernels(True)[0]
    with pytest.raises(CompileError, match="static assertion failed"):
        compiler.check(first._replace(words=first.words + 1).source())


@pytest.mark.parametrize("batch", range(BATCHES))
def test_each_skeleton_functor_and_dtype_compiles_for_hopper(batch):
    assert_compiles("sm_90", covering(kernels(True))[batch::BATCHES])


def test_each_skeleton_compiles_for_ampere():
    assert_compiles("sm_80", list({skeleton_of(one): one for one in kernels(False)}.values()))


def test_shared_memory_fits_every_supported_gpu():
    assert max(kernel.shared for kernel in kernels(False)) <= 99 * 1024
    assert max(kernel.shared for kernel in kernels(True)) <= 227 * 1024


def test_the_samples_reach_every_elementwise_functor():
    source = "".join(path.read_text() for path in (DEVICE_CODE / "elementwise").iterdir())
    functors = set(re.findall(r"(?<!>\n)^struct (\w+)", source, re.MULTILINE))
    assert functors - set().union(*map(names_in, kernels(False))) <= {"Assign", "Rint"}
    assert any("Rint" in kernel.preamble for kernel in kernels(False)), "it is only ever fused"
