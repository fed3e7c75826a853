"""The loss of connectionist temporal classification."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from enum import IntEnum

from baracuda_protocol import dtypes
from baracuda_protocol.errors import BaracudaError, IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.fields import Int, TensorOrInts
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.loss import Reducing
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Request, message
from baracuda_protocol.selective import check_grad


class Fault(IntEnum):
    """The kernels have the same list."""

    INPUT_LENGTH = 1
    TARGET_LENGTH = 2
    TOTAL_LENGTH = 3
    LABEL = 4

    def status(self, sample: int = 0) -> int:
        return 8 * sample + self


@message
class CtcLoss(Request):
    """Minus the log-probability of the paths that give a target, once repeats and blanks are cut.

    `log_probs` is `(T, N, C)`, or `(T, C)` for one sample. `targets` has a padded row for each
    sample, or all their labels in one vector. "mean" first divides each loss by its target's
    length. Each new tuple of lengths needs a new plan, so give those that vary as tensors.
    """

    family = "loss"
    log_probs: Operand
    targets: Operand
    input_lengths: TensorOrInts
    target_lengths: TensorOrInts
    blank: Int = 0
    reduction: Reducing = "mean"
    zero_infinity: bool = False

    def sizes(self) -> Shape:
        """The steps, the samples and the classes."""
        steps, *samples, classes = self.log_probs.shape
        return steps, *(samples or [1]), classes

    def is_padded(self) -> bool:
        return self.targets.ndim == 2

    def infer(self) -> Sequence[Layout]:
        shape = self.log_probs.shape
        dtypes.require(self.log_probs.dtype, dtypes.FLOATS, "log_probs")
        dtypes.require(self.targets.dtype, dtypes.INDICES, "targets")
        if len(shape) not in (2, 3) or 0 in shape:
            raise InvalidRequestError(
                f"log_probs has shape {shape}, but must be (T, N, C) or (T, C), and not empty"
            )
        _, samples, classes = self.sizes()
        if self.targets.ndim != 1 and self.targets.shape[:-1] != (samples,):
            raise InvalidRequestError(
                f"targets has shape {self.targets.shape}, but must be a vector or ({samples}, S)"
            )
        if not 0 <= self.blank < classes:
            raise InvalidRequestError(f"blank={self.blank} is outside the {classes} classes")
        for name in ("input_lengths", "target_lengths"):
            if (count := self._count(name)) != samples:
                raise InvalidRequestError(f"{name} has {count} lengths for {samples} samples")
        return [Layout.dense(shape[1:-1] if self.reduction == "none" else (), self.log_probs.dtype)]

    def _count(self, name: str) -> int:
        if not isinstance(lengths := getattr(self, name), Operand):
            return len(lengths)
        dtypes.require(lengths.dtype, dtypes.INDICES, name)
        return lengths.layout.size

    def data_error(self, status: int) -> BaracudaError:
        (steps, _, classes), room = self.sizes(), self.targets.shape[-1]
        sample, fault = divmod(status, 8)
        causes: dict[int, str] = {
            Fault.INPUT_LENGTH: f"input_lengths[{sample}] is outside [0, {steps}]",
            Fault.TARGET_LENGTH: f"target_lengths[{sample}] is outside [0, {room}]",
            Fault.TOTAL_LENGTH: f"target_lengths do not add up to the {room} targets",
            Fault.LABEL: f"a target of sample {sample} is outside the {classes} classes",
        }
        kind = IndexOutOfRangeError if fault == Fault.LABEL else InvalidRequestError
        return kind(f"{self.op_name()}: {causes[fault]}")


@message
class CtcLossBackward(CtcLoss):
    """PyTorch's gradient of `log_probs`: each probability, less the share of paths that take it.

    The first term belongs to the `log_softmax` that made them, whose backward cancels it.
    """

    _: KW_ONLY
    grad: Operand

    def infer(self) -> Sequence[Layout]:
        check_grad(self.grad, *super().infer())
        return [Layout.dense(self.log_probs.shape, self.log_probs.dtype)]
