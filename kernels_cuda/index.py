"""Plans gathers, subscripts that hold tensors, and writes at a start that lies on the device."""

from math import gcd

from baracuda_protocol import Embedding, Gather, IndexSelect, WriteSlice, dtypes
from baracuda_protocol.index import AssignAt, Select
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from kernels_cuda.geometry import coalesced
from kernels_cuda.gguf import dequantize
from kernels_cuda.index_keyed import Keys, put_in_order, take, with_dims
from kernels_cuda.kernel import template
from kernels_cuda.map import THREADS, copy_into, for_copying, map_into, mapping_of
from kernels_cuda.plan import Buffer, Builder, Constant, planner
from kernels_cuda.source import Input, Rounded, Source


@planner.register
def _embedding(request: Embedding, builder: Builder) -> None:
    if dtypes.packing_of(request.weight.dtype):
        dequantize(builder, request.weight, request.input)
        return
    table, index = builder.tensor(request.weight), builder.tensor(request.input)
    take(builder, builder.results[0], table, Keys.of_slices(builder, index, table, 0))


@planner.register(IndexSelect)
@planner.register(Gather)
def _along_dim(request: IndexSelect | Gather, builder: Builder) -> None:
    table, index = with_dims(builder.tensor(request.input)), builder.tensor(request.index)
    spread = Keys.of_elements if isinstance(request, Gather) else Keys.of_slices
    take(builder, builder.results[0], table, spread(builder, index, table, request.axis()))


@planner.register
def _select(request: Select, builder: Builder) -> None:
    take(builder, builder.results[0], *_subscript(request, builder, builder.tensor(request.input)))


def _subscript(request: Select | AssignAt, builder: Builder, table: Buffer) -> tuple[Buffer, Keys]:
    """The table with one indexed dimension, and the keys for that."""
    index, axes = builder.tensor(request.index), request.axes()
    if not request.stacked:
        return table, Keys.of_slices(builder, index, table, axes.start)._replace(wraps=True)
    # Several dimensions act as one, which has a slice at each offset that they might reach.
    indexed = table.layout.take(axes)
    (lowest, end), step = indexed.reach(), gcd(*indexed.strides) or 1
    rest = table.layout.take([d for d in range(table.layout.ndim) if d not in axes])
    merged = rest._replace(offset=lowest).insert(axes.start, (end - 1 - lowest) // step + 1, step)
    folded = _folded(builder, index, indexed, (indexed.offset - lowest) // step, step)
    keys = Keys.of_slices(builder, folded, table.view(merged), axes.start)
    # Folding has reported any bad index, as it was given.
    return table.view(merged), keys._replace(status=builder.scratch((), "int64").pointer)


def _folded(builder: Builder, stack: Buffer, indexed: Layout, origin: int, step: int) -> Buffer:
    wide = dtypes.named("int64")
    inputs: list[Input] = [Constant((builder.status(), 0), wide, wide), Constant.of(origin, wide)]
    for k, (size, stride) in enumerate(zip(indexed.shape, indexed.strides, strict=True)):
        own = stack.view(stack.layout.narrow(0, k, 1).take(range(1, stack.layout.ndim)))
        inputs += [Rounded(own, wide), Constant.of(size, wide), Constant.of(stride // step, wide)]
    folded = builder.scratch(stack.layout.shape[1:], wide)
    map_into(builder, folded, "FoldIndices", inputs, header="index.cuh")
    return folded


@planner.register
def _write_slice(request: WriteSlice, builder: Builder) -> None:
    dest, src = for_copying(builder.results[0], builder.tensor(request.src))
    if isinstance(request.start, tuple):
        copy_into(builder, dest.view(request.window(request.start)._replace(dtype=dest.dtype)), src)
    elif src.layout.size:
        moves = dest.layout._replace(shape=request.choices()).take(request.dims())
        window = dest.view(dest.layout._replace(shape=src.layout.shape))
        _write_shifted(builder, window, src, moves, _starts(builder, request.start))


@planner.register
def _assign_at(request: AssignAt, builder: Builder) -> None:
    (dest,) = builder.results
    value: Input
    if isinstance(request.value, Operand):
        dest, value = for_copying(dest, builder.tensor(request.value))
    else:
        value = builder.scalar("value", dest.dtype)
    if request.index.ndim:
        dest, keys = _subscript(request, builder, dest)
        put_in_order(builder, dest, keys, Source.of("Identity", [value], keys.shape, "index.cuh"))
        return
    # One index cannot repeat, and every thread can check it, so one launch does.
    (axis,), layout = request.axes(), dest.layout
    window = dest.view(layout.take([d for d in range(layout.ndim) if d != axis]))
    starts = _starts(builder, request.index)
    _write_shifted(builder, window, value, layout.take([axis]), starts, wraps=True)


def _starts(builder: Builder, start: Operand | int) -> Input:
    wide = dtypes.named("int64")
    if not isinstance(start, Operand):
        return builder.scalar("start", wide)
    (row,) = coalesced(start.layout)
    return Rounded(builder.tensor(start).view(row), wide)


def _write_shifted(
    builder: Builder,
    window: Buffer,
    value: Input,
    moves: Layout,
    starts: Input,
    wraps: bool = False,
) -> None:
    """Stores `value` in `window`, moved by the element of `moves` whose indices are `starts`."""
    source = Source.of("Identity", [value], window.layout.shape, "index.cuh")
    mapping = mapping_of(window, source, moves=moves)
    reader, operands = Source.of("Identity", [starts], (moves.ndim,), "index.cuh").spelled(1)
    # A start that is a number was checked when it was submitted.
    status = builder.status() if isinstance(starts, Rounded) else 0
    builder.launch(
        source.headers,
        template("Shifted", mapping.struct, reader, wraps, moves.ndim),
        [*mapping.words, *operands, *moves.shape, *moves.strides, status],
        blocks=mapping.blocks,
        threads=THREADS,
    )
