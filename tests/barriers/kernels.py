"""Kernels that use the header library. Each serves many tests, since compiling is their cost."""

import re
from math import prod
from pathlib import Path

import numpy as np

import baracuda_actor as ba
from baracuda_protocol import Layout, Operand, Request, message
from kernels_cuda import Builder, planner

SIZE = 1024


class Scenarios:
    """One kernel that runs any function of a `Bench` in a file."""

    def __init__(self, file):
        text = "".join(Path(__file__).with_name(one).read_text() for one in ("bench.cuh", file))
        self.names = re.findall(r"^void (\w+)\(Bench& b\)", text, re.MULTILINE)
        calls = "".join(f"if (which == {i}) ::{name}(b);" for i, name in enumerate(self.names))
        entry = f"""
        __global__ void scenario(const int* x, int which, int* out) {{
            run_on_bench(x, out, [=](Bench& b) {{ {calls} }});
        }}"""
        inputs = {"x": "int32*", "which": "int32"}
        self.op = ba.kernel(
            text + entry, "scenario", inputs=inputs, out=lambda x: x, grid=lambda x: 1, block=128
        )


PORTABLE, HOPPER = Scenarios("portable.cuh"), Scenarios("hopper.cuh")

wait_in_vain = ba.kernel(
    """
    #define BARACUDA_WAIT_LIMIT 1'000'000
    #include <baracuda/barrier.cuh>

    __global__ void wait_in_vain(const int* x, int* out) {
        __shared__ baracuda::Barrier barrier;
        barrier.init(2);
        *out = 1;
        barrier.arrive_and_wait();
        *out = 2;
    }
    """,
    "wait_in_vain",
    inputs={"x": "int32*"},
    out=lambda x: x,
    block=1,
)

_TMA = """
#define BARACUDA_WAIT_LIMIT 5'000'000'000
#include <baracuda/tma.cuh>

using namespace baracuda;
"""

_LOAD = """
// `at` has a coordinate for each dimension and then, for an im2col map, the tap.
__global__ void load(const __grid_constant__ TensorMap map, const int* at, int rank, bool is_im2col,
                     int swizzle, int bytes, void* out) {
    alignas(1024) __shared__ char tile[16384];
    __shared__ Barrier loaded;
    for (int i = threadIdx.x; i < bytes; i += blockDim.x) tile[i] = -1;
    fence_proxy();
    loaded.init_together(1);
    if (threadIdx.x == 0) {
        int a = at[0], b = at[1], c = at[2], d = at[3], e = at[4];
        prefetch(map);
        loaded.arrive_expecting(bytes);
        switch (is_im2col ? -rank : rank) {
            case 1: load_tile(tile, map, loaded, a); break;
            case 2: load_tile(tile, map, loaded, a, b); break;
            case 3: load_tile(tile, map, loaded, a, b, c); break;
            case 4: load_tile(tile, map, loaded, a, b, c, d); break;
            case 5: load_tile(tile, map, loaded, a, b, c, d, e); break;
            case -3: load_im2col(tile, map, loaded, {a, b, c}, {d}); break;
            case -4: load_im2col(tile, map, loaded, {a, b, c, d}, {e, at[5]}); break;
            case -5: load_im2col(tile, map, loaded, {a, b, c, d, e}, {at[5], at[6], at[7]}); break;
        }
    }
    loaded.wait_parity(0);
    for (int i = threadIdx.x; i < bytes; i += blockDim.x) {
        int from = swizzle == 32 ? swizzled<32>(i) : swizzle == 64 ? swizzled<64>(i) : i;
        ((char*)out)[i] = tile[swizzle == 128 ? swizzled<128>(i) : from];
    }
}
"""


def load_op(declared):
    """The op that gives one box of such a map."""
    numbers = {"rank": "int32", "is_im2col": "bool", "swizzle": "int32", "bytes": "int32"}
    return ba.kernel(
        _TMA + _LOAD,
        "load",
        inputs={"map": declared, "at": "int32*", **numbers},
        out=lambda x, at: (declared.box, x.dtype),
        grid=lambda x, at: 1,
    )


def load_numbers(declared, x):
    return x.ndim, bool(declared.window), declared.swizzle, prod(declared.box) * x.dtype.itemsize


_NEGATE = """
__global__ void negate(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap out) {
    alignas(128) __shared__ float tile[8 * 16];
    __shared__ Barrier loaded;
    int row = 8 * blockIdx.x, column = 16 * blockIdx.y;
    loaded.init_together(1);
    if (threadIdx.x == 0) {
        loaded.arrive_expecting(sizeof tile);
        load_tile(tile, x, loaded, row, column);
    }
    loaded.wait_parity(0);
    tile[threadIdx.x] *= -1;
    fence_proxy();
    __syncthreads();
    if (threadIdx.x == 0) {
        store_tile(tile, out, row, column);
        wait_for_stores();
    }
}
"""


@message
class NegateByTiles(Request):
    input: Operand

    def infer(self):
        return [Layout.dense(self.input.shape, np.dtype("float32"))]


@planner.register
def _plan(request: NegateByTiles, builder: Builder):
    buffers = builder.tensor(request.input), builder.results[0]
    maps = [builder.tensor_map(one, (8, 16)) for one in buffers]
    rows, columns = request.input.shape
    grid = -(-rows // 8), -(-columns // 16)
    builder.launch_source(_TMA + _NEGATE, "negate", maps, grid=grid, block=128)


negate_by_tiles = ba.op(NegateByTiles)
