"""For each actor, a request on random inputs together with NumPy's answer to it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from baracuda_actor.actor import Actor
from baracuda_actor.service import Service
from baracuda_actor.staging import Array
from baracuda_protocol import Add, Matmul, Request, Rfft, ScaledDotProductAttention, Solve


@dataclass(frozen=True)
class Exercise:
    actor: Actor
    request: Request
    expected: Array
    tolerance: float = 1e-4

    async def error(self) -> float:
        """Asks the actor. Gives its largest error, relative to the largest value expected."""
        result = await self.actor.ask(self.request)
        difference = await result.numpy() - self.expected
        return float(np.abs(difference).max() / np.abs(self.expected).max())


async def _multiply(gpu: Service, random: Generator) -> Exercise:
    a, b = random.standard_normal((2, 64, 64), np.float32)
    return Exercise(gpu.blas, Matmul(await gpu.upload(a), await gpu.upload(b)), a @ b)


async def _solve(gpu: Service, random: Generator) -> Exercise:
    noise, b = random.standard_normal((2, 32, 32), np.float32)
    a = noise + 32 * np.eye(32, dtype=np.float32)  # The large diagonal keeps it well conditioned.
    request = Solve(await gpu.upload(a), await gpu.upload(b))
    return Exercise(gpu.solver, request, np.linalg.solve(a, b))


async def _transform(gpu: Service, random: Generator) -> Exercise:
    signals = random.standard_normal((4, 1024), np.float32)
    return Exercise(gpu.fft, Rfft(await gpu.upload(signals)), np.fft.rfft(signals))


async def _add(gpu: Service, random: Generator) -> Exercise:
    a, b = random.standard_normal((2, 4096), np.float32)
    return Exercise(gpu.elementwise, Add(await gpu.upload(a), await gpu.upload(b)), a + b)


async def _attend(gpu: Service, random: Generator) -> Exercise:
    inputs = random.standard_normal((3, 1, 2, 32, 64)).astype(np.float16)
    query, key, value = inputs.astype(np.float32)
    weights = np.exp(query @ key.mT / query.shape[-1] ** 0.5)
    expected = weights / weights.sum(-1, keepdims=True) @ value
    on_device = await gpu.upload(inputs)
    request = ScaledDotProductAttention(on_device[0], on_device[1], on_device[2])
    return Exercise(gpu.attention, request, expected, tolerance=5e-3)


MAKERS: list[Callable[[Service, Generator], Awaitable[Exercise]]] = [
    _multiply,
    _solve,
    _transform,
    _add,
    _attend,
]
