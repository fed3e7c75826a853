"""Plans the CTC loss and its backward."""

from collections.abc import Sequence

from baracuda_protocol import CtcLoss, Operand, dtypes
from baracuda_protocol.loss_ctc import CtcLossBackward
from kernels_cuda.calls import Word
from kernels_cuda.folding import fold_last
from kernels_cuda.geometry import ceil_div
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, reshaped
from kernels_cuda.plan import Buffer, Builder, planner
from kernels_cuda.shape_joins import stored_words
from kernels_cuda.source import Source

HEADERS = ("loss_ctc.cuh",)
THREADS = 256
RESIDENT = 2
"""It leaves a sweep of float64 the registers not to spill."""
FLOPS_A_STEP = 3_000_000
"""As many as the whole device does while a sweep, which cannot use it all, takes one step."""


@planner.register
def _ctc_loss(request: CtcLoss, builder: Builder) -> None:
    (out,) = builder.results
    losses = _sweep(request, builder, _measured(request, builder))
    if request.reduction == "none":
        copy_into(builder, out, reshaped(builder, losses, out.layout.shape))
    else:
        fold_last(builder, out, "Sum", Source.plain(losses, losses.dtype), losses.dtype)


@planner.register
def _ctc_loss_backward(request: CtcLossBackward, builder: Builder) -> None:
    (steps, samples, _), (out,) = request.sizes(), builder.results
    problem, labels = _measured(request, builder), request.targets.layout.size
    states = (steps, 2 * labels + samples)
    arrivals = [builder.scratch(states, dtypes.widened(out.dtype)).pointer for _ in range(2)]
    losses = _sweep(request, builder, problem, arrivals)
    links = builder.scratch((labels, 2), "int32").pointer
    builder.launch(HEADERS, "ctc::Chain", [*problem, links], blocks=samples, threads=THREADS)
    grad = builder.tensor(request.grad)
    words = [*problem, losses.pointer, *arrivals, links]
    words += [grad.pointer, *grad.layout.broadcast_to((samples,)).strides, out.pointer]
    struct, blocks = template("ctc::Collect", out.dtype), ceil_div(steps * samples, THREADS // 32)
    builder.launch(HEADERS, struct, words, blocks=blocks, threads=THREADS)


def _integers(builder: Builder, given: Operand | Sequence[int]) -> list[Word]:
    if not isinstance(given, Operand):
        return [stored_words(builder, given), 1, 8]
    vector = reshaped(builder, builder.tensor(given), (given.layout.size,))
    return [*vector.strided(), vector.dtype.itemsize]


def _measured(request: CtcLoss, builder: Builder) -> list[Word]:
    """Fills the table of samples, and gives the words of a `Problem`."""
    log_probs, sizes = builder.tensor(request.log_probs), request.sizes()
    layout = log_probs.layout if log_probs.layout.ndim == 3 else log_probs.layout.insert(1)
    problem: list[Word] = [*sizes, request.blank, log_probs.pointer, *layout.strides]
    problem += _integers(builder, request.targets)
    problem += [builder.scratch((sizes[1], 3), "int64").pointer, builder.status()]
    problem += [request.reduction == "mean", request.zero_infinity]
    lengths = _integers(builder, request.input_lengths) + _integers(builder, request.target_lengths)
    words = [*problem, *lengths, request.targets.shape[-1], request.is_padded()]
    builder.launch(HEADERS, "ctc::Measure", words, blocks=1, threads=THREADS)
    return problem


def _sweep(
    request: CtcLoss, builder: Builder, problem: Sequence[Word], arrivals: Sequence[Word] = ()
) -> Buffer:
    """Gives each sample's term of the result or, if it stores `arrivals`, its plain loss."""
    (steps, samples, _), dtype = request.sizes(), request.log_probs.dtype
    blocks = 2 * samples if arrivals else samples
    losses = builder.scratch((samples,), dtypes.widened(dtype))
    edges = builder.scratch((blocks, steps + 1), losses.dtype)
    words = [*problem, losses.pointer, edges.pointer, *(arrivals or (0, 0))]
    struct = template("ctc::Sweep", dtype)
    builder.launch(HEADERS, struct, words, blocks=blocks, threads=THREADS, resident=RESIDENT)
    builder.flops = FLOPS_A_STEP * steps
    return losses
