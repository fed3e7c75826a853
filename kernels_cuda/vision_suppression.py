"""Plans non-maximum suppression."""

from baracuda_protocol import Nms
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div
from kernels_cuda.kernel import template
from kernels_cuda.map import fill
from kernels_cuda.plan import Builder, planner
from kernels_cuda.sort.ordering import sort_rows
from kernels_cuda.sort.rows import Sorted, Unsorted

HEADERS = ("vision_suppression.cuh",)
THREADS = 256
STRIP = 1024
STRIP_WORDS = STRIP // 32
FLOPS_A_PAIR = 20


@planner.register
def _nms(request: Nms, builder: Builder) -> None:
    (kept, total), boxes = builder.results, builder.tensor(request.boxes)
    if not (count := kept.layout.size):
        fill(builder, total, 0)
        return
    line = _line(request, builder, count)

    def launch(name: str, words: list[Word], taken: int, turns: int) -> None:
        """Each of the boxes that are `taken` gets a thread for each turn."""
        struct = template(f"suppression::{name}", request.boxes.dtype)
        blocks = ceil_div(max(taken, 0), THREADS) * turns
        builder.launch(HEADERS, struct, [*line, *words], blocks=blocks, threads=THREADS)

    launch("LineUp", boxes.strided(), count, 1)
    launch("FindRivals", [], count, STRIP_WORDS)
    for first in range(0, count, STRIP):
        words = [*line, first, kept.pointer, total.pointer]
        builder.launch(HEADERS, "suppression::Decide", words, blocks=1, threads=STRIP)
        launch("Suppress", [first], count - first - STRIP, STRIP_WORDS)
    builder.flops = FLOPS_A_PAIR * count * count // 2


def _line(request: Nms, builder: Builder, count: int) -> list[Word]:
    """Sorts the scores, and gives the words of a `Line`."""
    order = builder.scratch((count,), "int64")
    sort_rows(builder, Unsorted(builder.tensor(request.scores), True), Sorted(None, order))
    boxes = builder.scratch((count, 4), request.boxes.dtype)
    rivals = builder.scratch((STRIP_WORDS, count), "uint32")
    dropped, winners = builder.scratch((count,), "bool"), builder.scratch((STRIP_WORDS,), "uint32")
    pointers = (one.pointer for one in (order, boxes, rivals, dropped, winners))
    return [count, *pointers, float(request.iou_threshold)]
