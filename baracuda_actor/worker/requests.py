"""One client's requests, which are posted in the order that they came and get no answer.

One that cannot be taken fails its results. One that breaks the protocol ends the connection.
"""

import contextlib
import time
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any

import numpy as np

from baracuda_actor._lane import Handle
from baracuda_actor.deferred import tensors_of
from baracuda_actor.remote.channel import Parcel
from baracuda_actor.tensor import Tensor
from baracuda_actor.topology import ACTORS, Route
from baracuda_actor.worker.copies import Copies
from baracuda_actor.worker.holdings import ANYWHERE, Holdings
from baracuda_actor.worker.premises import Premises
from baracuda_actor.worker.progress import Ledger
from baracuda_actor.worker.routines import Routine, graph_routine, op_routine
from baracuda_protocol import Clone
from baracuda_protocol.encoding import decode_value, refusal_of
from baracuda_protocol.errors import MailboxFullError
from baracuda_protocol.fields import as_number
from baracuda_protocol.layout import storage_size
from baracuda_protocol.wire.errors import decode_error
from baracuda_protocol.wire.frames import ProtocolError
from baracuda_protocol.wire.messages import (
    MAX_ROUTINES,
    Call,
    DefineGraph,
    DefineOp,
    Import,
    Release,
    Upload,
)


def seconds_until(deadline: int | None) -> float | None:
    return None if deadline is None else (deadline - time.monotonic_ns()) / 1e9


