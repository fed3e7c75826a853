"""Plans the assembling skeleton, which fills a new tensor with stretches of others."""

from collections.abc import Sequence

from baracuda_protocol import dtypes
from baracuda_protocol.layout import ALIGNMENT, MAX_RANK, Layout
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, index_type, is_packable
from kernels_cuda.kernel import template
from kernels_cuda.map import as_bits
from kernels_cuda.plan import Buffer, Builder, Constant

HEADERS = ("assemble_rules.cuh",)
THREADS = 256
PACKS = 2
"""For each thread."""
MIN_ACROSS = 2**16
"""A smaller tensor is served by the cache, whichever way it is read."""
_PACK = dtypes.named("complex128")


def rank_for(ndim: int) -> int:
    """Kernels come in a few ranks, and a shape gains leading ones to fit."""
    return max(ndim, 2) if ndim <= 4 else MAX_RANK


def lengthened(values: Sequence[int], filler: int) -> list[int]:
    return [filler] * (rank_for(len(values)) - len(values)) + [*values]


def lies_across(layout: Layout) -> bool:
    """Whether it is large, and reading along its rows would waste most of each load."""
    steps = [abs(step) for size, step in zip(layout.shape, layout.strides, strict=True) if size > 1]
    return layout.size >= MIN_ACROSS and steps[-1] > 1 and 1 in steps


def in_packs(buffers: Sequence[Buffer]) -> Sequence[Buffer]:
    """With 16 bytes as one element, which takes far fewer instructions, if all of them allow it."""
    width = ALIGNMENT // buffers[0].dtype.itemsize
    if not all(is_packable(x.layout, width) and not x.layout.shape[-1] % width for x in buffers):
        return buffers
    return [_packed(one, width) for one in buffers]


def _packed(buffer: Buffer, width: int) -> Buffer:
    *outer, columns = buffer.layout.shape
    strides = (*(step // width for step in buffer.layout.strides[:-1]), 1)
    layout = Layout.dense((*outer, columns // width), _PACK)
    return buffer.view(layout._replace(strides=strides, offset=buffer.layout.offset // width))


def view_words(source: Buffer, strides: Sequence[int]) -> list[Word]:
    """A `ViewRule` that starts at the first element of `source`, and stays within it."""
    limit = source.start.moved(source.layout.reach()[1] * source.dtype.itemsize)
    return [source.pointer, limit, *lengthened(strides, 0)]


def assemble(
    builder: Builder,
    shape: Sequence[int],
    rule: str,
    words: Sequence[Word],
    reached: Sequence[Layout],
    blank: Constant | None = None,
) -> None:
    """Fills the result, seen as `shape` in the dtype of `reached`, which bound all indices."""
    out = builder.results[0].view(Layout.dense(shape, reached[0].dtype))
    out = as_bits(out) if blank is None else out
    given, value = (out.dtype, (0, 0)) if blank is None else (blank.stored, blank.words)
    mapping = (rank_for(len(shape)), PACKS, index_type(out.layout, *reached))
    builder.launch(
        HEADERS,
        template("Assemble", rule, out.dtype, given, *mapping),
        [out.layout.size, out.pointer, *lengthened(shape, 1), *value, *words],
        blocks=ceil_div(out.layout.nbytes, ALIGNMENT * THREADS * PACKS),
        threads=THREADS,
    )
