"""The cases of cross-entropy, and of the backwards of softmax, the norms and `embedding`."""

import torch
import torch.nn.functional as F

from baracuda_actor import ops
from baracuda_protocol import Backward
from benchmarks.backwards import on_a_kept_graph
from benchmarks.case import WIDE, Case, normal, twins

ROW, LOGITS, IMAGES = WIDE[1:], (2048, 131072), (256, 256, 64, 64)
EAGER = {"speedup": 0.9, "compiles": False}


def logits(shape: tuple[int, int]):
    return lambda dtype: [*normal(shape)(dtype), torch.randint(shape[1], shape[:1], device="cuda")]


def with_grad(shape: tuple[int, ...], inputs):
    return lambda dtype: [*normal(shape)(dtype), *inputs(dtype)]


def lookups(count: int, table: tuple[int, int]):
    def inputs(dtype):
        return [torch.randint(table[0], (count,), device="cuda"), *normal(table)(dtype)]

    return with_grad((count, table[1]), inputs)


def backward(op: str, size: str, inputs, arguments=lambda *tensors: tensors, **more) -> Case:
    """The first input is the gradient, and `arguments` makes the op's own of the others."""

    def ours(grad, *tensors):
        return grad.owner.submit(Backward(getattr(ops, op).message(*arguments(*tensors)), grad))

    def joined(*grads):
        return torch.cat([grad.flatten() for grad in grads])

    name = f"the backward of `{op}`, {size}"
    peer = on_a_kept_graph(lambda *tensors: getattr(F, op)(*arguments(*tensors)))
    return Case(name, inputs, ours, peer, invariant=joined, **EAGER, **more)


def entropy(shape: tuple[int, int], share: float | None = None, **options) -> Case:
    name = f"`cross_entropy`{', smoothed' * bool(options)}, {shape[0]} x {shape[1]}"
    ours, peer = twins("cross_entropy", **options)

    def in_float32(x, target):
        return peer(x.float(), target)

    return Case(name, logits(shape), ours, peer, share=share, reference=in_float32, **EAGER)


def of_embedding(count: int, table: tuple[int, int]) -> Case:
    size = f"{count} rows into {table[0]} x {table[1]}"
    return backward(
        "embedding", size, lookups(count, table), moved=lambda g, _, w: g.nbytes + w.nbytes
    )


CASES = [
    entropy(LOGITS, 0.85),
    entropy(LOGITS, label_smoothing=0.1),
    entropy((4096, 50257)),
    entropy((2**18, 1000)),
    backward("cross_entropy", "2048 x 131072", with_grad((), logits(LOGITS))),
    *(
        backward(op, "32768 x 8192", normal(WIDE, WIDE), lambda x: (x, -1), share=0.75)
        for op in ("softmax", "log_softmax")
    ),
    backward(
        "layer_norm",
        "32768 x 8192",
        normal(WIDE, WIDE, ROW, ROW),
        lambda x, weight, bias: (x, ROW, weight, bias),
        share=0.75,
    ),
    backward(
        "rms_norm",
        "32768 x 8192",
        normal(WIDE, WIDE, ROW),
        lambda x, weight: (x, ROW, weight),
        share=0.75,
    ),
    backward(
        "group_norm",
        "256 x 256 x 64 x 64",
        normal(IMAGES, IMAGES, IMAGES[1:2], IMAGES[1:2]),
        lambda x, weight, bias: (x, 32, weight, bias),
    ),
    of_embedding(8192, (131072, 4096)),
    of_embedding(65536, (50257, 768)),
]
