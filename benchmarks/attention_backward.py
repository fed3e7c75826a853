"""The backward of attention, against PyTorch's on a graph that it has kept."""

from collections.abc import AsyncIterator, Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_protocol import Backward, ScaledDotProductAttention
from baracuda_protocol.attention import AttentionBackward
from benchmarks.attention import heads, name_of
from benchmarks.contest import contest, error_of
from benchmarks.row import Row

SHAPE = (4, 16, 4096, 128)
"""Its tensors are too large for L2, so they need no copies to take turns with."""
PEERS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}


def kept(backend: SDPBackend, inputs: list[torch.Tensor], is_causal: bool) -> Callable[..., Any]:
    leaves = [x.detach().requires_grad_() for x in inputs[:3]]
    with sdpa_kernel(backend):
        output = F.scaled_dot_product_attention(*leaves, is_causal=is_causal)
    return lambda *_: torch.autograd.grad(output, leaves, inputs[3], retain_graph=True)


def together(*grads: torch.Tensor) -> torch.Tensor:
    return torch.stack(grads)


async def speeds(gpu: ba.Service, is_causal: bool) -> AsyncIterator[Row]:
    inputs = [*heads(*SHAPE), heads(*SHAPE)[0]]
    mine = [await gpu.from_dlpack(x) for x in inputs[:3]]
    output, lse = ops.scaled_dot_product_attention(*mine, is_causal=is_causal, return_lse=True)

    def as_in_a_pipeline(query, key, value, grad):
        known = {"is_causal": is_causal, "output": output, "lse": lse}
        return gpu.submit(AttentionBackward(query, key, value, grad=grad, **known))

    def alone(query, key, value, grad):
        request = ScaledDotProductAttention(query, key, value, is_causal=is_causal)
        return gpu.submit(Backward(request, grad))

    for kind, ours, peer, target in [
        ("attention's backward", as_in_a_pipeline, "flash", 1),
        ("attention's backward", as_in_a_pipeline, "cuDNN", None),
        ("a lone `Backward`, which attends again", alone, "flash", None),
    ]:
        name, theirs = name_of(kind, SHAPE, is_causal, peer), kept(PEERS[peer], inputs, is_causal)
        yield await contest(
            gpu, name, ours, theirs, inputs, target, tolerance=1e-2, invariant=together
        )


async def error(gpu: ba.Service, shape: tuple[int, ...]) -> Row:
    inputs = [*heads(*shape), heads(*shape)[0]]
    *mine, grad = [await gpu.from_dlpack(x) for x in inputs]
    grads = await gpu.ask(Backward(ScaledDotProductAttention(*mine, is_causal=True), grad))
    exact = together(*kept(SDPBackend.MATH, [x.double() for x in inputs], True)())
    found = (
        together(*map(torch.from_dlpack, grads)),
        together(*kept(PEERS["flash"], inputs, True)()),
    )
    errors = [1000 * error_of(x, exact) for x in found]
    return Row(name_of("its error", shape, True, "flash"), "thousandths", *errors, 0.5)


async def rows() -> AsyncIterator[Row]:
    async with ba.Service("cuda") as gpu:
        for is_causal in (False, True):
            async for row in speeds(gpu, is_causal):
                yield row
        yield await error(gpu, (1, 4, 4096, 128))
