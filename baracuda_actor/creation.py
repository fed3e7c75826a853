"""The ops that take no tensor, and so are methods of whatever takes requests."""

from collections.abc import Sequence
from typing import Any

import baracuda_protocol as messages
from baracuda_actor.actor import Recipient
from baracuda_actor.tensor import Tensor

_Seed = Tensor | int | None


def _shape(size: tuple[int | Sequence[int], ...]) -> Any:
    return size[0] if len(size) == 1 else size


class Creation(Recipient):
    """As in PyTorch, the default dtype is float32, or follows the type of the numbers given."""

    def empty(self, *size: int | Sequence[int], dtype: Any = None) -> Tensor:
        """A tensor whose values are whatever its memory held."""
        return self.submit(messages.Empty(_shape(size), dtype=dtype))

    def zeros(self, *size: int | Sequence[int], dtype: Any = None) -> Tensor:
        """A tensor of zeros."""
        return self.submit(messages.Zeros(_shape(size), dtype=dtype))

    def ones(self, *size: int | Sequence[int], dtype: Any = None) -> Tensor:
        """A tensor of ones."""
        return self.submit(messages.Ones(_shape(size), dtype=dtype))

    def full(self, size: int | Sequence[int], fill_value: complex, *, dtype: Any = None) -> Tensor:
        """A tensor holding one value."""
        return self.submit(messages.Full(size, fill_value, dtype=dtype))

    def eye(self, n: int, m: int | None = None, *, dtype: Any = None) -> Tensor:
        """An `n` by `m` matrix with ones on its diagonal."""
        return self.submit(messages.Eye(n, m, dtype=dtype))

    def arange(
        self, start: float = 0, end: float | None = None, step: float = 1, *, dtype: Any = None
    ) -> Tensor:
        """The values from `start` up to, and without, `end`. One bound alone is the end.

        An integer dtype must hold them all.
        """
        start, end = (0, start) if end is None else (start, end)
        return self.submit(messages.Arange(start, end, step, dtype=dtype))

    def linspace(self, start: float, end: float, steps: int, *, dtype: Any = None) -> Tensor:
        """`steps` evenly spaced values from `start` to `end`, both included."""
        return self.submit(messages.Linspace(start, end, steps, dtype=dtype))

    def rand(
        self, *size: int | Sequence[int], dtype: Any = None, seed: _Seed = None, draw: _Seed = None
    ) -> Tensor:
        """Values uniform in [0, 1). One `seed` gives the same bits on every backend."""
        return self.submit(messages.Rand(_shape(size), dtype=dtype, seed=seed, draw=draw))

    def randn(
        self, *size: int | Sequence[int], dtype: Any = None, seed: _Seed = None, draw: _Seed = None
    ) -> Tensor:
        """Normal values of mean 0 and variance 1."""
        return self.submit(messages.Randn(_shape(size), dtype=dtype, seed=seed, draw=draw))
