"""Plans a linear layer of halves so small that cuBLASLt's kernels would be all latency."""

from collections.abc import Sequence
from math import prod

from baracuda_protocol import Linear, dtypes
from baracuda_protocol.blas import function_of
from baracuda_protocol.fused import SiblingLinears
from baracuda_protocol.layout import Layout
from kernels_cuda.calls import Word
from kernels_cuda.geometry import WARP, ceil_div, is_packable
from kernels_cuda.kernel import template
from kernels_cuda.plan import Builder, planner

MAX_BLOCKS, MAX_DEPTH, MAX_WORK = 1024, 4096, 2**19
"""The work is blocks times depth. Blocks share nothing, so past it they read too much again."""
SHALLOW = 512
"""The depth that four warps have in flight at once."""

_ROWS, _OUTPUTS, _PACK = 16, 8, 8


def suits(layer: Linear) -> bool:
    """A lone row is left to `matvec`."""
    weight, bias = layer.weight.layout, layer.bias
    if dtypes.name_of(weight.dtype) not in dtypes.HALVES or weight.ndim != 2:
        return False
    outputs, depth = weight.shape
    if depth not in range(_PACK, MAX_DEPTH + 1, _PACK) or (rows := _rows_of(layer)) is None:
        return False
    is_row = bias is None or (bias.shape == (outputs,) and bias.layout.is_contiguous)
    is_small = rows.shape[0] > 1 and 0 < _blocks_of(layer) <= min(MAX_BLOCKS, MAX_WORK // depth)
    return is_row and is_small and is_packable(rows, _PACK) and is_packable(weight, _PACK)


def _rows_of(layer: Linear) -> Layout | None:
    *outer, depth = layer.input.shape
    return layer.input.layout.reshape((prod(outer), depth))


def _blocks_of(layer: Linear) -> int:
    return ceil_div(prod(layer.input.shape[:-1]), _ROWS) * ceil_div(layer.weight.shape[0], _OUTPUTS)


def launch(builder: Builder, layers: Sequence[Linear]) -> None:
    """They suit the kernel, and share their input and their activation."""
    first, rows, blocks = layers[0], _rows_of(layers[0]), 0
    assert rows is not None
    size = rows.dtype.itemsize
    words: list[Word] = [builder.tensor(first.input).pointer, rows.strides[0] * size, *rows.shape]
    for layer, out in zip(layers, builder.results, strict=True):
        bias = 0 if layer.bias is None else builder.tensor(layer.bias).pointer
        words += [blocks, builder.tensor(layer.weight).pointer, layer.weight.strides[0] * size]
        words += [bias, out.pointer, layer.weight.shape[0]]
        blocks += _blocks_of(layer)
    warps = 4 if rows.shape[1] <= SHALLOW else 16
    builder.launch(
        ["small_product.cuh"],
        template("SmallProduct", rows.dtype, function_of(first.activation), warps, len(layers)),
        words,
        blocks=blocks,
        threads=WARP * warps,
        resident=1,
    )


@planner.register
def _siblings(request: SiblingLinears, builder: Builder) -> None:
    launch(builder, request.layers())
