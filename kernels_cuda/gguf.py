"""Plans the ops on packed weights."""

from baracuda_protocol import GgufDequantize, GgufLinear
from baracuda_protocol.block_formats import FORMATS, UNIT
from baracuda_protocol.fused import FusedLinear
from baracuda_protocol.gguf import GgufPack, require_packed
from baracuda_protocol.operand import Operand
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div
from kernels_cuda.gguf_products import ALONE, Neighbours, Routing, launch, tokens_for
from kernels_cuda.kernel import template
from kernels_cuda.map import dense, reshaped
from kernels_cuda.plan import Builder, planner

THREADS = 256


@planner.register
def _pack(request: GgufPack, builder: Builder) -> None:
    (out,), format = builder.results, FORMATS[request.format]
    blocks = dense(builder, builder.tensor(request.blocks))
    units = request.blocks.shape[-1] // format.file_bytes * format.weights // UNIT
    count = out.layout.size * units
    builder.launch(
        ["gguf/pack.cuh"],
        template("gguf::Repack", f"gguf::{format.name}", format.file_bytes),
        [blocks.pointer, out.pointer, out.dtype.itemsize, units, count],
        blocks=ceil_div(count, THREADS),
        threads=THREADS,
    )


def dequantize(builder: Builder, weight: Operand, indices: Operand | None = None) -> None:
    """Fills the result with the values of every row, or of those that `indices` name."""
    (out,), packing = builder.results, require_packed(weight)
    rows = reshaped(builder, builder.tensor(weight), (weight.layout.size,))
    lookup: list[Word] = [0, 0, 0, 0]
    if indices is not None:
        flat = reshaped(builder, builder.tensor(indices), (indices.layout.size,))
        lookup = [flat.pointer, *flat.layout.strides, flat.dtype.itemsize == 8, builder.status()]
    units, pitch = packing.columns // UNIT, rows.layout.strides[0] * packing.row_bytes
    stretches = ceil_div(units, 32)
    warps = out.layout.size // packing.columns * stretches
    builder.launch(
        ["gguf/dequantize.cuh"],
        template("gguf::Dequantize", f"gguf::{packing.format.name}", out.dtype),
        [rows.pointer, pitch, rows.layout.size, units, out.pointer, stretches, warps, *lookup],
        blocks=ceil_div(32 * warps, THREADS),
        threads=THREADS,
    )


planner.register(GgufDequantize, lambda request, builder: dequantize(builder, request.weight))


def linear(
    request: GgufLinear | FusedLinear, builder: Builder, neighbours: Neighbours = ALONE
) -> None:
    (out,), weight = builder.results, builder.tensor(request.weight)
    (columns,) = request.weight.shape
    total = out.layout.size // columns
    addend: list[Word] = [0, 0, 0]
    if request.bias is not None:
        spread = request.bias.layout.broadcast_to(out.layout.shape)
        bias = reshaped(builder, builder.tensor(request.bias).view(spread), (total, columns))
        addend = [bias.pointer, *bias.layout.strides]
    tokens = tokens_for(total)
    words = [weight.pointer, total, out.pointer, columns, *addend]
    struct, jobs = template("gguf::InOrder", out.dtype, tokens), ceil_div(total, tokens)
    routing = Routing("gguf/routing.cuh", struct, words, jobs, tokens)
    launch(builder, routing, builder.tensor(request.input), weight.layout, neighbours)
    builder.flops = 2 * columns * request.input.layout.size


planner.register(GgufLinear, linear)
