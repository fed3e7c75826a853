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


class Linked(NamedTuple):
    calls: bytes
    patches: bytes
    scratch: int
    names: tuple[str, ...]
    resources: tuple[object, ...]
    """What the calls point to. The program keeps it for as long as a command may run."""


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
            if isinstance(word, Slot):
                self._patches += struct.pack("QQq", address + 8 * index, *word)
            else:
                block[index] = word
        self.keep(block)
        return address

    def call(self, name: str, function: int, *arguments: Word) -> None:
        """Adds a call to a C function that returns 0 for success."""
        self._calls += struct.pack("QQ", function, self.block(arguments, _lane.MAX_ARGUMENTS))
        self._names.append(name)

    def link(self, scratch: int = 0) -> Linked:
        calls, patches = bytes(self._calls), bytes(self._patches)
        return Linked(calls, patches, scratch, tuple(self._names), tuple(self._resources))
