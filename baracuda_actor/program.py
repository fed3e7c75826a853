"""Lays out foreign calls in the form that a lane runs."""

import ctypes
import struct
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from baracuda_actor import _lane


class Slot(NamedTuple):
    """A word that the lane fills in for each command: an entry of its table, plus `addend`."""

    value: int
    addend: int = 0


Word: TypeAlias = int | Slot

_CALL_SIZE = struct.calcsize("QQ")
_Arguments = ctypes.c_uint64 * _lane.MAX_ARGUMENTS
_Function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * _lane.MAX_ARGUMENTS)


def moved(word: Word, by: int) -> Word:
    return Slot(word.value, word.addend + by) if isinstance(word, Slot) else word + by


class Linked(NamedTuple):
    calls: bytes
    patches: bytes
    scratch: int
    names: tuple[str, ...]
    resources: tuple[object, ...]
    """What the calls point to. The program keeps it for as long as a command may run."""
    cost: int = 0
    """Replaces the program's estimate, if that could not be made before linking."""

    def run(self) -> tuple[str, int] | None:
        """Makes the calls as they stand, with no patching. Gives one that failed, and its code."""
        calls = struct.iter_unpack("QQ", self.calls)
        for name, (function, arguments) in zip(self.names, calls, strict=True):
            if code := _Function(function)(*_Arguments.from_address(arguments)):
                return name, code
        return None

    def only(self, indices: Sequence[int]) -> "Linked":
        """With just these calls."""
        calls = b"".join(self.calls[_CALL_SIZE * i : _CALL_SIZE * (i + 1)] for i in indices)
        return self._replace(calls=calls, names=tuple(self.names[i] for i in indices))


class Assembler:
    """Collects the calls of one program."""

    def __init__(self, operands: int) -> None:
        self._operands = operands
        self._calls = bytearray()
        self._patches = bytearray()
        self._names: list[str] = []
        self._resources: list[object] = []

    def operand(self, index: int, offset: int = 0) -> Slot:
        return Slot(_lane.VALUE_OPERANDS + index, offset)

    def scalar(self, index: int, word: int = 0) -> Slot:
        return Slot(_lane.VALUE_OPERANDS + self._operands + 2 * index + word)

    def keep(self, resource: object) -> None:
        self._resources.append(resource)

    def block(self, words: Sequence[Word], length: int = 1) -> int:
        """The address of an array of at least `length` words, which starts with these."""
        block = (ctypes.c_uint64 * max(len(words), length))()
        address = ctypes.addressof(block)
        for index, word in enumerate(words):
            self._fill(address + 8 * index, word)
        self.keep(block)
        return address

    def room(self, size: int, alignment: int) -> int:
        """The address of aligned bytes, for one call to write and a later one to read."""
        address = self.block([], (size + alignment) // 8)
        return address + -address % alignment

    def _fill(self, address: int, word: Word) -> None:
        if isinstance(word, Slot):
            self._patches += struct.pack("QQq", address, *word)
        else:
            ctypes.c_uint64.from_address(address).value = word

    def adopt(self, part: Linked, table: Sequence[Word]) -> bool:
        """Takes over the arguments of another program, whose own table of values is `table`.

        Says whether any of them is still left for the lane to fill in.
        """
        before = len(self._patches)
        for address, value, addend in struct.iter_unpack("QQq", part.patches):
            self._fill(address, moved(table[value], addend))
        self.keep(part)
        return len(self._patches) > before

    def extend(self, part: Linked) -> None:
        """Adds the calls of a program that was adopted."""
        self._calls += part.calls
        self._names += part.names

    def call(self, name: str, function: int, *arguments: Word) -> None:
        """Adds a call to a C function that returns 0 for success."""
        self._calls += struct.pack("QQ", function, self.block(arguments, _lane.MAX_ARGUMENTS))
        self._names.append(name)

    def link(self, scratch: int = 0) -> Linked:
        calls, patches = bytes(self._calls), bytes(self._patches)
        return Linked(calls, patches, scratch, tuple(self._names), tuple(self._resources))
