"""Plans `rope` and `alibi`."""

import math

from baracuda_protocol import Alibi, Rope, dtypes
from baracuda_protocol.layout import ALIGNMENT
from kernels_cuda.attention_cache import heads_words
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, index_type, is_packable
from kernels_cuda.kernel import template
from kernels_cuda.map import map_into
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.source import Input, Position, Rounded

HEADER = "positions.cuh"
THREADS = 256
HEADS = 4
"""A thread turns so many heads by the angles that it has worked out."""
MIN_SHARED = 2**17
"""With fewer elements than this, latency is the limit, and a thread takes a single pair."""


@planner.register
def _rope(request: Rope, builder: Builder) -> None:
    buffers = (builder.tensor(request.input), builder.results[0])
    source, out = (one.view(request.as_bhsd(one.layout)) for one in buffers)
    sequences, heads, tokens, depth = out.layout.shape
    tables = [_table(builder.tensor(x), sequences) for x in (request.cos, request.sin) if x]
    each = HEADS if out.layout.size >= MIN_SHARED else 1
    pairs = _pairs_in_packs(request, source, tables) if each > 1 else 1
    middle, heads_inside = [ceil_div(heads, each), tokens], request.layout != "bhsd"
    shape = (sequences, *(middle[::-1] if heads_inside else middle), depth // 2 // pairs)
    places = math.prod(shape)

    angles = template("GivenAngles", tables[0].dtype) if tables else "ComputedAngles"
    is_adjacent, index = request.pairing == "adjacent", index_type(source.layout, out.layout)
    words: list[Word] = [places, *shape, heads_inside, heads, depth // 2]
    words += [*heads_words(source, out), *_positions(builder, request, sequences, tokens)]
    if tables:
        status = builder.status() if request.checks_data() else 0
        words += [*heads_words(*tables), tables[0].layout.shape[2], status]
    else:
        words += [-2 * math.log2(request.base) / depth, float(request.base) ** (-2 / depth)]
    builder.launch(
        [HEADER],
        template("Rope", out.dtype, angles, is_adjacent, pairs, each, index),
        words,
        blocks=ceil_div(places, THREADS),
        threads=THREADS,
    )


def _table(table: Buffer, sequences: int) -> Buffer:
    """As one head of each sequence."""
    layout = table.layout.broadcast_to((sequences, *table.layout.shape[-2:]))
    return table.view(layout.insert(1))


def _pairs_in_packs(request: Rope, source: Buffer, tables: list[Buffer]) -> int:
    """The pairs that a thread takes if it can move whole packs, or else 1."""
    width = ALIGNMENT // source.dtype.itemsize
    pairs = width // 2 if request.pairing == "adjacent" else width
    fits = source.layout.shape[-1] % (2 * pairs) == 0 and is_packable(source.layout, width)
    return pairs if fits and all(is_packable(table.layout, pairs) for table in tables) else 1


def _positions(builder: Builder, request: Rope, sequences: int, tokens: int) -> list[Word]:
    if request.positions is None:
        return [0] * 4
    positions = builder.tensor(request.positions)
    strides = positions.layout.broadcast_to((sequences, tokens)).strides
    return [positions.pointer, *strides, positions.dtype.itemsize == 8]


@planner.register
def _alibi(request: Alibi, builder: Builder) -> None:
    scores, slopes = builder.tensor(request.scores), builder.tensor(request.slopes)
    slopes = slopes.view(slopes.layout.insert(1).insert(1))
    ahead = Position((*[0] * (request.scores.ndim - 2), -1, 1))
    inputs: list[Input] = [scores, Rounded(slopes, dtypes.widened(scores.dtype)), ahead]
    map_into(builder, builder.results[0], "Alibi", inputs, header=HEADER)
