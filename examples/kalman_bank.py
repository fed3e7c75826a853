"""Tracks many moving targets with a bank of Kalman filters, and outlives one that goes singular.

    python examples/kalman_bank.py --targets 4096

Partway through, one sensor goes blind but claims that it has no noise, so its filter's update has
no solution. That filter coasts on its prediction, and the others notice nothing.
"""

import argparse
import asyncio
import sys
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

import baracuda_actor as ba
from baracuda_actor import Tensor, ops

Array = NDArray[np.float32]

MOTION = np.float32([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]])
"""A state is a position and a velocity in the plane."""
DRIFT = np.diag(np.float32([0, 0, 1e-4, 1e-4]))
SENSOR = np.eye(2, 4, dtype=np.float32)
PRIOR = 100 * np.eye(4, dtype=np.float32)


def transposed(matrices: Tensor) -> Tensor:
    return ops.transpose(matrices, -2, -1)


async def filter_bank(gpu: ba.Service, targets: int) -> ba.Pipeline:
    """A step takes each target's readings, sensor and noise. It gives its position and its info."""
    motion, drift = await gpu.upload(MOTION), await gpu.upload(DRIFT)
    states, covariances = gpu.zeros(targets, 4), await gpu.upload(np.tile(PRIOR, (targets, 1, 1)))

    def step(readings: Tensor, sensors: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        x = ops.gemv(motion, states)
        p = ops.gemm(motion @ covariances, transposed(motion), drift, beta=1)
        seen = sensors @ p
        factors, info = ops.cholesky(
            ops.gemm(seen, transposed(sensors), noise, beta=1), check=False
        )
        gains = transposed(ops.cholesky_solve(seen, factors))
        gains = ops.where(info[:, None, None] == 0, gains, 0)
        states[...] = ops.gemv(gains, ops.gemv(sensors, x, readings, -1, 1), x, beta=1)
        p = ops.gemm(gains, seen, p, -1, 1)
        covariances[...] = (p + transposed(p)) / 2
        return states[:, :2], info

    return gpu.pipeline(step)


def tracks(targets: int, steps: int) -> Array:
    rng = np.random.default_rng(0)
    start, velocity = rng.normal(0, 5, (targets, 2)), rng.normal(0, 1, (targets, 2))
    return np.float32(start + np.arange(steps)[:, None, None] * velocity)


def observations(positions: Array, broken: range) -> Iterator[tuple[Array, Array, Array]]:
    """In the steps that are `broken`, the sensor of target 0 reads nothing, and is sure of it."""
    rng, targets = np.random.default_rng(1), positions.shape[1]
    for step, truth in enumerate(positions):
        sensors, noise = (np.tile(x, (targets, 1, 1)) for x in (SENSOR, SENSOR[:, :2]))
        if step in broken:
            sensors[0] = noise[0] = 0
        yield truth + rng.standard_normal(truth.shape, np.float32), sensors, noise


async def run(targets: int, steps: int, device: str) -> None:
    positions, broken = tracks(targets, steps), range(steps // 2, steps // 2 + 3)
    async with ba.Service(device) as gpu:
        bank, step = await filter_bank(gpu, targets), 0
        async for estimates, info in bank.map(observations(positions, broken)):
            for target in np.flatnonzero(info):
                print(f"Step {step}: filter {target} is singular, and coasts")
            errors = np.hypot(*(estimates - positions[step]).T)
            step += 1
    print(f"Mean error {errors.mean():.2f}, from readings off by 1.25; filter 0: {errors[0]:.2f}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--targets", type=int, default=4096, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=100, help="default: %(default)s")
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, or cuda:0")
    options = parser.parse_args(arguments)
    if min(options.targets, options.steps) < 1:
        parser.error("--targets and --steps must be at least 1")
    try:
        asyncio.run(run(options.targets, options.steps, options.device))
    except ba.BaracudaError as error:
        sys.exit(f"kalman_bank: {error}")


if __name__ == "__main__":
    main()
