"""Host arrays to and from a worker: small ones in messages, and large ones through its ring.

The ring is shared memory that the worker has pinned, so each piece is copied once on the host.
"""

import mmap
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import anyio
import anyio.to_thread
import numpy as np

from baracuda_actor.failure import Failure
from baracuda_actor.moving import Mover
from baracuda_actor.pipelines.background import Flag, why_cancelled
from baracuda_actor.staging import Array, pieces
from baracuda_actor.tensor import Tensor
from baracuda_protocol import Clone
from baracuda_protocol.dtypes import DType
from baracuda_protocol.layout import Layout
from baracuda_protocol.wire.messages import OpenRing, Read, Ring, Upload, Write

if TYPE_CHECKING:
    from baracuda_actor.remote.link import Link

_Move: TypeAlias = Callable[[int, Array, int | None], Awaitable[None]]
"""Moves the piece that starts at a byte of the tensor, through a slot or else in a message."""

_MESSAGES_AT_ONCE = 8


class RemoteTransfers(Mover):
    def __init__(self, link: "Link") -> None:
        super().__init__(link)
        self._link, self._line = link, link.line
        self._slots: Array | None = None
        self._free = deque[int | None]()
        self._piece_size = 0
        self._opening = anyio.Lock(fast_acquire=True)
        self._freed = Flag(link.loop)

    async def _upload(self, array: Array, dtype: DType, on_disk: bool) -> Tensor:
        layout, line = Layout.dense(array.shape, dtype).checked(), self._line
        is_small = layout.nbytes <= line.hello.inline_size and not on_disk
        await line.wait_for_room()
        data = array.astype(dtype, copy=False).tobytes() if is_small else b""
        number = self._link.reserve(1)
        self._link.release()
        line.post(Upload(storage=number, length=layout.nbytes, size=len(data)), data)
        line.posted += 1
        tensor = self._link.tensor(layout, number)
        if not is_small:
            await self._in_pieces(array, dtype, partial(self._write, tensor), see_out=False)
        return tensor

    async def _write(self, tensor: Tensor, start: int, piece: Array, slot: int | None) -> None:
        length, data = piece.size * tensor.dtype.itemsize, b""
        if slot is None:
            data = await anyio.to_thread.run_sync(lambda: piece.astype(tensor.dtype).tobytes())
        else:
            staged = self._staged(slot, piece, tensor.dtype)
            await anyio.to_thread.run_sync(np.copyto, staged, piece, "unsafe")
        storage = tensor.handle.block.number
        await self._line.ask(
            Write, data=data, storage=storage, start=start, length=length, slot=slot
        )

    async def _download(self, tensor: Tensor, out: Array, is_callers: bool) -> None:
        """If a write could fall between the pieces, they are taken from a copy."""
        block = tensor.handle.block
        written = block.written
        if out.nbytes <= self._line.hello.inline_size:
            await self._read(tensor, 0, out, None)
            block.known_good = max(block.known_good, written)
            return

        async def read(start: int, piece: Array, slot: int | None) -> None:
            if block.written == written:
                await self._read(tensor, start, piece, slot)

        if not block.is_shared:
            await tensor
            await self._in_pieces(out, out.dtype, read, see_out=is_callers)
        if block.is_shared or block.written != written:
            copy = await self._link.ask(Clone(tensor))
            await self._in_pieces(out, out.dtype, partial(self._read, copy), see_out=is_callers)

    async def _read(self, tensor: Tensor, start: int, piece: Array, slot: int | None) -> None:
        storage, offset = tensor.handle.place
        start += offset + tensor.layout.byte_offset
        read = await self._line.ask(
            Read, storage=storage, start=start, length=piece.nbytes, slot=slot
        )
        if slot is None:
            np.copyto(piece, np.ndarray(piece.shape, piece.dtype, read.data))
        else:
            await anyio.to_thread.run_sync(np.copyto, piece, self._staged(slot, piece, piece.dtype))

    def _staged(self, slot: int, piece: Array, dtype: DType) -> Array:
        self._line.check_open()
        assert self._slots is not None
        return np.ndarray(piece.shape, dtype, self._slots[slot])

    async def _open_ring(self) -> None:
        await self._line.greeted()
        async with self._opening:
            if self._piece_size:
                return
            if self._line.hello.clock is not None:
                self._free += [None] * _MESSAGES_AT_ONCE
                self._piece_size = self._line.hello.inline_size
                return
            parcel = await self._line.ask(OpenRing)
            ring = Ring.model_validate(parcel.message.value)
            memory = mmap.mmap(parcel.attached().fileno(), ring.slots * ring.slot_size)
            self._slots = np.ndarray((ring.slots, ring.slot_size), np.uint8, memory)
            self._free += range(ring.slots)
            self._piece_size = ring.slot_size

    async def _in_pieces(self, array: Array, dtype: DType, move: _Move, *, see_out: bool) -> None:
        """Tasks of their own move the pieces, since a slot is free only once the worker says so."""
        await self._open_ring()
        parts = pieces(array, self._piece_size // dtype.itemsize)
        job = _Job(self._link, deque((first * dtype.itemsize, piece) for first, piece in parts))
        for _ in range(min(len(job.pieces), _MESSAGES_AT_ONCE)):
            job.spawn(partial(self._move_next, job, move))
        try:
            with self._link.deadlines.enforce():
                await job.ended()
        except BaseException:
            job.pieces.clear()
            if see_out:  # They must not go on writing to an array that its caller has taken back.
                with anyio.CancelScope(shield=True):
                    await job.ended()
            raise
        if job.failure is not None:
            raise job.failure.error()

    async def _move_next(self, job: "_Job", move: _Move) -> None:
        while not self._free:
            await self._freed.wait_anew()
        slot = self._free.popleft()
        try:
            if job.pieces:
                await move(*job.pieces.popleft(), slot)
        finally:
            self._free.append(slot)
            self._freed.set()
        await self._link.loop.checkpoint()  # Another transfer may be waiting for the slot.

    def close(self) -> None:
        self._slots = None


class _Job:
    def __init__(self, link: "Link", pieces: deque[tuple[int, Array]]) -> None:
        self._link = link
        self.pieces = pieces
        self.failure: Failure | None = None
        self._tasks = 0
        self._ended = Flag(link.loop)

    def spawn(self, step: Callable[[], Awaitable[None]]) -> None:
        async def work() -> None:
            try:
                while self.pieces:
                    await step()
            except Exception as error:
                self._fail(error)
            except BaseException:
                self._fail(why_cancelled(self._link))
                raise
            finally:
                self._tasks -= 1
                self._ended.set()

        self._tasks += 1
        self._link.loop.spawn(work, isolated=True)

    def _fail(self, error: BaseException) -> None:
        self.pieces.clear()
        self.failure = self.failure or Failure(error.with_traceback(None), raised=True)

    async def ended(self) -> None:
        while self._tasks:
            await self._ended.wait_anew()
