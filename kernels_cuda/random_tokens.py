"""Plans the ops on rows of logits: drawing tokens, Gumbel's softmax, and penalties."""

from collections.abc import Sequence

from baracuda_protocol import ApplyTokenPenalty, GumbelSoftmax, SampleTokens, Softmax, dtypes
from baracuda_protocol.layout import Layout, Shape
from kernels_cuda.calls import Pointer, Word
from kernels_cuda.geometry import as_rows, ceil_div, is_packable
from kernels_cuda.kernel import template
from kernels_cuda.map import map_into, reshaped
from kernels_cuda.norm import normalize
from kernels_cuda.plan import Buffer, Builder, Constant, planner
from kernels_cuda.random import HEADER, stream_of
from kernels_cuda.sort.ordering import sort_rows
from kernels_cuda.sort.rows import Sorted, Unsorted
from kernels_cuda.source import Input, Position, Rounded, Source, input_of

PART = 4096
"""The tokens that one block takes in the first round of a long row."""
MAX_FOR_WARP = 1024
MAX_UNSPLIT = 8192
_HEADERS = ["random_tokens.cuh"]


@planner.register
def _sample_tokens(request: SampleTokens, builder: Builder) -> None:
    logits, names = builder.tensor(request.logits), None
    rows, wide = logits.layout.shape[:-1], dtypes.widened(logits.dtype)
    if request.kept() < logits.layout.shape[-1]:
        shape, every = (*rows, request.kept()), Unsorted(logits, descending=True)
        logits, names = builder.scratch(shape, logits.dtype), builder.scratch(shape, "int64")
        sort_rows(builder, every, Sorted(logits, names))
    own = [input_of(request, builder, name, wide) for name in ("temperature", "top_p")]
    settings = [*stream_of(request, builder), *(_by_row(builder, one, rows) for one in own)]
    _draw_tokens(builder, builder.results[0], logits, settings, builder.status(), names)


def _by_row(builder: Builder, value: Rounded | Constant, rows: Shape) -> Input:
    if isinstance(value, Constant):
        return value
    spread = value.buffer.view(value.buffer.layout.broadcast_to(rows))
    return value._replace(buffer=reshaped(builder, spread, (spread.layout.size,)))


def _draw_tokens(
    builder: Builder,
    out: Buffer,
    logits: Buffer,
    settings: Sequence[Input],
    status: Pointer,
    names: Buffer | None = None,
) -> None:
    rows, length = out.layout.size, logits.layout.shape[-1]
    logits = reshaped(builder, logits, (rows, length))
    is_packed = length % 4 == 0 and is_packable(logits.layout, 4)
    reader, operands = Source.of("ReadSampling", settings, (rows,), _HEADERS[0]).spelled(1)
    reading = template("TokenRows", logits.dtype, is_packed, reader)
    parts = ceil_div(length, PART) if length > MAX_UNSPLIT else 0
    winners = builder.scratch((rows, parts, 3), dtypes.widened(logits.dtype))
    words: list[Word] = [rows, length, logits.pointer, *logits.layout.strides]
    words += [parts, winners.pointer if parts else 0, *operands]
    first_round = template("FirstRound", reading, PART)
    builder.launch(_HEADERS, first_round, words, blocks=rows * parts, threads=256)

    lanes = 1024 if parts else 256 if length > MAX_FOR_WARP else 32
    threads = max(lanes, 128)
    builder.launch(
        _HEADERS,
        template("DrawTokens", reading, lanes),
        [*words, names.pointer if names else 0, out.pointer, status],
        blocks=ceil_div(rows, threads // lanes),
        threads=threads,
    )


class _Perturbed(Source):
    """Logits with noise. Where packs run along the rows, their elements share blocks of words."""

    def spelled(self, width: int) -> tuple[str, list[Word]]:
        reader, words = super().spelled(width)
        pairs = zip(self.inputs, self.layouts, strict=True)
        *outer, step = next(layout.strides for one, layout in pairs if isinstance(one, Position))
        is_whole = step == 1 and not any(n % 4 for n in (width, *outer))
        return reader.replace("FromPosition", "FromWholeBlocks") if is_whole else reader, words


def _places_in_stream(shape: Shape, axis: int) -> Position:
    """Rows lie along `axis`, and each starts a block."""
    if not shape:
        return Position(())
    padded = (*shape[:axis], *shape[axis + 1 :], 4 * ceil_div(shape[axis], 4))
    *outer, _ = Layout.dense(padded, dtypes.named("int64")).strides
    return Position((*outer[:axis], 1, *outer[axis:]))


@planner.register
def _gumbel_softmax(request: GumbelSoftmax, builder: Builder) -> None:
    if request.hard:
        _one_hot_draw(request, builder)
        return
    logits, shape = builder.tensor(request.logits), request.logits.shape
    wide = dtypes.widened(logits.dtype)
    inputs: list[Input] = [Rounded(logits, wide), input_of(request, builder, "tau", wide)]
    inputs += [_places_in_stream(shape, request.axis()), *stream_of(request, builder)]
    source = _Perturbed.of("Perturbed", inputs, shape, HEADER)
    normalize(Softmax(request.logits, request.dim), builder, source)


def _one_hot_draw(request: GumbelSoftmax, builder: Builder) -> None:
    both = builder.tensor(request.logits), builder.results[0]
    logits, out = (x.view(as_rows(x.layout, request.axis())) for x in both)
    rows, one = out.layout.shape[:-1], Constant.of(1.0, dtypes.widened(out.dtype))
    chosen, ignored = builder.scratch((*rows, 1), "int64"), builder.scratch((), "int64")
    _draw_tokens(builder, chosen, logits, [*stream_of(request, builder), one, one], ignored.pointer)
    map_into(builder, out, "IsChosen", [Position((0,) * len(rows) + (1,)), chosen], header=HEADER)


@planner.register
def _apply_token_penalty(request: ApplyTokenPenalty, builder: Builder) -> None:
    wide = dtypes.widened(request.logits.dtype)
    inputs: list[Input] = [input_of(request, builder, name, wide) for name in ("logits", "counts")]
    for name in ("repetition", "frequency", "presence"):
        if isinstance(value := input_of(request, builder, name, wide), Rounded):
            layout = value.buffer.layout
            value = value._replace(buffer=value.buffer.view(layout.insert(layout.ndim)))
        inputs.append(value)
    map_into(builder, builder.results[0], "TokenPenalty", inputs, header=HEADER)
