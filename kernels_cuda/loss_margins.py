"""Plans the step that the margin losses of classes share."""

from collections.abc import Sequence

from baracuda_protocol.loss_margins import MarginTerms, MarginTermsBackward, Rivalry
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div
from kernels_cuda.kernel import template
from kernels_cuda.plan import Builder, planner

THREADS = 256


@planner.register
def _margin_terms(request: MarginTerms, builder: Builder) -> None:
    _launch(request, builder, "margins::Terms", [])


@planner.register
def _margin_terms_backward(request: MarginTermsBackward, builder: Builder) -> None:
    grad = builder.tensor(request.grad)
    sums = builder.scratch(request.target.shape, grad.dtype)
    _launch(request, builder, "margins::Slopes", [*grad.strided(), sums.pointer])


def _launch(request: Rivalry, builder: Builder, name: str, more: Sequence[Word]) -> None:
    scores, target = builder.tensor(request.input), builder.tensor(request.target)
    lists = target if request.is_listed() else target.view(target.layout.insert(1))
    (rows, classes), room = scores.layout.shape, lists.layout.shape[1]
    words = [rows, classes, room, request.is_listed(), *scores.strided(), *lists.strided()]
    words += [float(request.margin), request.squared, builder.status()]
    builder.launch(
        ["loss_margins.cuh"],
        template(name, scores.dtype, target.dtype),
        [*words, *more, builder.results[0].pointer],
        blocks=ceil_div(rows, THREADS // 32),
        threads=THREADS,
    )
    builder.flops = rows * classes * room
