"""Plans matrix products on cuBLASLt.

cuBLAS is column-major, and so sees a row-major matrix as its transpose. It is therefore asked for
`out.T = right.T @ left.T`, which also lays the bias along the rows, as its epilogues need.
"""

import itertools
import math
import operator
import struct
from typing import Literal

from baracuda_protocol import Linear, Matmul, dtypes
from baracuda_protocol.blas import Update, function_of
from baracuda_protocol.layout import ALIGNMENT, Layout, broadcast_shapes
from kernels_cuda import matvec, small_product
from kernels_cuda.calls import Gemm, Matrix, Pointer, Word
from kernels_cuda.geometry import coalesced
from kernels_cuda.map import copy_into, dense_copy, fill, map_into
from kernels_cuda.plan import Buffer, Builder, Constant, planner
from kernels_cuda.source import Input, input_of

MAX_BATCH = 65_535
MAX_CALLS = 64
"""A batch that one stride cannot describe takes several calls. Past this many, it is copied."""

_Activation = Literal["Identity", "Relu", "GeluTanh"]
_IN_EPILOGUE: dict[str, _Activation] = {"Relu": "Relu", "GeluTanh": "GeluTanh"}


@planner.register
def _matmul(request: Matmul, builder: Builder) -> None:
    left, right = builder.tensor(request.input), builder.tensor(request.other)
    left = left if left.layout.ndim > 1 else left.view(left.layout.insert(0))
    right = right if right.layout.ndim > 1 else right.view(right.layout.insert(1))
    multiply(builder, builder.results[0], left, right, request.tf32)


@planner.register
def _linear(request: Linear, builder: Builder) -> None:
    if small_product.suits(request):
        small_product.launch(builder, [request])
        return
    (out,), function = builder.results, function_of(request.activation)
    rows, weight = builder.tensor(request.input), builder.tensor(request.weight)
    rows = rows if rows.layout.ndim > 1 else rows.view(rows.layout.insert(0))
    columns = weight.layout.swap(0, 1) if weight.layout.ndim > 1 else weight.layout.insert(1)
    bias = None if request.bias is None else builder.tensor(request.bias)

    has_epilogue = columns.shape[0] > 0 and dtypes.name_of(out.dtype) != "float64"
    fuses_bias = bias is None or (has_epilogue and _is_bias_row(bias.layout, columns.shape[1]))
    fused = _IN_EPILOGUE.get(function, "Identity") if has_epilogue and fuses_bias else "Identity"
    pointer = bias.pointer if bias is not None and fuses_bias else None
    fused = multiply(builder, out, rows, weight.view(columns), request.tf32, pointer, fused)
    if bias is not None and not fuses_bias:
        inputs: list[Input] = [out, bias, Constant.of(1, out.dtype)]
        map_into(builder, out, "Add", inputs)
    if fused != function:
        map_into(builder, out, function, [out])


