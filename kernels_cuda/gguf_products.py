"""Plans products with packed weights. `device/gguf/routing.cuh` says what a routing is."""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from baracuda_protocol import dtypes
from baracuda_protocol.block_formats import UNIT, Packing
from baracuda_protocol.dtypes import DType
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.gguf import MAX_INTEGER_ROWS, half_for
from baracuda_protocol.layout import ALIGNMENT, Layout
from kernels_cuda.calls import Pointer, Word
from kernels_cuda.geometry import MULTIPROCESSORS, ceil_div, is_packable, power_of_two_above
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into
from kernels_cuda.plan import Buffer, Builder

THREADS = 512
"""In the one block of a multiprocessor, for up to 8 rows of input."""
BATCH = 4
"""The units that a thread has in flight, or half as many if they have 8 bits."""
MIN_WARPS = 4
"""A small matrix is spread until a block has work for only so many warps."""
MAX_TOKENS = 64
HALF_BLOCKS = {16: (8, 2), 32: (8, 1), 64: (4, 2)}
"""By the tokens of a job: the warps of a block, and the blocks of a multiprocessor."""
MIN_BLOCKS = 200
"""With fewer, the warps of a block share rows of weights."""
MAX_STAGE_BYTES = 32 * 1024

_TILE, _TILE_BYTES = 32 * UNIT, 1280
_SHARED_TILES = (16, 64)
"""The sizes of the row that a block rounds for itself. A longer one goes through memory."""
_MAX_ROWS = 2**31


class Routing(NamedTuple):
    header: str
    struct: str
    words: Sequence[Word]
    jobs: int
    tokens: int
    """The most rows of input in a job. Up to 8 are multiplied as integers."""


class Neighbours(NamedTuple):
    """What a `FusedLinear` adds to the product of a lone row."""

    gates: Pointer | None = None
    scales: Pointer | None = None
    eps: float = 0.0


ALONE = Neighbours()


def tokens_for(rows: int) -> int:
    """The size of job that suits so many rows of input to one matrix."""
    return min(power_of_two_above(rows), MAX_TOKENS)


def rounds_in_block(columns: int) -> bool:
    return columns <= _SHARED_TILES[-1] * _TILE


def launch(
    builder: Builder,
    routing: Routing,
    inputs: Buffer,
    weights: Layout,
    neighbours: Neighbours = ALONE,
) -> None:
    """The rows of `inputs` count in row-major order. Each job's matrix lies as `weights` does."""
    packing = dtypes.packing_of(weights.dtype)
    assert packing is not None and routing.tokens == tokens_for(routing.tokens)
    if weights.shape[-1] > _MAX_ROWS:
        raise InvalidRequestError("a packed matrix may have at most 2**31 rows")
    planned = _Product(builder, routing, packing, weights.shape[-1], weights.strides[-1])
    if routing.tokens > MAX_INTEGER_ROWS:
        _as_halves(planned, _as_matrix(builder, inputs, half_for(inputs.dtype)))
    else:
        is_wide = dtypes.name_of(inputs.dtype) == "float64"
        dtype = dtypes.named("float32") if is_wide else inputs.dtype
        _as_integers(planned, _as_matrix(builder, inputs, dtype), neighbours)


