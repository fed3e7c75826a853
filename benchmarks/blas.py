"""Large matrix products in each precision, and a matrix times a vector."""

from collections.abc import AsyncIterator
from functools import partial

import torch

import baracuda_actor as ba
from baracuda_actor import ops
from benchmarks.contest import contest, randn
from benchmarks.row import Row

N = 8192
PRECISIONS = [
    (torch.bfloat16, False, N, 1e-2),
    (torch.float16, False, N, 1e-3),
    (torch.float32, True, N, 1e-3),
    (torch.float32, False, N // 2, 1e-5),
    (torch.float64, False, N // 2, 1e-12),
]
scaled = partial(ops.scaled_matmul, out_dtype="bfloat16")


def int8_peer(
    a: torch.Tensor, b: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor
) -> object:
    return (torch._int_mm(a, b) * rows * columns).bfloat16()


async def rows() -> AsyncIterator[Row]:
    async with ba.Service("cuda") as gpu:
        for dtype, tf32, n, tolerance in PRECISIONS:
            torch.backends.cuda.matmul.allow_tf32 = tf32
            name = f"`matmul`, {'TF32' if tf32 else str(dtype)[len('torch.') :]}, {n} cubed"
            pair, ours = (
                [randn(n, n, dtype=dtype) for _ in range(2)],
                partial(ops.matmul, tf32=tf32),
            )
            yield await contest(gpu, name, ours, torch.matmul, pair, tolerance=tolerance)

        race = partial(contest, gpu, tolerance=1e-2)
        three = [randn(N, N, dtype=torch.bfloat16) for _ in range(3)]
        yield await race(
            f"`gemm` with an addend, bfloat16, {N} cubed",
            partial(ops.gemm, alpha=0.5, beta=2),
            lambda a, b, c: torch.addmm(c, a, b, alpha=0.5, beta=2),
            three,
        )

        a, b = (x.to(torch.float8_e4m3fn) for x in three[:2])
        peer = partial(torch._scaled_mm, out_dtype=torch.bfloat16)
        each = [randn(N, 1).abs(), randn(1, N).abs()]
        name = f"`scaled_matmul`, float8, {N} cubed"
        yield await race(name, scaled, peer, [a, b.T, randn().abs(), randn().abs()])
        yield await race("the same, with a scale for each row", scaled, peer, [a, b.T, *each])
        a, b = ((30 * x).clamp(-127, 127).to(torch.int8) for x in three[:2])
        yield await race("the same, int8", scaled, int8_peer, [a, b.T, *each])

        pair = [randn(14336, 4096, dtype=torch.bfloat16), randn(4096, dtype=torch.bfloat16)]
        name = "`matmul`, bfloat16, 14336 x 4096 by a vector"
        yield await race(name, ops.matmul, torch.matmul, pair, 1.1)
