"""Moves one client's bytes: through messages, its ring, or exported allocations."""

from functools import partial

import anyio
import anyio.to_thread
import numpy as np

from baracuda_actor import janitor
from baracuda_actor.backend import Backend
from baracuda_actor.dispatcher import Dispatcher
from baracuda_actor.pinned import as_pinned
from baracuda_actor.pipelines.tracer import view_of
from baracuda_actor.remote import exportable
from baracuda_actor.remote.channel import File, Parcel
from baracuda_actor.remote.questions import answer
from baracuda_actor.sharing import Lender
from baracuda_actor.staging import Array
from baracuda_actor.tensor import Tensor
from baracuda_actor.worker.holdings import Holdings
from baracuda_protocol import Clone, dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.in_place import Assign
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.wire.frames import ProtocolError
from baracuda_protocol.wire.messages import Read, Ring, Write

RING = Ring(slots=8, slot_size=2**22)


class Copies:
    def __init__(self, owner: Dispatcher, holdings: Holdings, inline_size: int) -> None:
        self._owner, self._holdings, self._inline_size = owner, holdings, inline_size
        self._ring: tuple[Array, File] | None = None
        self._opening = anyio.Lock()

    async def open_ring(self) -> Parcel:
        async with self._opening:
            if self._ring is None:
                self._ring = await anyio.to_thread.run_sync(_new_ring, self._owner.lanes.backend)
        return answer(RING.model_dump(), file=self._ring[1])

    def close(self) -> None:
        self._ring = None

    def check_inline(self, size: int) -> None:
        if size > self._inline_size:
            raise ProtocolError(f"a message may carry {self._inline_size:,} bytes, not {size:,}")

    def bytes_of(self, copy: Read | Write) -> tuple[Tensor, Array | None]:
        """The bytes on the device, and those of the slot if there is one."""
        layout = Layout((copy.length,), (1,), dtypes.named("uint8"), copy.start)
        tensor = self._holdings.tensor((copy.storage, 0), layout)
        if copy.slot is None:
            self.check_inline(copy.length)
            return tensor, None
        if self._ring is None or copy.slot >= RING.slots or copy.length > RING.slot_size:
            raise ProtocolError(f"the ring has no slot {copy.slot} of {copy.length} bytes")
        return tensor, self._ring[0][copy.slot, : copy.length]

    def write(self, copy: Write, data: bytes) -> Tensor:
        tensor, slot = self.bytes_of(copy)
        if len(data) != (copy.length if slot is None else 0):
            raise ProtocolError(f"a write of {copy.length} bytes came with {len(data)}")
        self._owner.transfers.post_write(
            tensor, np.frombuffer(data, np.uint8) if slot is None else slot
        )
        return tensor

    async def read(self, tensor: Tensor, slot: Array | None) -> Parcel:
        array = await tensor.numpy(out=slot)
        return answer(data=array.tobytes() if slot is None else b"")

    async def bring_in(self, file: File, length: int, layout: Layout) -> Tensor:
        """The copy is in the pool, where the client can no longer change it."""
        owner = self._owner
        reached = layout.bits_reached()
        if reached and not 0 <= reached.start < reached.stop <= 8 * length:
            raise InvalidRequestError("the array reaches outside its allocation")
        mapping = await anyio.to_thread.run_sync(
            exportable.open_exported, owner.device, file, length
        )
        copy: Tensor = await owner.send(Clone(self._over(mapping, layout)))
        return copy

    async def send_out(self, tensor: Tensor) -> Parcel:
        owner, layout = self._owner, Layout.dense(tensor.shape, tensor.dtype)
        self._holdings.check_size(layout.nbytes)
        mapping, file = await anyio.to_thread.run_sync(
            exportable.create, owner.device, layout.nbytes
        )
        target, size = self._over(mapping, layout), mapping.size
        del mapping
        await owner.ask(Assign(target, tensor))
        return answer(size, file=file)

    def _over(self, mapping: exportable.Mapped, layout: Layout) -> Tensor:
        handle = self._owner.lanes.group.borrow(mapping.address, Lender(mapping, read_only=False))
        return view_of(Operand(layout, handle, self._owner), layout)


def _new_ring(backend: Backend) -> tuple[Array, File]:
    mapping, file = exportable.create_on_host(RING.slots * RING.slot_size)
    unpin = backend.register(mapping.address, mapping.size)

    def free() -> None:
        backend.wait_for_others(True)  # Unpinning would make every launch wait for them too.
        unpin()
        mapping.memory.close()

    janitor.start()
    ring = as_pinned(mapping.address, mapping.size, partial(janitor.later, free))
    return ring.reshape(RING.slots, RING.slot_size), file
