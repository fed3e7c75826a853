"""Steps that the bodies of several families take."""

from baracuda_actor import ops
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Operand, dtypes


def widened(x: Operand) -> Tensor:
    """In the dtype that it is computed in."""
    return ops.cast(x, dtypes.widened(x.dtype))


def root(total: Tensor, p: float) -> Tensor:
    """The `p`-th root of a sum of powers. As in PyTorch, its gradient at 0 is 0."""
    return ops.where(total == 0, 0, total) ** (1 / p)
