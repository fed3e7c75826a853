"""Factorisations of one large matrix and of many small ones, and solves on several streams."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import torch

import baracuda_actor as ba
from baracuda_actor import ops
from benchmarks.contest import contest, error_of, randn
from benchmarks.row import Row
from benchmarks.timing import side_by_side

LARGE, SMALL = (4096, 4096), (4096, 32, 32)
SMALL_TARGETS = {"qr": 500, "cholesky": 2, "solve": 2, "eigh": 1, "svd": 1}
LARGE_OPS = ("cholesky", "lu_factor", "solve", "inv", "qr", "eigh", "svd")
INVARIANTS: dict[str, Callable[..., torch.Tensor]] = {
    "qr": lambda q, r: q @ r,
    "eigh": lambda values, vectors: vectors * values[..., None, :] @ vectors.mT,
    "svd": lambda u, s, vh: u * s[..., None, :] @ vh,
    "lu_factor": lambda lu, pivots: torch.linalg.lu_solve(lu, pivots, torch.ones_like(lu)),
}


def inputs_of(op: str, shape: tuple[int, ...]) -> list[torch.Tensor]:
    """Well conditioned, so that two answers can be compared. A system has as many sides as rows."""
    noise, order = randn(*shape), shape[-1]
    identity = torch.eye(order, device="cuda")
    if op in ("cholesky", "eigh"):
        return [noise @ noise.mT / order + identity]
    matrices = noise / order**0.5 + 3 * identity.flip(0)
    return [matrices, randn(*shape)] if op == "solve" else [matrices]


async def measure(gpu: ba.Service, op: str, shape: tuple[int, ...], target: float) -> Row:
    name = f"`{op}`, float32, {' x '.join(map(str, shape))}"
    functions = getattr(ops, op), getattr(torch.linalg, op)
    options: dict[str, Any] = {"invariant": INVARIANTS[op]} if op in INVARIANTS else {}
    tolerance = 2e-6 * shape[-1]
    return await contest(
        gpu, name, *functions, inputs_of(op, shape), target, tolerance=tolerance, **options
    )


async def solves_on(
    gpu: ba.Service, a: torch.Tensor, b: torch.Tensor
) -> Callable[[], Awaitable[float]]:
    systems = [[await gpu.from_dlpack(x) for x in pair] for pair in zip(a, b, strict=True)]

    async def solve_all() -> float:
        start = time.perf_counter()
        results = [ops.solve(*system) for system in systems]
        await gpu.synchronize()
        elapsed = time.perf_counter() - start
        solutions = torch.stack([torch.from_dlpack(await x) for x in results])
        if not error_of(a @ solutions, b) < 1e-4:
            raise AssertionError("a solution is wrong")
        return elapsed * 1e6

    return solve_all


async def streams() -> Row:
    a, b = inputs_of("inv", (64, 512, 512))[0], randn(64, 512, 1)
    several = ba.Settings(solver=ba.ActorSettings(streams=4))
    async with ba.Service("cuda", several) as four, ba.Service("cuda") as one:
        times = await side_by_side(await solves_on(four, a, b), await solves_on(one, a, b), 4)
    return Row("64 solves of order 512 on four streams, against one of ours", "us", *times, 2)


async def rows() -> AsyncIterator[Row]:
    async with ba.Service("cuda") as gpu:
        for op, target in SMALL_TARGETS.items():
            yield await measure(gpu, op, SMALL, target)
        for op in LARGE_OPS:
            yield await measure(gpu, op, LARGE, 0.97)
    yield await streams()
