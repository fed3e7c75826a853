"""The part of a service's interface that is the same in a session with another process."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from baracuda_actor.actor import Actor
from baracuda_actor.advice import NotOfServices
from baracuda_actor.creation import Creation
from baracuda_actor.lifetime import Lifetime
from baracuda_actor.pipelines import saving
from baracuda_actor.pipelines.batching import Batched
from baracuda_actor.pipelines.pipeline import Pipeline
from baracuda_actor.tensor import Tensor
from baracuda_actor.topology import ACTORS
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import as_dtype


class Frontend(Creation, Lifetime, NotOfServices):
    def __init__(self, lanes: Mapping[str, range]) -> None:
        self.blas, self.solver, self.fft, self.elementwise, self.attention = (
            Actor(self._running, name, lanes[name]) for name in ACTORS
        )

    async def upload(self, data: Any, dtype: Any = None) -> Tensor:
        """A tensor with the values of a NumPy array or a nested list, converted to any `dtype`.

        It returns once `data` may be changed again, which can be before the tensor is ready.
        If `dtype` names a GGUF block format, such as "Q4_0", `data` is rows of whole blocks as
        bytes, and the result is a packed weight, each of whose elements is a row.
        """
        if isinstance(dtype, str) and re.match(r"[IT]?Q\d|[A-Z]+FP4", dtype):
            return await self._running().transfers.upload_blocks(data, dtype)
        return await self._running().transfers.upload(data, _dtype_or_none(dtype))

    def from_dlpack(self, array: Any) -> Tensor:
        """A tensor over the memory of another library's array, on this service's device.

        Requests on it follow the work that the array's library has queued so far. An array with
        only `__cuda_array_interface__` is taken too.
        """
        return self._running().borrow(array)

    def pipeline(self, fn: Callable[..., Any]) -> Pipeline:
        """Makes one request of a function of tensors, whose calls return pending tensors.

        It is traced once for each layout of its arguments, fused, and replayed as a CUDA graph.
        Tensors that it closes over are bound by reference. Numbers may change with each call.
        """
        return Pipeline(self._running(), fn)

    async def load_pipeline(self, path: str | os.PathLike[str]) -> Pipeline:
        """The pipeline that `Pipeline.save` wrote, with its weights on this device."""
        function, _ = await saving.load(owner := self._running(), path)
        return Pipeline(owner, function)

    def batched(
        self,
        fn: Callable[..., Any],
        *,
        max_batch_size: int = 64,
        max_delay: float = 0.002,
        pad_to: Sequence[int] | None = None,
    ) -> Batched:
        """Serves single items with a function of whole batches: `await batched(*item)`."""
        return Batched(self._running(), fn, max_batch_size, max_delay, pad_to)

    def deadline(self, seconds: float | None) -> contextlib.AbstractContextManager[None]:
        """Limits what this task submits and awaits in the block to `seconds` from now.

        A request that has not started by then never does. Either raises `DeadlineError`.
        """
        return self._running().deadlines.within(seconds)


def _dtype_or_none(dtype: Any) -> Any:
    try:
        return None if dtype is None else as_dtype(dtype)
    except ValueError as error:
        raise InvalidRequestError(f"upload: {error}") from None
