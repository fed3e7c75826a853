"""Plans cross-entropy, of logits that are given and of those that are made a chunk at a time."""

from baracuda_protocol import dtypes
from baracuda_protocol.layout import ALIGNMENT, Layout
from baracuda_protocol.loss_entropy import (
    IndexCrossEntropyBackward,
    IndexNllLoss,
    LinearCrossEntropy,
    LinearCrossEntropyBackward,
    OverLogits,
    OverProduct,
)
from baracuda_protocol.operand import Operand
from kernels_cuda.blas import multiply_matrices, readable
from kernels_cuda.calls import Word
from kernels_cuda.folding import fold_last
from kernels_cuda.geometry import (
    THREADS_TO_FILL_DEVICE,
    WARP,
    ceil_div,
    coalesced,
    index_type,
    joined,
    power_of_two_above,
)
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, dense, dense_copy, fill, reshaped
from kernels_cuda.plan import Buffer, Builder, Constant, planner
from kernels_cuda.rows import lie_alike
from kernels_cuda.source import Input, Source

HEADER = "cross_entropy.cuh"
THREADS = 512
FEW_STEPS, MANY_STEPS = 4, 32
"""The packs of a sample that a thread takes, if the device needs more threads and if not."""
ROW_ALIGNMENT = 128
"""A chunk's rows start at multiples of this, so any number of classes suits the tensor cores."""


class Entropy:
    """The launches of one loss, whose samples may come in several parts."""

    def __init__(
        self,
        builder: Builder,
        request: OverLogits | OverProduct,
        targets: Buffer,
        classes: int,
        weights: Buffer | None = None,
        smoothing: float = 0,
    ) -> None:
        self._builder, self._request, self._classes = builder, request, classes
        self._targets, self._smoothing = targets, float(smoothing)
        self._weights: Word = 0 if weights is None else weights.pointer
        self._loss, count = builder.results[0], targets.layout.size
        self._wide = dtypes.widened(self._loss.dtype)
        self._terms = self._loss.view(Layout.dense((count,), self._loss.dtype))
        if request.reduction != "none":
            self._terms = builder.scratch((count,), dtypes.complex_of(self._wide))
        self._grads: Buffer | None = None
        self._divisor: Word = 0

    def differentiate(self, grad: Operand) -> None:
        """Makes `take` write gradients too, from this one of the loss."""
        builder, given, shape = (
            self._builder,
            self._builder.tensor(grad),
            self._targets.layout.shape,
        )
        if self._request.reduction == "none":
            self._grads = reshaped(builder, given, shape)
        else:
            self._grads = given.view(given.layout.broadcast_to(shape))
        if self._request.reduction == "mean":
            self._divisor = self._total_weight().pointer

    def _total_weight(self) -> Buffer:
        builder, whole, count = self._builder, dtypes.named("int64"), self._targets.layout.size
        words = self._weights, self._classes, self._request.ignore_index
        inputs: list[Input] = [reshaped(builder, self._targets, (count,))]
        inputs += [Constant((word, 0), whole, whole) for word in words]
        weights = Source.of(template("ClassWeight", self._wide), inputs, (count,), HEADER)
        fold_last(builder, total := builder.scratch((), self._wide), "Sum", weights, self._wide)
        return total

    def take(self, logits: Buffer, out: Buffer, first: int = 0) -> None:
        """The classes lie along the last dimension. `out` gets any gradients, and may be `logits`.

        Along the first dimension, these samples start at `first`.
        """
        part = slice(first, first + logits.layout.shape[0])
        targets, grads = _rows(self._targets, part), _rows(self._grads or self._targets, part)
        buffers, rank = (targets, grads, logits, out), targets.layout.ndim
        layouts = coalesced(*(one.layout.take(range(rank)) for one in buffers))
        layouts[2:] = map(joined, layouts[2:], (one.layout.take([-1]) for one in buffers[2:]))
        normalises = not isinstance(self._request, IndexNllLoss)
        width = _width(*layouts[2:]) if normalises else 1
        samples, lanes = layouts[0].size, _lanes(layouts[2], width) if normalises else 1

        terms = self._terms.pointer.moved(first * self._terms.dtype.itemsize)
        words: list[Word] = [samples, self._classes, lanes.bit_length() - 1]
        words += [
            self._request.ignore_index,
            self._weights,
            self._builder.status(),
            self._smoothing,
        ]
        words += [terms, 0] if self._request.reduction == "none" else [0, terms]
        words += [self._divisor, *layouts[0].shape]
        for buffer, layout in zip(buffers, layouts, strict=True):
            words += [buffer.pointer, *layout.strides]
        modes = normalises, self._smoothing > 0, self._grads is not None, index_type(*layouts)
        struct = template(
            "CrossEntropy", logits.dtype, targets.dtype, layouts[0].ndim, width, *modes
        )
        blocks = ceil_div(samples * lanes, THREADS)
        self._builder.launch([HEADER], struct, words, blocks=blocks, threads=THREADS, resident=2)

    def finish(self) -> None:
        if self._request.reduction != "none":
            function = "WeightedMean" if self._request.reduction == "mean" else "Sum"
            terms = Source.of("Identity", [self._terms], self._terms.layout.shape, HEADER)
            fold_last(self._builder, self._loss, function, terms, self._terms.dtype)


