"""Losses of a score for each class, whose targets name classes."""

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import FLOATS, INDICES, DType
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.fields import Int
from baracuda_protocol.index import Gather
from baracuda_protocol.layout import Shape
from baracuda_protocol.loss import Loss, Reducing
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import message, require_shape, require_tensor


def target_error(target: int, classes: int) -> IndexOutOfRangeError:
    return IndexOutOfRangeError(f"a loss's target {target} is outside the {classes} classes")


class GatherTargets(Gather):
    """A gather whose error speaks of classes."""

    def data_error(self, status: int) -> IndexOutOfRangeError:
        return target_error(status, self.slices())


class ClassLoss(Loss):
    """The classes lie along dimension 1, or along the only one."""

    input: Operand
    target: Operand

    def result_dtype(self) -> DType:
        return self.input.dtype

    def class_dim(self) -> int:
        return int(self.input.ndim > 1)

    def classes(self) -> int:
        return self.input.shape[self.class_dim()]

    def samples_shape(self) -> Shape:
        shape = self.input.shape
        if not shape or (not self.classes() and self.target.layout.size):
            raise InvalidRequestError(f"input has shape {shape}, which has no classes")
        return (*shape[: self.class_dim()], *shape[2:])

    def check_indices(self) -> None:
        """One sample may have its target in a vector."""
        dtypes.require(self.target.dtype, INDICES, "target")
        if (self.input.ndim, self.target.shape) != (1, (1,)):
            require_shape(self.samples_shape(), target=self.target)


@message
class Likelihood(ClassLoss):
    input: Operand
    target: Operand
    weight: Operand | None = None
    size_average: bool | None = None
    ignore_index: Int = -100
    reduce: bool | None = None
    reduction: Reducing = "mean"

    def check_target(self) -> None:
        self.check_indices()

    def terms_shape(self) -> Shape:
        shape = self.samples_shape()
        self.check_target()
        require_shape((self.classes(),), weight=self.weight)
        return shape


class NllLoss(Likelihood):
    """Minus the log-probability of each target's class, times the `weight` of that class.

    Targets equal to `ignore_index` give 0. The mean divides by the total weight of the others.
    """


@message
class CrossEntropy(Likelihood):
    """`nll_loss` of the `log_softmax` over dimension 1.

    A `target` of floats has the shape of `input`, and holds a probability for each class.
    """

    label_smoothing: float = 0.0

    def is_soft(self) -> bool:
        return dtypes.name_of(self.target.dtype) in FLOATS

    def result_dtype(self) -> DType:
        return Loss.result_dtype(self) if self.is_soft() else self.input.dtype

    def check_target(self) -> None:
        dtypes.require(self.input.dtype, FLOATS, "input")
        if not 0 <= self.label_smoothing <= 1:
            raise InvalidRequestError(f"label_smoothing={self.label_smoothing} is outside [0, 1]")
        if not self.is_soft():
            self.check_indices()
        elif self.target.shape != self.input.shape:
            raise InvalidRequestError(
                f"a target of floats holds probabilities, and needs shape {self.input.shape}, "
                f"not {self.target.shape}; classes are int32 or int64"
            )
        elif self.ignore_index >= 0:
            raise InvalidRequestError("ignore_index does not apply to probabilities")


class Margins(ClassLoss):
    def samples_shape(self) -> Shape:
        if self.input.ndim > 2:
            raise InvalidRequestError(f"input must be a vector or a matrix, not {self.input.shape}")
        return super().samples_shape()


@message
class MultiMarginLoss(Margins):
    """`max(margin - input[target] + input[i], 0) ** p`, summed over the other classes `i`.

    The sum is divided by the number of classes, and multiplied by the target's `weight`.
    """

    input: Operand
    target: Operand
    p: Int = 1
    margin: float = 1.0
    weight: Operand | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: Reducing = "mean"

    def terms_shape(self) -> Shape:
        if self.p not in (1, 2):
            raise InvalidRequestError(f"p={self.p} must be 1 or 2")
        self.samples_shape()
        self.check_indices()
        require_shape((self.classes(),), weight=self.weight)
        return self.target.shape


@message
class MultilabelMarginLoss(Margins):
    """`max(1 - input[j] + input[i], 0)`, summed over each label `j` and each other class `i`.

    The sum is divided by the number of classes. A row of `target` lists labels up to its first -1.
    """

    input: Operand
    target: Operand
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: Reducing = "mean"

    def terms_shape(self) -> Shape:
        require_tensor("target", self.target, INDICES, self.input.shape)
        return self.samples_shape()
