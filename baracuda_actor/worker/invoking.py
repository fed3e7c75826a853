"""A client's call of a deployment."""

import itertools
from collections.abc import Awaitable, Callable
from typing import Any

from baracuda_actor.deployment import on_host, with_leaves
from baracuda_actor.pipelines.trees import CONSTANTS, flattened
from baracuda_actor.remote import items
from baracuda_actor.remote.channel import Parcel
from baracuda_actor.remote.questions import answer
from baracuda_actor.tensor import Tensor
from baracuda_actor.worker.holdings import Holdings
from baracuda_actor.worker.premises import Premises
from baracuda_actor.worker.requests import seconds_until
from baracuda_protocol.wire.frames import ProtocolError
from baracuda_protocol.wire.messages import Invoke


def invoke(
    premises: Premises, holdings: Holdings, message: Invoke, data: bytes
) -> Callable[[], Awaitable[Parcel]]:
    """Takes the arguments and the deployment as they are now, and gives the rest of the work."""
    owner = premises.owner
    nest = items.unpack(message.arguments, data, lambda x, number: holdings.tensor((number, 0), x))
    if not (type(nest) is tuple and list(map(type, nest)) == [tuple, dict]):
        raise ProtocolError("the arguments of a call are a tuple and a dict")
    # Another worker has answered this client with that version, so the swap has begun.
    premises.switch(message.name, message.version)
    deployment = None if premises.draining else premises.registry.deployments.get(message.name)

    async def on_device(leaf: Any) -> Tensor:
        tensor = leaf if isinstance(leaf, Tensor) else await owner.transfers.upload(leaf, None)
        return await tensor

    async def fetch(results: Any) -> Any:
        _, leaves = flattened(results, CONSTANTS)
        size = sum(
            x.layout.size * x.dtype.itemsize if isinstance(x, Tensor) else x.nbytes for x in leaves
        )
        if size <= premises.hello.inline_size:
            return await with_leaves(results, on_host)
        holdings.check_size(size)
        return await with_leaves(results, on_device)

    async def work() -> Parcel:
        if deployment is None:
            return answer(None)
        with owner.deadlines.within(seconds_until(message.deadline)):
            results = await deployment.call(nest[0], nest[1], fetch)
        numbers = itertools.count(message.result)

        def hold(tensor: Tensor) -> int:
            holdings.check_new(number := next(numbers), 1)
            size = tensor.layout.nbytes
            holdings.add(number, tensor.handle, range(8 * size), size)
            return number

        encoded, carried = items.pack(results, hold)
        return answer({"version": deployment.version, "results": encoded}, carried)

    return work
