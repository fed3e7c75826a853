"""Pooling to a given size, and the messages that its gradients are sent as."""

from collections import namedtuple
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar

from baracuda_protocol import dtypes
from baracuda_protocol.dtypes import FLOATS
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import FloatOrFloats, Int, IntOrInts, Ints, OptionalInts
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.operand import Operand
from baracuda_protocol.random import Random, Seed
from baracuda_protocol.request import MultiResult, Request, message, shared_dtype
from baracuda_protocol.selective import check_grad
from baracuda_protocol.vision_planes import lengths_of, one_for_each, scaled_lengths

MaxPoolResult = namedtuple("MaxPoolResult", "values indices")


def _check_adaptive(lengths: Shape, counts: Shape) -> None:
    if any(n * count >= 2**63 for n, count in zip(lengths, counts, strict=True)):
        raise InvalidRequestError(f"windows from {lengths} to {counts} overflow 64 bits")


def _check_fractional(lengths: Shape, sizes: Shape, counts: Shape) -> None:
    """As in PyTorch, windows in three dimensions need one element to spare."""
    for length, size, count in zip(lengths, sizes, counts, strict=True):
        if count + size - (len(lengths) < 3) > length:
            raise InvalidRequestError(f"{count} windows of {size} do not fit in {length}")


def _samples_shape(input: Operand, rank: int) -> Shape:
    return (1, *input.shape[:-rank], rank)[-3:]


def _check_samples(samples: Operand, input: Operand, rank: int) -> None:
    """As in PyTorch, there may be some for a larger batch."""
    wanted = _samples_shape(input, rank)
    if samples.shape[1:] != wanted[1:] or samples.shape[0] < wanted[0]:
        raise InvalidRequestError(f"_random_samples has shape {samples.shape}, not {wanted}")


def _bad_sample(rank: int) -> InvalidRequestError:
    return InvalidRequestError(
        f"fractional_max_pool{rank}d: one of _random_samples is not between 0 and 1"
    )


class Pool(Request):
    """Its input has channels and then `rank` dimensions, and may have a batch before them."""

    family = "vision"
    rank: ClassVar[int]
    input: Operand

    def lengths(self) -> Shape:
        return lengths_of(self.input.shape, self.rank)

    def counts(self) -> Shape:
        """How many windows there are along each dimension."""
        raise NotImplementedError

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, FLOATS, "input")
        return [Layout.dense((*self.input.shape[: -self.rank], *self.counts()), self.input.dtype)]


class MaxPool(Pool, MultiResult):
    return_indices: bool

    def infer(self) -> Sequence[Layout]:
        (values,) = super().infer()
        return [values, values._replace(dtype=dtypes.named("int64"))][: 1 + self.return_indices]

    def pack(self, results: Sequence[Any]) -> Any:
        return MaxPoolResult(*results) if self.return_indices else results[0]


@message
class AdaptivePool(Pool):
    input: Operand
    output_size: OptionalInts

    def counts(self) -> Shape:
        pairs = zip(one_for_each(self, "output_size", self.rank), self.lengths(), strict=True)
        counts = tuple(length if count is None else count for count, length in pairs)
        _check_adaptive(self.lengths(), counts)
        return counts


class AdaptiveAvgPool(AdaptivePool):
    pass


class AdaptiveAvgPool1d(AdaptiveAvgPool):
    """The means of `output_size` windows that cover `(N, C, W)` evenly. `N` may be left out.

    Window `i` runs from `floor(i * W / output_size)` up to `ceil((i + 1) * W / output_size)`.
    """

    rank = 1


class AdaptiveAvgPool2d(AdaptiveAvgPool):
    """`adaptive_avg_pool1d` for `(N, C, H, W)`. A size of None is that of the input."""

    rank = 2


class AdaptiveAvgPool3d(AdaptiveAvgPool):
    """`adaptive_avg_pool2d` for `(N, C, D, H, W)`."""

    rank = 3


@message
class AdaptiveMaxPool(AdaptivePool, MaxPool):
    return_indices: bool = False


class AdaptiveMaxPool1d(AdaptiveMaxPool):
    """The largest value in each window of `adaptive_avg_pool1d`, or `(values, indices)`.

    An index is that of the first largest, or of the last NaN, among its channel's elements.
    """

    rank = 1


class AdaptiveMaxPool2d(AdaptiveMaxPool):
    """`adaptive_max_pool1d` for `(N, C, H, W)`. A size of None is that of the input."""

    rank = 2


class AdaptiveMaxPool3d(AdaptiveMaxPool):
    """`adaptive_max_pool2d` for `(N, C, D, H, W)`."""

    rank = 3


