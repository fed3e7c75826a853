"""Plans products of 8-bit matrices, and makes up for what cuBLASLt lacks.

It needs both operands to lie along the inner dimension, in aligned rows. It has no uint8, no float8
before Ada, no two e5m2 operands, and no float32 bias for float8.
"""

from baracuda_protocol import ScaledMatmul, dtypes
from baracuda_protocol.blas import function_of
from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import ALIGNMENT
from baracuda_protocol.operand import Operand
from kernels_cuda.blas import matrix_of
from kernels_cuda.calls import Gemm, Scales
from kernels_cuda.folding import fold_last
from kernels_cuda.geometry import ceil_div
from kernels_cuda.kernel import template
from kernels_cuda.map import as_bits, copy_into, fill, map_into
from kernels_cuda.plan import Buffer, Builder, Constant, planner
from kernels_cuda.source import Input, Rounded, Source

_FLOAT32, _INT8, _INT32, _INT64 = map(dtypes.named, ("float32", "int8", "int32", "int64"))
_SCALES = ("scale_a", "scale_b")


@planner.register
def _scaled_matmul(request: ScaledMatmul, builder: Builder) -> None:
    (out,), a, b = builder.results, builder.tensor(request.a), builder.tensor(request.b)
    b = b.view(b.layout.swap(0, 1))
    (rows, columns), inner = out.layout.shape, a.layout.shape[1]
    builder.flops += 2 * out.layout.size * inner
    is_exact, names = dtypes.is_exact(a.dtype), {dtypes.name_of(x.dtype) for x in (a, b)}
    is_native = not is_exact and builder.is_hopper and names != {"float8_e5m2"}
    common = _INT8 if is_exact else None if is_native else dtypes.named("bfloat16")
    left, right = _packed(builder, a, rows, common), _packed(builder, b, _padded(columns), common)
    scales = [_scale(request, builder, name) for name in _SCALES]
    is_plain = request.bias is None and request.activation is None
    if is_native and is_plain and inner and columns == _padded(columns):
        _multiply(builder, out, left, right, _for_library(builder, scales, rows, columns))
        return
    totals = builder.scratch((rows, _padded(columns)), _INT32 if is_exact else _FLOAT32)
    if inner:
        _multiply(builder, totals, left, right, None)
    else:
        fill(builder, totals, 0)
    inputs: list[Input] = [totals.view(totals.layout.narrow(1, 0, columns))]
    # With a' = a - 128 and b' = b - 128, a b = a' b' + 128 (a + b').
    inputs += [_sums(builder, a, rows, b, 1), _sums(builder, right, columns, a, 0)]
    inputs += [_bias(request, builder, _INT32), *scales, _bias(request, builder, _FLOAT32)]
    function = template("Rescale", function_of(request.activation))
    map_into(builder, out, function, inputs, header="blas.cuh")


def _padded(size: int) -> int:
    return ceil_div(size, ALIGNMENT) * ALIGNMENT


def _packed(builder: Builder, source: Buffer, rows: int, dtype: DType | None) -> Buffer:
    """Row-major and aligned, with zeros beyond the source."""
    layout, dtype = source.layout, source.dtype if dtype is None else dtype
    shape = (rows, _padded(layout.shape[1]))
    is_aligned = layout.is_contiguous and layout.byte_offset % ALIGNMENT == 0
    if is_aligned and (layout.shape, layout.dtype) == (shape, dtype):
        return source
    packed = builder.scratch(shape, dtype)
    if layout.shape != shape:
        fill(builder, as_bits(packed), 0)
    corner = packed.view(packed.layout._replace(shape=layout.shape))
    if dtypes.name_of(source.dtype) == "uint8":
        map_into(builder, corner, "Recentre", [source], header="blas.cuh")
    else:
        copy_into(builder, corner, source)
    return packed


def _multiply(
    builder: Builder, out: Buffer, left: Buffer, right: Buffer, scales: Scales | None
) -> None:
    a, b, d = (matrix_of(x, 0, 0) for x in (right.view(right.layout.swap(0, 1)), left, out))
    builder.add(Gemm(1, a, b, d, scales=scales))


def _scale(request: ScaledMatmul, builder: Builder, name: str) -> Input:
    if isinstance(scale := getattr(request, name), Operand):
        return Rounded(builder.tensor(scale).view(request.scale_layout(name)), _FLOAT32)
    return builder.scalar(name, _FLOAT32)


def _for_library(builder: Builder, scales: list[Input], rows: int, columns: int) -> Scales:
    """Either both are vectors, or neither is."""
    are_vectors = any(isinstance(x, Rounded) and x.buffer.layout.ndim for x in scales)
    pointers = []
    for scale, shape in zip(
        scales, [(rows, 1), (1, columns)] if are_vectors else [(), ()], strict=True
    ):
        map_into(builder, own := builder.scratch(shape, _FLOAT32), "Identity", [scale])
        pointers.append(own.pointer)
    return Scales(pointers[1], pointers[0], are_vectors)


def _sums(builder: Builder, source: Buffer, rows: int, other: Buffer, spread: int) -> Input:
    """Of its first rows, if the other operand was recentred. They repeat along `spread`."""
    if dtypes.name_of(other.dtype) != "uint8" or not source.layout.size:
        return Constant.of(0, _INT64)
    sums, own = builder.scratch((rows,), _INT64), source.view(source.layout.narrow(0, 0, rows))
    fold_last(builder, sums, "Sum", Source.plain(own, _INT64), _INT64)
    return sums.view(sums.layout.insert(spread))


def _bias(request: ScaledMatmul, builder: Builder, dtype: DType) -> Input:
    if request.bias is None or request.bias.dtype != dtype:
        return Constant.of(0, dtype)
    return builder.tensor(request.bias)
