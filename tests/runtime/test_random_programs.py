"""Random programs over several actors give what they give when run one step at a time."""

import asyncio

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import baracuda_actor as ba
from baracuda_protocol import Add, Clone, Full, Matmul, Sub
from baracuda_protocol.in_place import AddInPlace, Assign
from tests.runtime.support import memory_falls_to

ACTORS = ("blas", "solver", "fft", "elementwise", "attention", None)
SIDE = 16
VIEWS = {
    "transpose": lambda x: x.T,
    "flip": lambda x: x[::-1],
    "mirror": lambda x: x[:, ::-1],
}
PARTS = (np.s_[...], np.s_[3], np.s_[1::2], np.s_[:, 5:9])
KINDS = (*VIEWS, "full", "clone", "add", "sub", "matmul", "add_to", "assign", "drop", "await")

steps = st.tuples(
    st.sampled_from(KINDS),
    st.sampled_from(ACTORS),
    st.integers(0, 20),
    st.integers(0, 20),
    st.sampled_from(PARTS),
)


@pytest.fixture(scope="module", params=["callback", "event"])
def service(request, device):
    with asyncio.Runner() as runner:
        gpu = runner.run(ba.Service(device, ba.Settings(completion=request.param)).start())
        yield runner, gpu
        runner.run(gpu.aclose())


async def perform(gpu, pairs, kind, actor, first, second, part):
    """Takes one step on a list of `(tensor, array)`. All values are small whole numbers."""
    submit = (getattr(gpu, actor) if actor else gpu).submit
    (x, a), (y, b) = pairs[first % len(pairs)], pairs[second % len(pairs)]
    match kind:
        case "full":
            pairs.append(
                (submit(Full(x.shape, first, dtype=x.dtype)), np.full(a.shape, 1.0 * first))
            )
        case "clone":
            pairs.append((submit(Clone(x)), a.copy()))
        case "add":
            pairs.append((submit(Add(x, y)), a + b))
        case "sub":
            pairs.append((submit(Sub(x, y[0])), a - b[0]))
        case "matmul":
            pairs.append((submit(Matmul(x % 5, y % 3)), (a % 5) @ (b % 3)))
        case "add_to":
            submit(AddInPlace(x[part], y[part]))
            a[part] += b[part]
        case "assign":
            submit(Assign(x[part], y[part]))
            a[part] = b[part].copy()
        case "drop" if len(pairs) > 1:
            del pairs[first % len(pairs)]
        case "await":
            np.testing.assert_array_equal(await x.numpy(), a)
        case _ if kind in VIEWS:
            pairs.append((VIEWS[kind](x), VIEWS[kind](a)))


async def check(gpu, program):
    arrays = np.random.default_rng(0).integers(-9, 9, (2, SIDE, SIDE)).astype(np.float64)
    pairs = [(await gpu.upload(array), array.copy()) for array in arrays]
    for step in program:
        await perform(gpu, pairs, *step)
    for tensor, array in pairs:
        np.testing.assert_array_equal(await tensor.numpy(), array)


@settings(max_examples=200, deadline=None, database=None)
@given(st.lists(steps, min_size=10, max_size=40))
def test_a_random_program_gives_its_serial_result(service, program):
    runner, gpu = service
    runner.run(check(gpu, program))
    runner.run(memory_falls_to(gpu, 0))