class Requests:
    """A method that raises `MailboxFullError` has done nothing, and can be called again."""

    def __init__(
        self, premises: Premises, holdings: Holdings, copies: Copies, ledger: Ledger
    ) -> None:
        self._premises, self._owner = premises, premises.owner
        self._holdings, self._copies, self._ledger = holdings, copies, ledger
        self._routines: dict[int, Routine | Exception] = {}
        lanes = self._owner.lanes.topology.owners
        self._routes: dict[str | None, Route] = {name: Route.to(lanes[name]) for name in ACTORS}

    def close(self) -> None:
        self._routines.clear()

    def define_op(self, definition: DefineOp) -> None:
        self._check_routine(definition.routine)
        try:
            self._routines[definition.routine] = op_routine(self._premises, definition)
        except Exception as error:
            self._routines[definition.routine] = refusal_of(error)

    async def define_graph(self, definition: DefineGraph) -> None:
        self._check_routine(definition.routine)
        try:
            routine = await graph_routine(self._premises, self._holdings, definition)
        except ProtocolError:
            raise
        except Exception as error:
            self._routines[definition.routine] = _refusal_from_thread(error)
        else:
            self._routines[definition.routine] = routine

    def _check_routine(self, number: int) -> None:
        if number in self._routines or len(self._routines) >= MAX_ROUTINES:
            raise ProtocolError(f"routine {number} is defined twice, or is past {MAX_ROUTINES:,}")

    def release(self, message: Release) -> None:
        self._holdings.release(message.storages)
        for number in message.routines:
            self._routines.pop(number, None)

    def call(self, call: Call) -> Coroutine[Any, Any, None] | None:
        """If its mailbox is full, gives what posts it once there is room."""
        holdings = self._holdings
        holdings.release(call.release)
        call.release.clear()
        if (routine := self._routines.get(call.routine)) is None:
            raise ProtocolError(f"this client has no routine {call.routine}")
        target = None if call.target is None or call.results else holdings.handle(call.target)
        if isinstance(routine, Exception):
            self._post(
                call.result, [(ANYWHERE, 0)] * call.results, target, partial(_raise, routine)
            )
            return None
        if (len(call.tensors), call.results) != (len(routine.tensors), len(routine.results)):
            raise ProtocolError(f"routine {call.routine} has other numbers of tensors or results")
        tensors = [
            Tensor(layout, holdings.reach(place, bits), self._owner)
            for place, (layout, bits) in zip(call.tensors, routine.tensors, strict=True)
        ]
        run = partial(self._run, routine, call, tensors)
        try:
            self._post(call.result, routine.results, target, run)
        except MailboxFullError:
            post = partial(self._post, call.result, routine.results, target, run)
            return self._post_patiently(post, tensors, routine.writes)
        return None

    async def _post_patiently(
        self, post: Callable[[], None], operands: list[Tensor], writes: int
    ) -> None:
        """A write would copy the sources that it overlaps at each try, and fill the room again."""
        for place, source in enumerate(operands[writes:], writes):
            if any(source.handle.shares_storage(target.handle) for target in operands[:writes]):
                operands[place] = await self._owner.send(Clone(source))
        await self.once_there_is_room(post)

    async def once_there_is_room(self, post: Callable[[], object]) -> None:
        lanes = self._owner.lanes
        while True:
            for lane in lanes.topology.lanes:
                await lanes.wait_for_room(lane)
            with contextlib.suppress(MailboxFullError):
                post()
                return

    def _run(self, routine: Routine, call: Call, tensors: list[Tensor]) -> Any:
        numbers = [as_number(decode_value(number)) for number in call.numbers]
        if list(map(type, numbers)) != routine.numbers:
            raise ProtocolError(f"routine {call.routine} takes other numbers")
        if call.deadline is None:
            return routine.run(tensors, numbers, self._routes.get(call.actor))
        with self._owner.deadlines.within(seconds_until(call.deadline)):
            return routine.run(tensors, numbers, self._routes.get(call.actor))

    def upload(self, upload: Upload, data: bytes) -> None:
        self._copies.check_inline(len(data))
        if len(data) not in (0, upload.length):
            raise ProtocolError(f"an upload of {upload.length} bytes came with {len(data)}")
        source = np.frombuffer(data, np.uint8) if data else None
        post = partial(self._owner.transfers.post_bytes, upload.length, source)
        self._post(upload.storage, [(range(8 * upload.length), upload.length)], None, post)

    async def bring_in(self, message: Import, parcel: Parcel) -> None:
        made, outcome = (ANYWHERE, 0), None
        try:
            if message.error is not None:
                raise decode_error(message.error)
            layout = message.form.layout()
            made = range(8 * layout.nbytes), storage_size(layout)
            self._holdings.check_size(made[1])
            copy = await self._copies.bring_in(parcel.attached(), message.length, layout)
        except Exception as error:
            outcome = _refusal_from_thread(error)
            await self._owner.lanes.wait_for_room(self._owner.lanes.topology.imports)
        self._post(message.storage, [made], None, lambda: _raise(outcome) if outcome else copy)

    def _post(
        self,
        first: int,
        made: Sequence[tuple[range, int]],
        target: Handle | None,
        run: Callable[[], Any],
    ) -> None:
        """`made` has the extent and size of each result, which `run` gives."""
        holdings = self._holdings
        self._ledger.check_credit()
        holdings.check_new(first, len(made))
        try:
            if self._premises.draining is not None:
                raise refusal_of(self._premises.draining)
            holdings.check_size(sum([size for _, size in made]))
            results = run()
        except (MailboxFullError, ProtocolError):
            raise
        except Exception as error:
            handles = self._premises.refuse(refusal_of(error), len(made), target)
            made = [(ANYWHERE, 0)] * len(made)
        else:
            handles = [x.handle for x in tensors_of(results)]
        for number, (handle, (extent, size)) in enumerate(zip(handles, made, strict=False), first):
            holdings.add(number, handle, extent, size)
        self._ledger.add(handles[0] if made else target)


def _refusal_from_thread(error: Exception) -> Exception:
    """Its traceback is part of a cycle, which would keep weights and descriptors."""
    return refusal_of(error.with_traceback(None))


def _raise(error: Exception) -> Any:
    """A copy, since a traceback on one that is kept would keep tensors and descriptors."""
    raise refusal_of(error)
