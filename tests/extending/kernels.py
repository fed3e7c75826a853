"""Ops as a user would write them, with public names alone."""

import numpy as np

import baracuda_actor as ba
from baracuda_protocol import Int, Layout, Operand, Request, Scalar, message
from kernels_cuda import Builder, dense, planner

SCALE = """
__global__ void scale(const float* __restrict__ x, float by, int n, float* __restrict__ out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = by * x[i];
}
"""


def scale_op(source=SCALE, name="scale", **changes):
    options = {
        "inputs": {"x": "float32*", "by": "float32", "n": "int32"},
        "out": lambda x: x,
        "cpu": lambda x, by, n: by * x,
    }
    return ba.kernel(source, name, **options | changes)


scale = scale_op()

NUMBERS = {
    "bool": True,
    "int8": -3,
    "uint16": 65535,
    "int32": -70000,
    "int64": 2**40,
    "float32": 2,
    "float64": 0.1,
    "complex64": 1 + 2j,
    "complex128": 3 + 0.1j,
}

echo = ba.kernel(
    """
    extern "C" __global__ void echo(const void*, bool a, signed char b, unsigned short c, int d,
                                    long long e, float f, double g, float2 h, double2 i,
                                    double2* out) {
        double reals[] = {double(a), double(b), double(c), double(d), double(e), f, g};
        for (int k = 0; k < 7; k++) out[k] = {reals[k], 0};
        out[7] = {h.x, h.y};
        out[8] = i;
    }
    """,
    "echo",
    inputs={"x": "float32*"} | {f"as_{name}": name for name in NUMBERS},
    out=lambda x: (9, "complex128"),
    block=1,
    grid=lambda x: 1,
    cpu=lambda x, *numbers: np.array(numbers, complex),
)

flip = ba.kernel(
    """
    __global__ void flip(const int* x, int rows, int columns, int* turned, bool* odd) {
        int c = blockIdx.x * blockDim.x + threadIdx.x, r = blockIdx.y * blockDim.y + threadIdx.y;
        if (r >= rows || c >= columns) return;
        turned[c * rows + r] = x[r * columns + c];
        odd[r * columns + c] = x[r * columns + c] % 2;
    }
    """,
    "flip",
    inputs={"x": "int32*", "rows": "int32", "columns": "int32"},
    out=lambda x: [(x.shape[::-1], x.dtype), (x.shape, "bool")],
    block=(8, 4),
    grid=lambda x: (-(-x.shape[1] // 8), -(-x.shape[0] // 4)),
    cpu=lambda x, rows, columns: (x.T, x % 2),
)

STAGED = 16_384
"""As floats, more than the 48 KiB that a kernel gets without asking."""

reverse = ba.kernel(
    """
    __global__ void reverse(const float* x, int n, float* out) {
        extern __shared__ float staged[];
        for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = x[i];
        __syncthreads();
        for (int i = threadIdx.x; i < n; i += blockDim.x) out[i] = staged[n - 1 - i];
    }
    """,
    "reverse",
    inputs={"x": "float32*", "n": "int32"},
    out=lambda x: x,
    grid=lambda x: 1,
    shared=4 * STAGED,
    cpu=lambda x, n: x[::-1],
)

TILE_AT = """
#define BARACUDA_WAIT_LIMIT 5'000'000'000
#include <baracuda/tma.cuh>

__global__ void tile_at(int row, const __grid_constant__ baracuda::TensorMap x, int column,
                        float* out) {
    alignas(128) __shared__ float tile[4 * 8];
    __shared__ baracuda::Barrier loaded;
    loaded.init_together(1);
    if (threadIdx.x == 0) {
        loaded.arrive_expecting(sizeof tile);
        baracuda::load_tile(tile, x, loaded, row, column);
    }
    loaded.wait_parity(0);
    out[threadIdx.x] = tile[threadIdx.x];
}
"""


def tile_op(source=TILE_AT, **changes):
    """The 4 x 8 elements from a row and a column on, with zeros past the edges."""
    return ba.kernel(
        source,
        "tile_at",
        inputs={"row": "int32", "x": ba.TensorMap("float32", (4, 8)), "column": "int32"} | changes,
        out=lambda x: ((4, 8), x.dtype),
        block=32,
        cpu=lambda row, x, column: np.pad(x, (0, 8))[row : row + 4, column : column + 8],
    )


tile_at = tile_op()

lerp = ba.elementwise("a + t * (b - a)", "a", "b", "t", cpu=lambda a, b, t: a + t * (b - a))
above = ba.elementwise("x > y // A comment.", "x", "y", dtype="bool", cpu=np.greater)

TILE = """
__global__ void tile(const float* x, long long n, long long total, float* out) {
    long long i = blockIdx.x * 256LL + threadIdx.x;
    if (i < total) out[i] = x[i % n];
}
"""


@message
class ScaledTile(Request):
    """A vector, scaled and then repeated."""

    input: Operand
    times: Int
    by: Scalar = 1.0

    def infer(self):
        if self.input.ndim != 1 or self.input.dtype != np.float32:
            raise ba.InvalidRequestError("input must be a float32 vector")
        return [Layout.dense((self.times * self.input.shape[0],), self.input.dtype)]


@planner.register
def _plan(request: ScaledTile, builder: Builder):
    x, (out,) = dense(builder, builder.tensor(request.input)), builder.results
    n, total = x.layout.size, out.layout.size
    scaled, by = builder.scratch((n,), "float32"), builder.scalar("by", "float32")
    builder.launch_source(SCALE, "scale", [x, by, np.int32(n), scaled], grid=-(-n // 256))
    arguments = [scaled, np.int64(n), np.int64(total), out]
    builder.launch_source(TILE, "tile", arguments, grid=-(-total // 256))


@ba.twin(ScaledTile)
def _twin(input, times, by):
    return np.tile(by * input, times)


scaled_tile = ba.op(ScaledTile)
