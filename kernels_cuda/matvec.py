"""Plans the product of a large matrix and one vector, where cuBLASLt leaves bandwidth unused."""

from baracuda_protocol import dtypes
from baracuda_protocol.fused import FusedLinear
from baracuda_protocol.layout import ALIGNMENT, Layout
from kernels_cuda import gguf
from kernels_cuda.calls import Pointer, Word
from kernels_cuda.geometry import ceil_div, is_packable
from kernels_cuda.gguf_products import Neighbours, rounds_in_block
from kernels_cuda.kernel import template
from kernels_cuda.plan import Buffer, Builder, planner

THREADS = 128
RESIDENT, RESIDENT_WITH_NORM = 8, 6
"""A norm's weights take registers too."""
LONG, SHORT = (2, 4), (4, 2)
"""The rows of a block, and the packs of each that a thread has in flight."""
MIN_ROWS, LENGTHS = 1024, range(1024, 2**30)
"""Fewer rows do not fill the device, and shorter ones do not fill a block."""


def is_vector(layout: Layout, length: int) -> bool:
    width = ALIGNMENT // layout.dtype.itemsize
    is_row = layout.size == length == layout.shape[-1]
    return is_row and length % width == 0 and is_packable(layout, width)


def suits(matrix: Layout, vector: Layout) -> bool:
    """Whether their product has a kernel that takes a `FusedLinear`."""
    length = vector.shape[-1]
    if dtypes.name_of(dtypes.widened(vector.dtype)) != "float32" or not is_vector(vector, length):
        return False
    if dtypes.packing_of(matrix.dtype):
        return rounds_in_block(length)
    is_large = matrix.shape[0] >= MIN_ROWS and length in LENGTHS
    return is_large and is_packable(matrix, ALIGNMENT // matrix.dtype.itemsize)


def launch(
    builder: Builder, out: Buffer, left: Buffer, right: Buffer, bias: Pointer | None = None
) -> bool:
    """Says whether the product suits the kernel. With no bias, either operand may be the vector."""
    length, right = left.layout.shape[-1], right.view(right.layout.swap(-2, -1))
    matrix, vector = (left, right) if right.layout.size == length else (right, left)
    if vector.layout.size != length or (bias is not None and vector is not left):
        return False
    layout = matrix.layout.reshape((out.layout.size, length))
    if layout is None or not suits(layout, vector.layout):
        return False
    _launch(builder, out, matrix.view(layout), vector, bias)
    return True


@planner.register
def _fused_linear(request: FusedLinear, builder: Builder) -> None:
    matrix, vector = builder.tensor(request.weight), builder.tensor(request.input)
    optional = request.bias, request.gate_weight, request.norm_weight
    bias, gates, scales = (None if x is None else builder.tensor(x).pointer for x in optional)
    if dtypes.packing_of(matrix.dtype):
        gguf.linear(request, builder, Neighbours(gates, scales, request.eps))
    else:
        _launch(builder, builder.results[0], matrix, vector, bias, gates, scales, request.eps)


def _launch(
    builder: Builder,
    out: Buffer,
    matrix: Buffer,
    vector: Buffer,
    bias: Pointer | None,
    gates: Pointer | None = None,
    scales: Pointer | None = None,
    eps: float = 0.0,
) -> None:
    outputs, length = matrix.layout.shape
    packs = length * out.dtype.itemsize // ALIGNMENT
    is_normed, is_gated = scales is not None, gates is not None
    rows, batch = LONG if packs >= LONG[1] * THREADS and not is_normed else SHORT
    words: list[Word] = [matrix.pointer, gates or 0, matrix.layout.strides[0], vector.pointer]
    builder.launch(
        ["matvec.cuh"],
        template("Matvec", out.dtype, rows, THREADS, batch, is_normed, is_gated),
        [*words, scales or 0, bias or 0, out.pointer, outputs, packs, eps],
        blocks=ceil_div(outputs, rows // 2 if is_gated else rows),
        threads=THREADS,
        resident=RESIDENT_WITH_NORM if is_normed else RESIDENT,
    )
