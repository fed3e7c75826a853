"""Plans a linear layer of halves so small that cuBLASLt's kernels would be all latency."""

from baracuda_protocol import dtypes
from kernels_cuda.calls import Pointer, Word
from kernels_cuda.geometry import WARP, ceil_div, is_packable
from kernels_cuda.kernel import template
from kernels_cuda.plan import Buffer, Builder

MAX_BLOCKS, MAX_DEPTH, MAX_WORK = 1024, 4096, 2**19
"""The work is blocks times depth. Blocks share nothing, so past it they read too much again."""
SHALLOW = 512
"""The depth that four warps have in flight at once."""

_ROWS, _OUTPUTS, _PACK = 16, 8, 8


def launch(
    builder: Builder, rows: Buffer, weight: Buffer, bias: Pointer | None, activation: str
) -> bool:
    """Says whether the layer suits the kernel. A lone row is left to `matvec`."""
    (out,), depth = builder.results, weight.layout.shape[-1]
    if dtypes.name_of(out.dtype) not in dtypes.HALVES or weight.layout.ndim != 2:
        return False
    if depth not in range(_PACK, MAX_DEPTH + 1, _PACK):
        return False
    count, outputs = rows.layout.size // depth, weight.layout.shape[0]
    matrix = rows.layout.reshape((count, depth))
    blocks = ceil_div(count, _ROWS) * ceil_div(outputs, _OUTPUTS)
    if matrix is None or count == 1 or blocks > min(MAX_BLOCKS, MAX_WORK // depth):
        return False
    if not (is_packable(matrix, _PACK) and is_packable(weight.layout, _PACK)):
        return False
    warps, size = 4 if depth <= SHALLOW else 16, out.dtype.itemsize
    words: list[Word] = [rows.pointer, matrix.strides[0] * size]
    words += [weight.pointer, weight.layout.strides[0] * size, bias or 0, out.pointer]
    builder.launch(
        ["small_product.cuh"],
        template("SmallProduct", out.dtype, activation, warps),
        [*words, count, outputs, depth],
        blocks=blocks,
        threads=WARP * warps,
        resident=1,
    )
    return True
