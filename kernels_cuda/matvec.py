"""Plans the product of a large matrix and one vector, where cuBLASLt leaves bandwidth unused."""

from baracuda_protocol import dtypes
from baracuda_protocol.layout import ALIGNMENT
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, is_packable
from kernels_cuda.kernel import template
from kernels_cuda.plan import Buffer, Builder

ROWS, THREADS, BATCH, RESIDENT = 2, 128, 4, 8
MIN_ROWS, LENGTHS = 1024, range(1024, 2**30)
"""Fewer rows do not fill the device, and shorter ones do not fill a block."""


def launch(builder: Builder, out: Buffer, left: Buffer, right: Buffer) -> bool:
    """Says whether the product suits the kernel. Either operand may be the vector."""
    length, right = left.layout.shape[-1], right.view(right.layout.swap(-2, -1))
    matrix, vector = (left, right) if right.layout.size == length else (right, left)
    rows, width = out.layout.size, ALIGNMENT // out.dtype.itemsize
    if vector.layout.size != length or rows < MIN_ROWS or length not in LENGTHS or length % width:
        return False
    layout = matrix.layout.reshape((rows, length))
    if layout is None or dtypes.name_of(dtypes.widened(out.dtype)) != "float32":
        return False
    if not (is_packable(layout, width) and is_packable(vector.layout, width)):
        return False
    words: list[Word] = [matrix.pointer, layout.strides[0], vector.pointer, out.pointer]
    struct, blocks = template("Matvec", out.dtype, ROWS, THREADS, BATCH), ceil_div(rows, ROWS)
    words += [rows, length // width]
    builder.launch(["matvec.cuh"], struct, words, blocks=blocks, threads=THREADS, resident=RESIDENT)
    return True
