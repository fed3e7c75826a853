"""Plans the ops that give each value of an integer tensor a place."""

from baracuda_protocol import Bincount, OneHot
from baracuda_protocol.counting import FillBins
from baracuda_protocol.layout import ALIGNMENT
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, index_type
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, dense, fill
from kernels_cuda.plan import Buffer, Builder, planner

HEADERS = ("counting.cuh",)
THREADS = 256
PACKS = 4
"""For each thread."""
BIN_THREADS = 512
BIN_BLOCKS = 528
"""Four for each multiprocessor of an H100. Every block adds all of its bins to the result."""
BIN_BYTES = 48 * 1024
MIN_KEYS = 8192
"""For each block."""


def _blocks(buffer: Buffer) -> int:
    return ceil_div(buffer.layout.nbytes, ALIGNMENT * THREADS * PACKS)


def _copy_keys(builder: Builder, source: Buffer) -> None:
    """Fills the first result with the values, and the last with the largest."""
    keys, *_, largest = builder.results
    source = dense(builder, source)
    fill(builder, largest, 0)
    struct = template("CopyKeys", source.dtype, keys.dtype, PACKS)
    words: list[Word] = [source.layout.size, source.pointer, keys.pointer, largest.pointer]
    builder.launch(HEADERS, struct, words, blocks=_blocks(source), threads=THREADS)


@planner.register
def _one_hot(request: OneHot, builder: Builder) -> None:
    if request.is_deferred():
        _copy_keys(builder, builder.tensor(request.input))
        return
    (out,), keys = builder.results, dense(builder, builder.tensor(request.input))
    struct = template("SpreadClasses", keys.dtype, PACKS, index_type(out.layout))
    words: list[Word] = [out.layout.size, keys.layout.size, request.num_classes]
    words += [keys.pointer, out.pointer, builder.status()]
    builder.launch(HEADERS, struct, words, blocks=_blocks(out), threads=THREADS)


@planner.register
def _bincount(request: Bincount, builder: Builder) -> None:
    _copy_keys(builder, builder.tensor(request.input))
    if request.weights is not None:
        copy_into(builder, builder.results[1], builder.tensor(request.weights))


@planner.register
def _fill_bins(request: FillBins, builder: Builder) -> None:
    (out,) = builder.results
    keys, *weights = (dense(builder, builder.tensor(one)) for one in request.tensors())
    fill(builder, out, 0)
    fitting = BIN_BYTES // (out.dtype.itemsize if weights else 4) // request.bins
    copies = min(1 << fitting.bit_length() >> 1, 32)
    words: list[Word] = [keys.layout.size, keys.pointer, weights[0].pointer if weights else 0]
    builder.launch(
        HEADERS,
        template("AddToBins", keys.dtype, out.dtype, BIN_BYTES),
        [*words, request.bins, copies, out.pointer],
        blocks=min(ceil_div(keys.layout.size, MIN_KEYS), BIN_BLOCKS),
        threads=BIN_THREADS,
    )
