"""Plans `moe_linear`: a routing, a product for each slot, and any weighted sum of those.

The host never learns the ids, so grids cover the most shares that any ids could make.
"""

from math import prod
from typing import NamedTuple

from baracuda_protocol import MoeLinear, dtypes
from baracuda_protocol.layout import ALIGNMENT
from baracuda_protocol.moe import MAX_EXPERTS
from kernels_cuda import gguf_products
from kernels_cuda.calls import Word
from kernels_cuda.folding import Fold, fold_into
from kernels_cuda.geometry import ceil_div, is_packable
from kernels_cuda.kernel import template
from kernels_cuda.map import fill, padded_copy, reshaped
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.source import Rounded, Source

FEW_SLOTS = 16
"""Up to so many, sorting them by expert would cost more than reading some experts twice."""
LONE_VECTOR, SEVERAL_VECTORS = (1, 2, 4), (8, 4, 1)
"""The slots and the rows of a warp, and the packs of each that a lane has in flight."""
TILE_SLOTS, TILE_STAGES, TILE_RESIDENT = 96, 3, 2
PACKED_HEADROOM = 1.5
"""The slots that a share of a packed expert has room for, over the average for an expert."""

_TILE_ROWS, _TILE_PITCH, _VECTOR_WARPS = 128, 144, 4


class _Shares(NamedTuple):
    routing: str
    words: list[Word]
    """Those of `moe::Places`."""
    total: int


class _Launch(NamedTuple):
    threads: int
    shared: int
    resident: int


@planner.register
def _moe_linear(request: MoeLinear, builder: Builder) -> None:
    (out,), slots = builder.results, request.expert_ids.shape
    _, outputs, depth = request.experts_shape()
    if not prod(slots):
        fill(builder, out, 0)
        return
    wide = dtypes.widened(out.dtype)
    products = out if request.weights is None else builder.scratch((*slots, outputs), wide)
    multiply = _multiply_packed if dtypes.packing_of(request.experts.dtype) else _multiply_dense
    multiply(request, builder, products)
    builder.flops = 2 * products.layout.size * depth
    if request.weights is not None:
        weights = builder.tensor(request.weights)
        factors = Rounded(weights.view(weights.layout.insert(len(slots))), wide)
        terms = Source.of("Mul", [products, factors], products.layout.shape, "elementwise.cuh")
        fold_into(builder, out, Fold("Sum", wide), terms, (len(slots) - 1,))


def _route(
    request: MoeLinear, builder: Builder, experts: Buffer, products: Buffer, size: int
) -> _Shares:
    """Into shares of up to `size` slots."""
    slots, count = request.expert_ids.layout.size, experts.layout.shape[0]
    ids = reshaped(builder, builder.tensor(request.expert_ids), (slots,))
    each: list[Word] = [ids.pointer, *ids.layout.strides, count, builder.status()]
    step = experts.layout.strides[0] * experts.dtype.itemsize
    places: list[Word] = [request.slots_per_row(), experts.pointer, step]
    places += [products.pointer, products.layout.shape[-1]]
    if size == 1:
        return _Shares(template("moe::EachSlot", ids.dtype), [*each, *places], slots)
    used = min(count, slots)
    shares = used + (slots - used) // size
    tables = [builder.scratch(shape, "int32").pointer for shape in [(shares, 4), (slots,)]]
    struct = template("moe::GroupSlots", ids.dtype, MAX_EXPERTS)
    words: list[Word] = [*each, *tables, slots, shares, size]
    builder.launch(["moe/routing.cuh"], struct, words, blocks=1, threads=1024)
    return _Shares("moe::Grouped", [*tables, *places], shares)


def _multiply_packed(request: MoeLinear, builder: Builder, products: Buffer) -> None:
    experts, size = builder.tensor(request.experts), 1
    if not request.has_few_tokens():
        usual = PACKED_HEADROOM * request.expert_ids.layout.size / experts.layout.shape[0]
        size = gguf_products.tokens_for(max(round(usual), 16))
    shares = _route(request, builder, experts, products, size)
    struct = template("moe::Job", shares.routing, products.dtype)
    routing = gguf_products.Routing("moe/routing.cuh", struct, shares.words, shares.total, size)
    gguf_products.launch(builder, routing, builder.tensor(request.input), experts.layout)


def _multiply_dense(request: MoeLinear, builder: Builder, products: Buffer) -> None:
    x, outputs = builder.tensor(request.input), products.layout.shape[-1]
    *outer, depth = x.layout.shape
    x = _in_packs(builder, reshaped(builder, x, (prod(outer), depth)))
    experts = _in_packs(builder, builder.tensor(request.experts))
    is_few = request.expert_ids.layout.size <= FEW_SLOTS
    if is_few or dtypes.name_of(x.dtype) not in dtypes.HALVES:
        size, rows, batch = LONE_VECTOR if is_few else SEVERAL_VECTORS
        shares = _route(request, builder, experts, products, size)
        struct = template(
            "moe::Vectors", x.dtype, products.dtype, shares.routing, size, rows, batch
        )
        rows, launch = rows * _VECTOR_WARPS, _Launch(32 * _VECTOR_WARPS, 0, 8 if is_few else 2)
    else:
        shares = _route(request, builder, experts, products, TILE_SLOTS)
        struct = template("moe::Tiles", x.dtype, products.dtype, TILE_SLOTS, TILE_STAGES)
        shared = TILE_STAGES * (_TILE_ROWS + TILE_SLOTS) * _TILE_PITCH
        rows, launch = _TILE_ROWS, _Launch(256, shared, TILE_RESIDENT)
    parts = ceil_div(outputs, rows)
    steps = [x.layout.strides[0], experts.layout.strides[1]]
    words: list[Word] = [*shares.words, x.pointer, *steps, x.layout.shape[1], parts]
    blocks = shares.total * parts
    builder.launch(["moe/dense.cuh"], struct, words, blocks=blocks, **launch._asdict())


def _in_packs(builder: Builder, source: Buffer) -> Buffer:
    """Itself if its rows are whole aligned packs, or else a copy whose rows are."""
    depth, width = source.layout.shape[-1], ALIGNMENT // source.dtype.itemsize
    if not depth or (depth % width == 0 and is_packable(source.layout, width)):
        return source
    return padded_copy(builder, source, ceil_div(depth, width) * width, source.dtype)
