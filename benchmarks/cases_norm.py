"""The cases of the norm family, and the transposing copy."""

import torch.nn.functional as F

from baracuda_actor import ops
from benchmarks.case import BOTH, WIDE, Case, normal, twins
from benchmarks.cases_reduce import along

ROW, IMAGES = WIDE[1:], (256, 256, 64, 64)


def both(call):
    return (lambda *inputs: call(ops, *inputs)), (lambda *inputs: call(F, *inputs))


def transposing(shape: tuple[int, int], **more) -> Case:
    name = f"the transposing copy, {shape[0]} x {shape[1]}"
    return Case(
        name, normal(shape), lambda x: ops.contiguous(x.T), lambda x: x.T.contiguous(), **more
    )


CASES = [
    along("softmax", WIDE, 1, dtypes=BOTH, share=0.9),
    along("softmax", (2**20, 256), 1, dtypes=BOTH, share=0.8),
    along("softmax", (2048, 131072), 1, dtypes=BOTH, share=0.8),
    along("softmax", (4096, 50257), 1),
    along("softmax", WIDE, 0),
    Case(
        "`layer_norm`, 32768 x 8192",
        normal(WIDE, ROW, ROW),
        *both(lambda module, x, weight, bias: module.layer_norm(x, ROW, weight, bias)),
        BOTH,
        0.9,
    ),
    Case(
        "`rms_norm`, 32768 x 8192",
        normal(WIDE, ROW),
        *both(lambda module, x, weight: module.rms_norm(x, ROW, weight)),
        BOTH,
        0.9,
    ),
    Case("`group_norm`, 256 x 256 x 64 x 64", normal(IMAGES), *twins("group_norm", num_groups=32)),
    transposing(WIDE, dtypes=BOTH, share=0.8),
    transposing((16383, 8191)),
]
