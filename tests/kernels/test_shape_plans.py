"""The ops that join, move and select elements specialise on no size."""

import numpy as np
import pytest

import baracuda_protocol as messages
from baracuda_protocol import Layout, Operand
from kernels_cuda import planning

BUILDERS = {
    "cat": lambda x: messages.Cat([x.over(i) for i in range(x.shape[0] % 30 + 1)], -1),
    "stack": lambda x: messages.Stack([x, x.over(1)], x.shape[0] % 3),
    "repeat": lambda x: messages.Repeat(x, (2, 3)),
    "flip": lambda x: messages.Flip(x, (x.shape[0] % 2,)),
    "roll": lambda x: messages.Roll(x, (3,), (x.shape[0] % 2,)),
    "tril": messages.Tril,
    "pad": lambda x: messages.Pad(x, (1, x.shape[0] % 5)),
    "nonzero": messages.Nonzero,
    "unique_consecutive": lambda x: messages.UniqueConsecutive(x, True, True),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_many_shapes_share_a_dozen_kernels(name):
    rng, kernels = np.random.default_rng(0), set()
    for shape in (2 ** rng.uniform(0, 16, (200, 2))).astype(int).tolist():
        request = BUILDERS[name](Operand(Layout.dense(shape, np.dtype("float32")), 0))
        kernels.update(planning.plan(request, request.infer()).kernels())
    assert len(kernels) <= 12
