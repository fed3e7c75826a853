"""Stages large arrays between ordinary memory and the device. `native/crew.h` says how."""

import struct
import threading
from typing import Any, NamedTuple

import numpy as np

from baracuda_actor import _lane
from baracuda_actor._lane import Program
from baracuda_actor.lanes import Lanes
from baracuda_actor.program import Assembler, Linked
from baracuda_actor.settings import Settings
from baracuda_actor.staging import Array, pieces, pinned_rows
from baracuda_protocol import Request
from baracuda_protocol.dtypes import DType


class Staged(NamedTuple):
    plain: Program
    converting: Program

    def command(self, host: Array, dtype: DType) -> tuple[Program, list[Any]]:
        """A program, whose operand holds `dtype`, and its values."""
        if host.dtype == dtype and host.flags.c_contiguous:
            return self.plain, [host.ctypes.data, host.nbytes, host]
        return self.converting, [host, dtype]


class Conveyor:
    """Serves the upload lane or the download lane."""

    def __init__(self, lanes: Lanes, lane: int, settings: Settings) -> None:
        self._backend = backend = lanes.backend
        self._is_upload, count = lane == lanes.topology.upload, 2 * settings.copy_threads
        self._piece_size = settings.staging_size // 2 // count // 4096 * 4096
        self._memory = dict(pinned_rows(backend, count, self._piece_size))
        buffers = b"".join(struct.pack("QQ", at, backend.new_event()) for at in self._memory)
        self._crew = _lane.Crew(
            lanes.group, lane, backend.copy_function, self._is_upload, self._piece_size, buffers
        )
        self._threads = settings.copy_threads
        self._helpers: list[threading.Thread] = []

    def programs(self, request: Request, writes: int = 0) -> Staged:
        """It must not keep them, since the collector cannot see a cycle through a program."""
        plain = Program(request, self._link, formats=b"qq", blocks=True, writes=writes)
        return Staged(plain, Program(request, self._convert, blocks=True, writes=writes))

    def _link(self, generation: int) -> Linked:
        self._start_helpers()
        assembler = Assembler(operands=1)
        arguments = assembler.operand(0), assembler.scalar(0), assembler.scalar(1)
        assembler.call("the copy", _lane.CREW_MOVE_BYTES, self._crew.address, *arguments)
        return assembler.link()

    def _convert(self, pointers: tuple[int, ...], values: list[Any]) -> None:
        self._start_helpers()
        host, dtype = values
        parts, errors = list(pieces(host, self._piece_size // dtype.itemsize)), []

        def convert(piece: int, buffer: int) -> None:
            _, part = parts[piece]
            staged = np.ndarray(part.shape, dtype, self._memory[buffer])
            target, source = (staged, part) if self._is_upload else (part, staged)
            try:
                np.copyto(target, source, casting="unsafe")
            except Exception as error:
                errors.append(error)

        starts = struct.pack(f"{len(parts)}q", *(first * dtype.itemsize for first, _ in parts))
        if code := self._crew.convert(pointers[0], host.size * dtype.itemsize, starts, convert):
            raise self._backend.call_error("the copy", code)
        if errors:
            raise errors[0]

    def _start_helpers(self) -> None:
        while len(self._helpers) < self._threads - 1:
            helper = threading.Thread(target=self._help, name="baracuda-copy", daemon=True)
            helper.start()
            self._helpers.append(helper)

    def _help(self) -> None:
        self._backend.enter_thread()
        self._crew.help()

    def close(self) -> None:
        """The lane must have ended."""
        self._crew.dismiss()
        for helper in self._helpers:
            helper.join()
        self._memory.clear()
