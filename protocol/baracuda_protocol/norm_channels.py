"""Norms of each channel, which can keep running statistics."""

import math
from collections.abc import Sequence

from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout, Shape
from baracuda_protocol.norm import channels_of, check_parameters
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import Composite, message


class ChannelNorm(Composite):
    family = "norm"
    input: Operand
    running_mean: Operand | None
    running_var: Operand | None
    weight: Operand | None
    bias: Operand | None
    momentum: float
    eps: float

    def measured_dims(self) -> Shape | None:
        """Those over which it takes the input's own statistics, if it does."""
        raise NotImplementedError

    def is_stepwise(self) -> bool:
        return self.measured_dims() is not None and self.running_mean is not None

    def infer(self) -> Sequence[Layout]:
        check_parameters(self, (channels_of(self.input),))
        dims, shape = self.measured_dims(), self.input.shape
        given = (self.running_mean is not None) + (self.running_var is not None)
        if given == 1 or (dims is None and not given):
            raise InvalidRequestError("it needs both running_mean and running_var")
        if dims is not None and math.prod(shape[d] for d in dims) == 1:
            raise InvalidRequestError(f"shape {shape} has only one value to take statistics of")
        return [Layout.dense(shape, self.input.dtype)]


@message
class BatchNorm(ChannelNorm):
    """Standardises each channel by its running statistics or, if `training`, by the batch's.

    Training then moves the running ones in place, by further requests.
    """

    input: Operand
    running_mean: Operand | None
    running_var: Operand | None
    weight: Operand | None = None
    bias: Operand | None = None
    training: bool = False
    momentum: float = 0.1
    eps: float = 1e-5

    def measured_dims(self) -> Shape | None:
        return (0, *range(2, self.input.ndim)) if self.training else None


@message
class InstanceNorm(ChannelNorm):
    """Standardises each channel of each sample. Running statistics work as in `batch_norm`."""

    input: Operand
    running_mean: Operand | None = None
    running_var: Operand | None = None
    weight: Operand | None = None
    bias: Operand | None = None
    use_input_stats: bool = True
    momentum: float = 0.1
    eps: float = 1e-5

    def measured_dims(self) -> Shape | None:
        return tuple(range(2, self.input.ndim)) if self.use_input_stats else None
