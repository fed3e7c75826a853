"""Uploads and downloads.

A small array goes through a pinned slot, and a pinned one needs no staging: either is one native
copy. Any other is handed to the conveyor of the upload or the download lane.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from baracuda_actor._lane import Handle, Program, Ticket
from baracuda_actor.conveyor import Conveyor
from baracuda_actor.failure import Failure
from baracuda_actor.jobs import Programs, no_work
from baracuda_actor.lanes import Lanes
from baracuda_actor.moving import Mover, Underway, host_array
from baracuda_actor.pinned import is_pinned
from baracuda_actor.pipelines.weights import announce_write
from baracuda_actor.program import Assembler, Linked
from baracuda_actor.settings import Settings
from baracuda_actor.staging import Array, Slots
from baracuda_actor.tensor import Tensor
from baracuda_actor.topology import Route
from baracuda_actor.waits import Waits
from baracuda_actor.writes import check_writable
from baracuda_protocol import Clone, Request, dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import Layout

if TYPE_CHECKING:
    from baracuda_actor.dispatcher import Dispatcher

_SLOT_COPY_COST = 10_000
_UNKNOWN_COST = 10**9


class Upload(Request):
    """Names a transfer in errors."""


class Download(Request):
    """Names a transfer in errors."""


class _Underway(NamedTuple):
    waits: Waits
    ticket: Ticket

    async def end(self) -> Failure | None:
        await self.waits.settled(self.ticket)
        return self.ticket.failure

    def give_up(self) -> None:
        self.waits.give_up(self.ticket)


class Transfers(Mover):
    """Creating this pins memory, so it blocks."""

    def __init__(self, dispatcher: "Dispatcher", lanes: Lanes, settings: Settings) -> None:
        super().__init__(dispatcher)
        self._lanes = lanes
        self._at = lanes.topology
        self._small_route = Route.to(self._at.owners["small-copies"], follow=self._at.actor_lanes)
        self._slots = Slots(lanes.backend)
        self._up = Conveyor(lanes, self._at.upload, settings)
        self._down = Conveyor(lanes, self._at.download, settings)
        self._staged_upload = self._up.programs(Upload())
        self._staged_write = self._up.programs(Upload(), writes=1)
        self._staged_download = self._down.programs(Download())
        self._announcement = _announcement(lanes)
        self._uploads = Programs(lambda lane: _direct_copy(Upload(), lanes, lane))
        self._room = no_work(Upload())
        self._direct_write = _direct_copy(Upload(), lanes, self._at.upload, writes=1)
        self._downloads = Programs(lambda lane: _direct_copy(Download(), lanes, lane))

    async def _upload(self, array: Array, dtype: DType, on_disk: bool) -> Tensor:
        layout = Layout.dense(array.shape, dtype).checked()
        if not on_disk and (tensor := self._through_slot(array, layout)) is not None:
            return tensor
        program, values = self._large_upload(array, dtype)
        await self._lanes.wait_for_room(self._at.upload)
        (handle,) = await self._lanes.run(self._at.upload, program, [], values, (layout.nbytes,))
        return Tensor(layout, handle, self._owner)

    async def start_upload(
        self, data: Array, let_go: Callable[[], None] | None
    ) -> tuple[Tensor, Underway | None]:
        self._lanes.check_open()
        array = host_array(data)
        name = dtypes.name_of(array.dtype)
        if name in dtypes.NIBBLES:
            return await self.upload(data, None), None
        layout = Layout.dense(array.shape, dtypes.named(name)).checked()
        on_disk = isinstance(data, np.memmap)
        if not on_disk and (tensor := self._through_slot(array, layout)) is not None:
            return tensor, None
        program, values = self._large_upload(array, layout.dtype)
        await self._lanes.wait_for_room(self._at.upload)
        (handle,) = self._lanes.post(self._at.upload, program, [], values, (layout.nbytes,))
        underway = _Underway(self._lanes.waits, self._lanes.newest(self._at.upload))
        if let_go is not None:  # A full mailbox drops this, and leaves the news to the loop.
            self._lanes.group.post(self._at.upload, self._announcement, [], [let_go], (), 0)
        return Tensor(layout, handle, self._owner), underway

    def post_bytes(self, size: int, data: Array | None) -> Tensor:
        """Uploads bytes that no one will change or, with none, only makes room for them."""
        layout = Layout.dense((size,), dtypes.named("uint8")).checked()
        if data is not None and (tensor := self._through_slot(data, layout)) is not None:
            return tensor
        staged = self._staged_upload
        program, values = (self._room, []) if data is None else staged.command(data, layout.dtype)
        (handle,) = self._lanes.post(self._at.upload, program, [], values, (size,))
        return Tensor(layout, handle, self._owner)

    def post_write(self, target: Tensor, data: Array) -> None:
        """Uploads bytes over those of a tensor. They must stay as they are until that is ready."""
        check_writable(target)
        if is_pinned(data):
            program, values = self._direct_write, [data.ctypes.data, data.nbytes, data]
        else:
            program, values = self._staged_write.command(data, data.dtype)
        announce_write(self._lanes.group, target.handle)
        self._lanes.post(self._at.upload, program, [_start(target)], values, ())

    def _through_slot(self, array: Array, layout: Layout) -> Tensor | None:
        size = layout.nbytes
        slot = self._slots.take(size)
        if slot is None or not self._lanes.has_room(self._at.small_copies):
            return None
        np.copyto(slot.array(array.shape, layout.dtype), array, casting="unsafe")
        program, values = self._uploads[self._at.small_copies], [slot.address, size, slot]
        (handle,) = self._lanes.post(self._at.small_copies, program, [], values, (size,))
        return Tensor(layout, handle, self._owner)

    def _large_upload(self, array: Array, dtype: DType) -> tuple[Program, list[Any]]:
        if not _needs_no_staging(array, dtype):
            return self._staged_upload.command(array, dtype)
        return self._uploads[self._at.upload], [array.ctypes.data, array.nbytes, array]

    async def _download(self, tensor: Tensor, out: Array, is_callers: bool) -> None:
        # Right behind its producer, a small copy needs no wait of its own. Anywhere else it is
        # posted once its source is ready, so that it never holds up other copies.
        lane = self._lanes.group.route([tensor.handle], self._small_route)
        if lane == self._at.small_copies or not self._lanes.has_room(lane):
            tensor, lane = await self._at_rest(tensor), self._at.small_copies
        slot = self._slots.take(out.nbytes)
        if slot is not None and self._lanes.has_room(lane):
            values = [slot.address, out.nbytes, slot]
            await self._lanes.run(lane, self._downloads[lane], [_start(tensor)], values)
            np.copyto(out, slot.array(out.shape, out.dtype))
            return
        tensor = await self._at_rest(tensor)
        if _needs_no_staging(out, tensor.dtype):
            program, values = self._downloads[self._at.download], [out.ctypes.data, out.nbytes, out]
        else:
            program, values = self._staged_download.command(out, tensor.dtype)
        await self._lanes.wait_for_room(self._at.download)
        # The copy must not go on writing to an array that its caller has taken back.
        await self._lanes.run(
            self._at.download, program, [_start(tensor)], values, see_out=is_callers
        )

    async def _at_rest(self, tensor: Tensor) -> Tensor:
        """The tensor once it is ready or, if others keep writing to it, a ready copy."""
        await tensor
        if tensor.handle.pending():
            tensor = await self._owner.ask(Clone(tensor))
        return tensor

    def programs_of(self, lane: int) -> list[Program]:
        """The native copies that a lane may be asked for."""
        uploads = [self._uploads[lane]] if lane in (self._at.small_copies, self._at.upload) else []
        return [*uploads, self._downloads[lane]]

    def close(self) -> None:
        """This blocks."""
        self._up.close()
        self._down.close()
        self._slots.close()


def _direct_copy(request: Request, lanes: Lanes, lane: int, writes: int = 0) -> Program:
    """One copy, whose values are the host address and the size."""

    def prepare(generation: int) -> Linked:
        assembler = Assembler(operands=1)
        device, host, size = assembler.operand(0), assembler.scalar(0), assembler.scalar(1)
        ends = (device, host) if isinstance(request, Upload) else (host, device)
        backend = lanes.backend
        assembler.call("the copy", backend.copy_function, *ends, size, backend.stream(lane))
        return assembler.link()

    cost = (
        _UNKNOWN_COST
        if lane in (lanes.topology.upload, lanes.topology.download)
        else _SLOT_COPY_COST
    )
    return Program(request, prepare, formats=b"qq", cost=cost, writes=writes)


def _announcement(lanes: Lanes) -> Program:
    """Calls its value once the upload before it has ended, which spares that one the GIL."""

    def announce(pointers: tuple[int, ...], values: list[Callable[[], None]]) -> None:
        lanes.backend.synchronize(lanes.topology.upload)
        values[0]()

    return Program(Upload(), announce, blocks=True)


def _needs_no_staging(array: Array, dtype: DType) -> bool:
    return array.dtype == dtype and array.flags.c_contiguous and is_pinned(array)


def _start(tensor: Tensor) -> Handle:
    handle: Handle = tensor.handle.view(tensor.layout.byte_offset)
    return handle