def _rows(buffer: Buffer, part: slice) -> Buffer:
    return buffer.view(buffer.layout.narrow(0, part.start, part.stop - part.start))


def _transposed(matrix: Buffer) -> Buffer:
    return matrix.view(matrix.layout.swap(0, 1))


def _width(logits: Layout, out: Layout) -> int:
    width = ALIGNMENT // logits.dtype.itemsize
    return width if logits.shape[-1] >= FEW_STEPS * width and lie_alike(out, logits) else 1


def _lanes(logits: Layout, width: int) -> int:
    """As few as keep the device busy, and read in long runs where the classes lie along memory."""
    *_, between_samples, between_classes = map(abs, logits.strides)
    classes = logits.shape[-1]
    wanted = ceil_div(THREADS_TO_FILL_DEVICE * classes, logits.size)
    if between_classes <= between_samples:
        wanted = max(wanted, WARP, classes // (width * MANY_STEPS))
    return min(power_of_two_above(min(wanted, ceil_div(classes, width * FEW_STEPS))), THREADS)


@planner.register
def _over_logits(request: OverLogits, builder: Builder) -> None:
    loss, wide = request.loss(), dtypes.widened(request.input.dtype)
    weights = None if request.weight is None else builder.tensor(request.weight)
    if weights is not None:
        is_wide = weights.dtype == wide
        weights = dense(builder, weights) if is_wide else dense_copy(builder, weights, wide)
    targets = reshaped(builder, builder.tensor(request.target), loss.samples_shape() or (1,))
    entropy = Entropy(builder, request, targets, loss.classes(), weights, request.label_smoothing)
    out = logits = builder.tensor(request.input)
    if isinstance(request, IndexCrossEntropyBackward):
        entropy.differentiate(request.grad)
        out = builder.results[1]
    if targets.layout.size:
        entropy.take(_classes_last(logits), _classes_last(out))
    entropy.finish()


def _classes_last(buffer: Buffer) -> Buffer:
    layout = buffer.layout
    return buffer.view(layout.move_last(1) if layout.ndim > 1 else layout.insert(0))


class Chunks:
    """The logits of a chunk become their own gradients, and so are made only once."""

    def __init__(self, request: OverProduct, builder: Builder) -> None:
        count, (classes, features) = request.target.layout.size, request.weight.shape
        self._builder, self._chunks = builder, request.chunks()
        rows = reshaped(builder, builder.tensor(request.input), (count, features))
        self._input = readable(builder, rows)
        self._weight = readable(builder, builder.tensor(request.weight))
        targets = reshaped(builder, builder.tensor(request.target), (count,))
        self.entropy = Entropy(builder, request, targets, classes)
        padded = classes + -classes % (ROW_ALIGNMENT // rows.dtype.itemsize)
        space = builder.scratch((self._chunks[0].stop if count else 0, padded), rows.dtype)
        self._space = space.view(space.layout.narrow(1, 0, classes))

    def run(self, by_input: Buffer | None = None, by_weight: Buffer | None = None) -> None:
        builder, weight = self._builder, self._weight
        for chunk in self._chunks:
            rows = _rows(self._input, chunk)
            logits = _rows(self._space, slice(0, chunk.stop - chunk.start))
            multiply_matrices(builder, logits, rows, _transposed(weight))
            self.entropy.take(logits, logits, chunk.start)
            if by_input is not None:
                by_rows = reshaped(builder, by_input, self._input.layout.shape)
                multiply_matrices(builder, _rows(by_rows, chunk), logits, weight)
            if by_weight is not None:
                adds = chunk.start > 0
                multiply_matrices(builder, by_weight, _transposed(logits), rows, adds=adds)
        if by_weight is not None and not self._chunks:
            fill(builder, by_weight, 0)
        self.entropy.finish()


@planner.register
def _linear(request: LinearCrossEntropy, builder: Builder) -> None:
    Chunks(request, builder).run()


@planner.register
def _linear_backward(request: LinearCrossEntropyBackward, builder: Builder) -> None:
    results = dict(zip(request.wrt, builder.results[1:], strict=True))
    chunks, by_input, by_weight = Chunks(request, builder), *map(results.get, ("input", "weight"))
    chunks.entropy.differentiate(request.grad)
    if by_weight is None or by_weight.dtype == request.total_dtype():
        chunks.run(by_input, by_weight)
    else:
        totals = builder.scratch(request.weight.shape, request.total_dtype())
        chunks.run(by_input, totals)
        copy_into(builder, by_weight, totals)
