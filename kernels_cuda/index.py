"""Plans the index family."""

from baracuda_protocol import Embedding
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, coalesced, index_type, is_packable, pack_width
from kernels_cuda.kernel import template
from kernels_cuda.plan import Builder, planner

THREADS = 256


@planner.register
def _embedding(request: Embedding, builder: Builder) -> None:
    keys, table = builder.tensor(request.input), builder.tensor(request.weight)
    (out,), (places,) = builder.results, coalesced(keys.layout)
    rows, columns = table.layout.shape
    width = pack_width(out.dtype)
    if columns % width or not is_packable(table.layout, width):
        width = 1
    packs = out.layout.size // width
    words: list[Word] = [packs, columns // width, rows, *places.shape, keys.pointer]
    words += [*places.strides, table.pointer, *table.layout.strides, out.pointer, builder.status()]
    index = index_type(out.layout, places)
    struct = template("Embedding", out.dtype, keys.dtype, places.ndim, width, index)
    builder.launch(["index.cuh"], struct, words, blocks=ceil_div(packs, THREADS), threads=THREADS)