@message
class FractionalMaxPool(MaxPool, Random):
    input: Operand
    kernel_size: IntOrInts
    output_size: IntOrInts | None = None
    output_ratio: FloatOrFloats | None = None
    return_indices: bool = False
    _random_samples: Operand | None = None
    _: KW_ONLY
    seed: Seed = None
    draw: Seed = None

    def given_samples(self) -> Operand | None:
        return self._random_samples

    def samples_shape(self) -> Shape:
        return _samples_shape(self.input, self.rank)

    def sizes(self) -> Shape:
        return _kernel_sizes(self, self.rank)

    def counts(self) -> Shape:
        if self.output_size is not None:
            return one_for_each(self, "output_size", self.rank)
        if self.output_ratio is None:
            raise InvalidRequestError("it needs an output_size or an output_ratio")
        return scaled_lengths(self, "output_ratio", self.lengths())

    def infer(self) -> Sequence[Layout]:
        self.check_seed()
        shared_dtype(FLOATS, input=self.input, _random_samples=self._random_samples)
        _check_fractional(self.lengths(), self.sizes(), self.counts())
        if self._random_samples is not None:
            _check_samples(self._random_samples, self.input, self.rank)
        return super().infer()

    def checks_data(self) -> bool:
        return self._random_samples is not None

    def data_error(self, status: int) -> InvalidRequestError:
        return _bad_sample(self.rank)


def _kernel_sizes(request: Request, rank: int) -> Shape:
    if min(sizes := one_for_each(request, "kernel_size", rank)) < 1:
        raise InvalidRequestError(f"kernel_size={sizes} must be positive")
    return sizes


class FractionalMaxPool2d(FractionalMaxPool):
    """`adaptive_max_pool2d` over windows of `kernel_size`, whose starts are spaced at random.

    Each channel takes two numbers between 0 and 1, for `W` and then `H`. They are those of
    `_random_samples`, which is `(N, C, 2)`, or else those that `rand` makes of `seed`.
    """

    rank = 2


class FractionalMaxPool3d(FractionalMaxPool):
    """`fractional_max_pool2d` for `(N, C, D, H, W)`, with numbers for `D`, `H` and then `W`."""

    rank = 3


def sample_columns(rank: int) -> Shape:
    """Which of a channel's samples each dimension takes."""
    return (1, 0) if rank == 2 else (0, 1, 2)


@message
class AdaptiveAvgPoolBackward(Request):
    """The gradient of an input whose last dimensions are `lengths`."""

    family = "vision"
    grad: Operand
    lengths: Ints

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.grad.dtype, FLOATS, "grad")
        counts = lengths_of(self.grad.shape, rank := len(self.lengths))
        shape = *self.grad.shape[:-rank], *self.lengths
        _check_adaptive(lengths_of(shape, rank), counts)
        return [Layout.dense(shape, self.grad.dtype)]


@message
class MaxPoolBackward(Request):
    """The gradient of `input`, whose peaks it finds again."""

    family = "vision"
    input: Operand
    grad: Operand
    rank: Int

    def lengths(self) -> Shape:
        return lengths_of(self.input.shape, self.rank)

    def counts(self) -> Shape:
        return lengths_of(self.grad.shape, self.rank)

    def infer(self) -> Sequence[Layout]:
        dtypes.require(self.input.dtype, FLOATS, "input")
        shape = *self.input.shape[: -len(self.lengths())], *self.counts()
        check_grad(self.grad, Layout.dense(shape, self.input.dtype))
        return [Layout.dense(self.input.shape, self.input.dtype)]


class AdaptiveMaxPoolBackward(MaxPoolBackward):
    def infer(self) -> Sequence[Layout]:
        _check_adaptive(self.lengths(), self.counts())
        return super().infer()


@message
class FractionalMaxPoolBackward(MaxPoolBackward):
    kernel_size: IntOrInts
    samples: Operand

    def sizes(self) -> Shape:
        return _kernel_sizes(self, self.rank)

    def infer(self) -> Sequence[Layout]:
        if self.rank not in (2, 3):
            raise InvalidRequestError(f"rank={self.rank} must be 2 or 3")
        _check_fractional(self.lengths(), self.sizes(), self.counts())
        dtypes.require(self.samples.dtype, frozenset({"float32", self.input.dtype.name}), "samples")
        _check_samples(self.samples, self.input, self.rank)
        return super().infer()

    def data_error(self, status: int) -> InvalidRequestError:
        return _bad_sample(self.rank)
