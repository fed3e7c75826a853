"""What an op returns when the shape of its result depends on the data."""

from collections.abc import Generator, Sequence
from functools import partial
from typing import Any, NoReturn, cast

import anyio

from baracuda_actor.tensor import Tensor
from baracuda_actor.topology import Route
from baracuda_protocol.deferred import Deferred
from baracuda_protocol.request import Request


class Awaited:
    """Awaiting it gives the op's result, ready, and the same one every time."""

    def __init__(self, request: Request, parts: Sequence[Tensor], route: Route | None) -> None:
        self.parts = parts
        """What the request itself gave. They are let go once the result has been made."""
        # Only the layouts are kept, so that the inputs can be freed.
        self._request = cast(Deferred, request.over(x.over(None) for x in request.tensors()))
        self._route = route
        self._result: Any = None
        self._turn = anyio.Lock(fast_acquire=True)

    def __await__(self) -> Generator[Any, None, Any]:
        return self._ready().__await__()

    async def _ready(self) -> Any:
        if self.parts:
            await self._finish(await self.parts[-1].item())
        for tensor in tensors_of(self._result):
            await tensor
        return self._result

    async def _finish(self, measure: int) -> None:
        async with self._turn:
            if self.parts:
                owner: Any = self.parts[-1].owner
                send = partial(owner.send, route=self._route)
                self._result = await self._request.finish(send, self.parts[:-1], measure)
                self.parts = ()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"this op's result has no {name!r} yet; await it first")

    def __getitem__(self, index: Any) -> NoReturn:
        raise TypeError("this op's result cannot be indexed or unpacked yet; await it first")

    def __repr__(self) -> str:
        return f"<the result of {self._request.op_name()}, which has no shape until it is awaited>"


def tensors_of(result: Any) -> Sequence[Tensor]:
    """The tensors in whatever `submit` returned."""
    if type(result) is Awaited:
        return result.parts
    return result if isinstance(result, tuple) else (result,)