@planner.register
def _update(request: Update, builder: Builder) -> None:
    (out,), (left, right, addend) = builder.results, request.terms()
    wide, c = dtypes.widened(out.dtype), None if addend is None else builder.tensor(addend)
    alpha = input_of(request, builder, "alpha", wide)
    beta = Constant.of(0, wide) if c is None else input_of(request, builder, "beta", wide)
    if left.shape[-1] == 0:
        map_into(builder, out, "UnlessZero", [c or beta, beta], header="blas.cuh")
        map_into(builder, out, "Mul", [out, beta])
        return
    factors: tuple[Word, ...] | Pointer
    if isinstance(alpha, Constant) and isinstance(beta, Constant):
        factors = (*alpha.words, *beta.words)
        if c is not None and c.layout != out.layout:
            copy_into(builder, out, c)
            c = out
    else:  # The library cannot know that beta is 0, so it must not be left any NaN to read.
        map_into(builder, out, "UnlessZero", [c or beta, beta], header="blas.cuh")
        c = out
        room = builder.scratch((2, ALIGNMENT // wide.itemsize), wide)
        for place, factor in enumerate((alpha, beta)):
            map_into(builder, room.view(room.layout.narrow(0, place, 1)), "Identity", [factor])
        factors = room.pointer
    for count, (a, b, d) in _runs(builder, out, builder.tensor(left), builder.tensor(right)):
        start = None if c is None else c.pointer.moved(d.pointer.offset)
        builder.add(Gemm(count, a, b, d, request.tf32, c=start, factors=factors))


def _is_bias_row(bias: Layout, length: int) -> bool:
    return bias.shape == (length,) and bias.is_contiguous and bias.byte_offset % ALIGNMENT == 0


def multiply(
    builder: Builder,
    out: Buffer,
    left: Buffer,
    right: Buffer,
    tf32: bool = False,
    bias: Pointer | None = None,
    activation: _Activation = "Identity",
) -> _Activation:
    """Gives the activation that it applied, which may be none."""
    if left.layout.shape[-1] == 0:
        fill(builder, out, 0)
        return "Identity"
    if (bias is None or activation == "Identity") and matvec.launch(
        builder, out, left, right, bias
    ):
        return "Identity"
    runs = _runs(builder, out, left, right)
    is_aligned = all(matrix.alignment == ALIGNMENT for _, matrices in runs for matrix in matrices)
    if activation == "Relu" and not is_aligned:
        activation = "Identity"  # In cuBLASLt's kernels for those, it can turn NaN into 0.
    for count, (a, b, d) in runs:
        builder.add(Gemm(count, a, b, d, tf32, bias, activation))
    return activation


def multiply_matrices(
    builder: Builder, out: Buffer, left: Buffer, right: Buffer, *, adds: bool = False
) -> None:
    """Of two `readable` matrices. `out` may have padded rows, or hold their halves widened."""
    inner, size = left.layout.shape[1], dtypes.widened(out.dtype).itemsize
    if inner and out.layout.size:
        one = int.from_bytes(struct.pack("<f" if size == 4 else "<d", 1), "little")
        a, b, d = (matrix_of(matrix, 0, 0) for matrix in (right, left, out))
        builder.add(Gemm(1, a, b, d, factors=(one, 0, one, 0) if adds else None))
        builder.flops += 2 * out.layout.size * inner
    elif not adds:
        fill(builder, out, 0)


def _runs(
    builder: Builder, out: Buffer, left: Buffer, right: Buffer
) -> list[tuple[int, list[Matrix]]]:
    """The size and the three matrices of each strided batch that the product is made of."""
    rows, inner = left.layout.shape[-2:]
    builder.flops += 2 * out.layout.size * inner
    left, right = readable(builder, left), readable(builder, right)
    if math.prod(right.layout.shape[:-2]) == 1:  # Then the whole batch can be more rows.
        tall = left.layout.reshape((left.layout.size // inner, inner))
        if tall is not None and _leading(tall) is not None:
            left, rows = left.view(tall), tall.shape[0]
    batch = broadcast_shapes(left.layout.shape[:-2], right.layout.shape[:-2])
    out = out.view(Layout.dense((*batch, rows, right.layout.shape[-1]), out.dtype))
    buffers = [x.view(x.layout.broadcast_to(batch + x.layout.shape[-2:])) for x in (right, left)]

    sizes = _batches([*buffers, out])[0].shape
    if math.prod(sizes) // max(sizes) > MAX_CALLS:
        buffers = [dense_copy(builder, buffer) for buffer in buffers]
    return _strided_batches([*buffers, out])


def _leading(layout: Layout) -> tuple[int, bool] | None:
    """cuBLAS's leading dimension for the last two dimensions, and whether it must transpose."""
    for transposed, matrix in enumerate((layout, layout.swap(-2, -1))):
        (rows, columns), (down, across) = matrix.shape[-2:], matrix.strides[-2:]
        if (across == 1 or columns == 1) and (down >= columns or rows == 1):
            return (down if rows > 1 else columns), bool(transposed)
    return None


def readable(builder: Builder, buffer: Buffer) -> Buffer:
    """The buffer if cuBLAS can take its matrices as they lie, or else a copy."""
    usable = _leading(buffer.layout) is not None and min(buffer.layout.strides) >= 0
    return buffer if usable else dense_copy(builder, buffer)


def _batches(buffers: list[Buffer]) -> list[Layout]:
    return coalesced(*(x.layout.take(range(x.layout.ndim - 2)) for x in buffers))


def _strided_batches(buffers: list[Buffer]) -> list[tuple[int, list[Matrix]]]:
    """Covers the batch with runs along its longest dimension."""
    batches = _batches(buffers)
    sizes = batches[0].shape
    longest = sizes.index(max(sizes))
    ranges = [range(0, size, MAX_BATCH if d == longest else 1) for d, size in enumerate(sizes)]
    runs = []
    for corner in itertools.product(*ranges):
        count = min(sizes[longest] - corner[longest], MAX_BATCH)
        matrices = [
            matrix_of(
                buffer,
                sum(map(operator.mul, corner, batch.strides)),
                batch.strides[longest] * (count > 1),
            )
            for buffer, batch in zip(buffers, batches, strict=True)
        ]
        runs.append((count, matrices))
    return runs


def matrix_of(buffer: Buffer, skip: int, batch_stride: int) -> Matrix:
    found = _leading(buffer.layout)
    assert found is not None
    (leading, transposed), size = found, buffer.dtype.itemsize
    rows, columns = buffer.layout.shape[-2:] if transposed else buffer.layout.shape[:-3:-1]
    pointer = buffer.pointer.moved(skip * size)
    alignment = math.gcd(ALIGNMENT, pointer.offset, batch_stride * size, leading * size)
    return Matrix(
        pointer, buffer.dtype, rows, columns, leading, transposed, batch_stride, alignment
    )
