"""Attention: its speed against cuDNN, and its error and the portable kernel against flash."""

from collections.abc import AsyncIterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import baracuda_actor as ba
from benchmarks.case import twins
from benchmarks.contest import contest, error_of, randn
from benchmarks.row import Row

SHAPES = [(4, 16, 4096), (1, 16, 16384)]
TARGETS = {128: 0.9, 64: 0.85}
OP = "scaled_dot_product_attention"


def heads(*shape: int) -> list[torch.Tensor]:
    return [randn(*shape, dtype=torch.bfloat16) for _ in range(3)]


def name_of(kind: str, shape: tuple[int, ...], is_causal: bool, peer: str) -> str:
    return f"{kind}, {' x '.join(map(str, shape))}{', causal' * is_causal}, against {peer}"


async def speed(
    gpu: ba.Service, name: str, shape: tuple[int, ...], is_causal: bool, target: float | None
) -> Row:
    functions = twins(OP, is_causal=is_causal)
    return await contest(gpu, name, *functions, heads(*shape), target, tolerance=1e-2)


async def masked(gpu: ba.Service, shape: tuple[int, ...]) -> Row:
    inputs = [*heads(*shape), randn(shape[0], 1, shape[2], shape[2]) > -1]
    name = name_of("attention with a boolean mask", shape, False, "cuDNN")
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return await contest(gpu, name, *twins(OP), inputs, None, tolerance=1e-2)


async def error(gpu: ba.Service, shape: tuple[int, ...], is_causal: bool, spread: float) -> Row:
    """A wider spread of the scores puts more of a row's weight on a few keys."""
    ours, peer = twins(OP, is_causal=is_causal)
    query, *rest = heads(*shape)
    inputs = [query * spread, *rest]
    result = torch.from_dlpack(await ours(*[await gpu.from_dlpack(x) for x in inputs]))
    with sdpa_kernel(SDPBackend.MATH):
        exact = peer(*(x.double() for x in inputs))
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        errors = [1000 * error_of(x, exact) for x in (result, peer(*inputs))]
    name = name_of(f"its error, scores spread by {spread}", shape, is_causal, "flash")
    return Row(name, "thousandths", errors[0], errors[1], 0.5)


async def rows() -> AsyncIterator[Row]:
    async with ba.Service("cuda") as gpu:
        for size, target in TARGETS.items():
            for shape in ((*outer, size) for outer in SHAPES):
                for is_causal in (False, True):
                    name = name_of("attention", shape, is_causal, "cuDNN")
                    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                        row = await speed(gpu, name, shape, is_causal, target)
                    yield row
        yield await masked(gpu, (*SHAPES[0], 128))
        yield await error(gpu, (1, 4, 4096, 128), False, 1)
        yield await error(gpu, (1, 4, 4096, 64), True, 4)
    async with ba.Service("cuda", ba.Settings(portable_kernels=True)) as gpu:
        shape = (*SHAPES[0], 128)
        for is_causal, least in (False, 0.75), (True, None):
            name = name_of("portable attention", shape, is_causal, "flash")
            with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
                row = await speed(gpu, name, shape, is_causal, least)
            yield row
