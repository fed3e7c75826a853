"""The base of the ops whose result has a shape that depends on the data."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

from baracuda_protocol import dtypes
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import MultiResult, Request
from baracuda_protocol.shape import Clone
from baracuda_protocol.views import Narrow

Send: TypeAlias = Callable[[Request], Awaitable[Any]]

MEASURE = Layout.dense((), dtypes.named("int64"))


class Deferred(MultiResult):
    """It runs in two steps, and its caller gets an awaitable of the result.

    The request itself is the first. What it infers is all that the second needs of its inputs,
    which may have changed by then, and last a `MEASURE`: the number that decides the shape.
    """

    def is_deferred(self) -> bool:
        return True

    async def finish(self, send: Send, parts: Sequence[Operand], measure: int) -> Any:
        """Makes the result, by ordinary requests. Its own tensors have only their layouts."""
        raise NotImplementedError


async def first_of(send: Send, vector: Operand, count: int) -> Any:
    """A view keeps all of its storage, so one that would waste most of that is copied."""
    view = await send(Narrow(vector, 0, 0, count))
    return view if 2 * count >= vector.layout.size else await send(Clone(view))
