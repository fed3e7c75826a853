"""Plans the norm family: each op is its functor in the row skeleton."""

from collections.abc import Sequence
from functools import singledispatch
from math import prod

from baracuda_protocol import DynamicQuantize, GroupNorm, LayerNorm, LogSoftmax, RmsNorm, dtypes
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.norm import Exponential, RowNorm, TrailingNorm
from baracuda_protocol.operand import Operand
from kernels_cuda.calls import Word
from kernels_cuda.folding import Fold, fold_into
from kernels_cuda.geometry import as_rows
from kernels_cuda.kernel import template
from kernels_cuda.map import dense, map_into, map_source
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.rows import rewrite_rows
from kernels_cuda.source import Rounded, Source

MAX_OWN_COLUMN = 16
"""Along an outer dimension, a thread holds this many values by itself."""
MIN_COLUMNS = 8


@planner.register
def _row_norm(request: RowNorm, builder: Builder) -> None:
    source = Source.plain(builder.tensor(request.input), request.read_dtype())
    normalize(request, builder, source)


@singledispatch
def normalize(request: RowNorm, builder: Builder, source: Source) -> None:
    """`source` stands for the request's input, converted to its `read_dtype`."""
    raise NotImplementedError


@normalize.register
def _softmax(request: Exponential, builder: Builder, source: Source) -> None:
    (out,), axis, is_log = builder.results, request.axis(), isinstance(request, LogSoftmax)
    shape = out.layout.shape
    if prod(shape[axis + 1 :]) >= MIN_COLUMNS and shape[axis] > MAX_OWN_COLUMN:
        _softmax_of_columns(builder, source, axis, is_log)
        return
    target, rows = out.view(as_rows(out.layout, axis)), source.viewed(lambda x: as_rows(x, axis))
    rewrite_rows(builder, target, rows, template("Softmax", is_log), [0], may_peel=True)


def _softmax_of_columns(builder: Builder, source: Source, axis: int, is_log: bool) -> None:
    """Two passes that run along memory are quicker than one across it."""
    (out,), (first, *_) = builder.results, source.inputs
    shape, wide = out.layout.shape, dtypes.widened(out.dtype)
    if source.function != "Identity" or not isinstance(first, Rounded):
        map_source(builder, computed := builder.scratch(shape, wide), source)
        first = Rounded(computed, wide)
    portions = builder.scratch((*shape[:axis], 1, *shape[axis + 1 :]), dtypes.complex_of(wide))
    values, fold = Source.of("Identity", [first], shape, "norm.cuh"), template("Portions", is_log)
    fold_into(builder, portions, Fold(fold, wide), values, (axis,))
    map_into(builder, out, template("Portion", is_log), [first, portions], header="norm.cuh")


@normalize.register
def _layer_norm(request: LayerNorm, builder: Builder, source: Source) -> None:
    affine = [request.weight, request.bias]
    _affine(request, builder, source, _rows_of(request), affine, [float(request.eps)])


@normalize.register
def _rms_norm(request: RmsNorm, builder: Builder, source: Source) -> None:
    _affine(request, builder, source, _rows_of(request), [request.weight], [request.epsilon()])


@normalize.register
def _group_norm(request: GroupNorm, builder: Builder, source: Source) -> None:
    (batch, channels, *rest), groups = request.input.shape, request.num_groups
    sizes = [groups, channels // groups, plane := prod(rest)]
    rows, affine = (batch, groups, prod(sizes[1:])), [request.weight, request.bias]
    _affine(request, builder, source, rows, affine, [float(request.eps), *sizes], plane)


@normalize.register
def _dynamic_quantize(request: DynamicQuantize, builder: Builder, source: Source) -> None:
    (codes, scales), dtype = builder.results, request.input.dtype
    rewrite_rows(builder, codes, source, "DynamicQuantize", [scales.pointer], dtype=dtype)


def _rows_of(request: TrailingNorm) -> Shape:
    row = request.normalized_shape
    return (*request.input.shape[: -len(row)], prod(row))


def _affine(
    request: RowNorm,
    builder: Builder,
    source: Source,
    shape: Shape,
    affine: Sequence[Operand | None],
    numbers: Sequence[Word],
    run: int = 0,
) -> None:
    """Plans a functor whose members are the addresses of these tensors, and then the numbers."""
    (out,) = builder.results
    target = out.view(Layout.dense(shape, out.dtype))
    rows = [None if x is None else dense(builder, builder.tensor(x)) for x in affine]
    function = template(type(request).__name__, *((row or out).dtype for row in rows))
    members: list[Word] = [0 if row is None else row.pointer for row in rows]
    source = _reshaped(builder, source, target)
    rewrite_rows(builder, target, source, function, [*members, *numbers], run=run)


def _reshaped(builder: Builder, source: Source, target: Buffer) -> Source:
    """The source under another shape, by way of scratch space if its strides do not allow that."""
    layouts = [layout.reshape(target.layout.shape) for layout in source.layouts]
    if all(layouts):
        return source.over([*filter(None, layouts)])
    copy = builder.scratch(source.layouts[0].shape, target.dtype)
    map_source(builder, copy, source)
    return Source.plain(copy.view(target.layout), target.dtype)
