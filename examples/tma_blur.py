"""Blurs an image with a kernel of its own, which TMA feeds through a ring of buffers.

    python examples/tma_blur.py --height 4096 --width 4096

Each tile is loaded with a margin. TMA fills what lies outside the image with zeros, so no load
checks its bounds. On a GPU this needs compute capability 9.0.
"""

import argparse
import asyncio
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

import baracuda_actor as ba

ROWS, COLUMNS, TILES = 16, 120, 8
"""A block goes down so many tiles of this size."""
MARGIN = 4
"""One column on each side would do, but a load must start at a multiple of 16 bytes."""

SOURCE = f"constexpr int rows = {ROWS}, columns = {COLUMNS}, tiles = {TILES}, margin = {MARGIN};"
SOURCE += """
#define BARACUDA_WAIT_LIMIT 5'000'000'000  // A mistake gives a wrong image, and not a hang.
#include <baracuda/ring.cuh>
#include <baracuda/tma.cuh>

constexpr int stages = 3, consumers = 128;

// Four warps compute, a column to a thread. One thread of a fifth keeps the ring full.
__global__ void blur(const __grid_constant__ baracuda::TensorMap image, int height, int width,
                     float* out) {
    alignas(128) __shared__ float buffers[stages][rows + 2][columns + 2 * margin];
    __shared__ baracuda::Ring<stages> ring;
    if (threadIdx.x == 0) {
        ring.init(consumers);
        baracuda::fence_proxy();
    }
    __syncthreads();
    if (threadIdx.x > consumers) return;

    int left = blockIdx.x * columns, x = threadIdx.x;
    int first = blockIdx.y * tiles * rows, end = min(first + tiles * rows, height);
    baracuda::Ring<stages>::Cursor at;
    for (int top = first; top < end; top += rows, at.advance()) {
        auto& tile = buffers[at.stage];
        if (x == consumers) {
            baracuda::Barrier& filled = ring.acquire(at);
            filled.arrive_expecting(sizeof tile);
            baracuda::load_tile(tile, image, filled, top - 1, left - margin);
            continue;
        }
        ring.wait(at);
        if (x < columns && left + x < width) {
            for (int y = 0; y < min(rows, end - top); y++) {
                float sum = 0;
                for (int i = 0; i < 9; i++) sum += tile[y + i / 3][margin + x - 1 + i % 3];
                out[(long long)(top + y) * width + left + x] = sum / 9;
            }
        }
        ring.release(at);
    }
}
"""


def blur_on_host(image: NDArray[np.float32], height: int, width: int) -> NDArray[np.float32]:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1), (3, 3))
    return windows.mean(axis=(2, 3))


blur = ba.kernel(
    SOURCE,
    "blur",
    inputs={
        "image": ba.TensorMap("float32", (ROWS + 2, COLUMNS + 2 * MARGIN)),
        "height": "int32",
        "width": "int32",
    },
    out=lambda image: image,
    grid=lambda image: (-(-image.shape[1] // COLUMNS), -(-image.shape[0] // (TILES * ROWS))),
    block=160,
    cpu=blur_on_host,
)


async def run(height: int, width: int, device: str) -> None:
    noise = np.random.default_rng(0).standard_normal((height, width), np.float32)
    async with ba.Service(device) as gpu:
        blurred = await blur(await gpu.upload(noise), height, width).numpy()
    print(f"The noise went from {noise.std():.2f} to {blurred.std():.2f}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for side in ("--height", "--width"):
        parser.add_argument(side, type=int, default=1024, help="default: %(default)s")
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, or cuda:0")
    options = parser.parse_args(arguments)
    if min(options.height, options.width) < 1:
        parser.error("--height and --width must be at least 1")
    try:
        asyncio.run(run(options.height, options.width, options.device))
    except ba.BaracudaError as error:
        sys.exit(f"tma_blur: {error}")


if __name__ == "__main__":
    main()