class _Product(NamedTuple):
    builder: Builder
    routing: Routing
    packing: Packing
    rows: int
    step: int

    def struct(self, name: str, inputs: str | DType, *sizes: int) -> str:
        format, size = self.packing.format, self.packing.row_bytes
        align = gcd(size, ALIGNMENT) if size % format.planes(UNIT)[0] else ALIGNMENT
        given = (inputs, self.routing.struct, self.routing.tokens, *sizes)
        return template(f"gguf::{name}", f"gguf::{format.name}", align, *given)

    def words(self, inputs: Buffer) -> list[Word]:
        weights = [self.rows, self.packing.columns // UNIT, self.step * self.packing.row_bytes]
        return [self.routing.jobs, *weights, inputs.pointer, _pitch(inputs), *self.routing.words]


def _pitch(matrix: Buffer) -> int:
    return matrix.layout.strides[0] * matrix.dtype.itemsize


def _as_matrix(builder: Builder, inputs: Buffer, dtype: DType) -> Buffer:
    """With aligned rows of `dtype`. It is a copy only if it has to be."""
    shape = (inputs.layout.size // inputs.layout.shape[-1], inputs.layout.shape[-1])
    layout = inputs.layout.reshape(shape)
    if layout is not None and layout.dtype == dtype and is_packable(layout, UNIT):
        return inputs.view(layout)
    copy = builder.scratch(inputs.layout.shape, dtype)
    copy_into(builder, copy, inputs)
    return copy.view(Layout.dense(shape, dtype))


def _rounded(builder: Builder, inputs: Buffer) -> Buffer:
    rows, columns = inputs.layout.shape
    tiles = ceil_div(columns, _TILE)
    out = builder.scratch((rows, tiles * _TILE_BYTES), "uint8")
    words: list[Word] = [inputs.pointer, _pitch(inputs), columns // UNIT, tiles, out.pointer]
    struct = template("gguf::Round", inputs.dtype)
    builder.launch(["gguf/rounding.cuh"], struct, words, blocks=rows * tiles, threads=128)
    return out


def _batch(packing: Packing, tokens: int, is_gated: bool) -> tuple[int, int]:
    """The rows, and the units of each, that a thread loads together."""
    batch = BATCH // (2 if packing.format.fields == (8,) else 1)
    # Rows that are loaded together share each read of the inputs.
    least_rows = min(max(tokens // 2, 1 + (tokens > 1 or is_gated)), batch)
    steps = min(power_of_two_above(ceil_div(packing.columns, _TILE)), batch // least_rows)
    return 2 if is_gated else min(batch // steps, 32 // tokens), steps


def _as_integers(product: _Product, inputs: Buffer, neighbours: Neighbours) -> None:
    (builder, routing, packing), (gates, scales, eps) = product[:3], neighbours
    is_normed, is_gated = scales is not None, gates is not None
    fitting = (n for n in _SHARED_TILES if routing.tokens == 1 and packing.columns <= n * _TILE)
    if not (shared := next(fitting, 0) * _TILE_BYTES):
        inputs = _rounded(builder, inputs)
    rows, steps = _batch(packing, routing.tokens, is_gated)
    parts = ceil_div(product.rows, rows * MIN_WARPS)
    if routing.jobs > 1:
        parts = min(parts, max(MULTIPROCESSORS // routing.jobs, 1))
    kind = inputs.dtype if shared else "gguf::RoundedTile"
    builder.launch(
        ["gguf/integers.cuh", routing.header],
        product.struct("IntegerProduct", kind, rows, steps, THREADS, is_normed, is_gated),
        [*product.words(inputs), gates or 0, scales or 0, eps],
        blocks=routing.jobs * parts,
        threads=THREADS,
        shared=shared,
        resident=1,
        persistent=routing.jobs == 1,
    )


def _as_halves(product: _Product, inputs: Buffer) -> None:
    builder, routing = product[:2]
    (warps, resident), splits = HALF_BLOCKS[routing.tokens], 1
    stage = routing.tokens * 4 * UNIT * 2

    def blocks() -> int:
        return routing.jobs * ceil_div(product.rows, 32 * warps // splits)

    while blocks() < MIN_BLOCKS and splits < warps and 2 * splits * stage <= MAX_STAGE_BYTES:
        splits *= 2
    sums = 4 * routing.tokens * (32 * warps + 4 * splits)
    builder.launch(
        ["gguf/halves.cuh", routing.header],
        product.struct("HalfProduct", inputs.dtype, warps, splits),
        product.words(inputs),
        blocks=blocks(),
        threads=32 * warps,
        shared=max(2 * splits * stage, sums),
        resident=resident,
    )
