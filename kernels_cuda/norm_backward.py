"""Plans the backwards of softmax and the norms."""

from collections.abc import Mapping

from baracuda_protocol import dtypes
from baracuda_protocol.layout import ALIGNMENT
from baracuda_protocol.norm_backward import AffineBackward, RowBackward
from kernels_cuda.calls import Word
from kernels_cuda.folding import Fold, fold_into
from kernels_cuda.geometry import MULTIPROCESSORS, ceil_div, is_packable, power_of_two_above
from kernels_cuda.kernel import template
from kernels_cuda.map import dense, dense_copy, fill, reshaped
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.source import Source

THREADS = 512
PACKS = 2
SINGLES_BYTES = 32
"""A thread holds so many packs of a row, or as many elements as fill this once they are widened."""
TURNS = 4
"""Those of a block that has no sums to leave. With few, quicker multiprocessors take more."""


@planner.register
def _exponential(request: RowBackward, builder: Builder) -> None:
    _launch(request, builder, {"input": builder.results[0]})


@planner.register
def _affine(request: AffineBackward, builder: Builder) -> None:
    results = dict(zip(request.wrt, builder.results, strict=True))
    if not request.input.layout.size:
        for result in results.values():
            fill(builder, result, 0)
        return
    weight = None if request.weight is None else dense(builder, builder.tensor(request.weight))
    for name, parts in _launch(request, builder, results, weight, request.eps).items():
        source = Source.plain(parts, parts.dtype)
        fold_into(builder, results[name], Fold("Sum", parts.dtype), source, (0,))


def _as_rows(builder: Builder, tensor: Buffer) -> Buffer:
    """A matrix whose rows run along memory."""
    size = tensor.layout.shape[-1]
    if size > 1 and tensor.layout.strides[-1] != 1:
        tensor = dense_copy(builder, tensor)
    return reshaped(builder, tensor, (tensor.layout.size // size, size))


def _launch(
    request: RowBackward,
    builder: Builder,
    results: Mapping[str, Buffer],
    weight: Buffer | None = None,
    eps: float = 0,
) -> dict[str, Buffer]:
    """Writes the input's gradient. For each parameter it gives rows, whose sum is its gradient."""
    x, grad = (_as_rows(builder, builder.tensor(one)) for one in (request.input, request.grad))
    (rows, size), wide, width = (
        x.layout.shape,
        dtypes.widened(x.dtype),
        ALIGNMENT // x.dtype.itemsize,
    )
    if size % width or not (is_packable(x.layout, width) and is_packable(grad.layout, width)):
        width = 1
    held = PACKS * width if width > 1 else SINGLES_BYTES // wide.itemsize
    streams, lanes = size > THREADS * held, min(power_of_two_above(ceil_div(size, held)), THREADS)
    holds_sums = isinstance(request, AffineBackward) and not streams
    resident = 1 if holds_sums else 2
    turns = ceil_div(rows * lanes, THREADS)
    blocks = min(turns, MULTIPROCESSORS * resident)
    if not isinstance(request, AffineBackward):
        blocks = max(blocks, turns // TURNS)
    count = blocks * THREADS // lanes
    parts = {name: builder.scratch((count, size), wide) for name in results if name != "input"}

    words: list[Word] = [rows, size, count, float(eps), 1 / size]
    words += [word for one in (x, grad) for word in (one.pointer, one.layout.strides[0])]
    optional = weight, results.get("input"), parts.get("weight"), parts.get("bias")
    function = template(type(request).__name__, wide)
    builder.launch(
        ["norm_backward.cuh"],
        template("RowBackward", function, x.dtype, (weight or x).dtype, width, lanes, streams),
        [*words, *(0 if one is None else one.pointer for one in optional)],
        blocks=blocks,
        threads=THREADS,
        resident=resident,
        persistent=holds_sums,
    )
    return parts
