"""Turns a plan's calls into one lane's foreign calls. It runs on that lane, once for each plan."""

import struct
from collections.abc import Callable, Sequence
from functools import cache, partial, singledispatch

from baracuda_actor import _lane
from baracuda_actor.cuda import driver, libraries, tensor_maps
from baracuda_actor.cuda.kernels import Kernel, Kernels
from baracuda_actor.cuda.libraries import Handles
from baracuda_actor.program import Assembler, Linked, Slot
from baracuda_actor.program import Word as NativeWord
from kernels_cuda.calls import (
    SCRATCH,
    STATUS,
    Launch,
    Pointer,
    ScalarWord,
    SourceLaunch,
    TensorMap,
    Word,
)
from kernels_cuda.plan import Plan

_RESERVED_VALUES = {SCRATCH: _lane.VALUE_SCRATCH, STATUS: _lane.VALUE_STATUS}
_MAY_START_EARLY = (6, 1, *[0] * 7)
"""The words of a `CUlaunchAttribute` that turns on programmatic stream serialisation."""


class Linker:
    def __init__(self, plan: Plan, operands: int, handles: Handles, kernels: Kernels) -> None:
        self.handles = handles
        self.kernels = kernels
        self.assembler = Assembler(operands)
        self.kernel_node: list[int] | None = None
        """Its latest launch, as the words of a `CUDA_KERNEL_NODE_PARAMS`."""
        self.mapped: list[NativeWord] = []
        """The address in each tensor map that it encodes."""
        self._plan = plan
        self._workspace = 0

    def link(self) -> Linked:
        self.handles.destroy_dropped()
        try:
            for call in self._plan.calls:
                emit(call, self)
        except libraries.ERRORS as error:
            raise libraries.status_error(type(error).__name__, error.status) from error
        return self.assembler.link(self._plan.scratch + self._workspace)

    def call(self, function: str, *arguments: Word) -> None:
        """Adds a call to a function of a library."""
        address = libraries.address_of(function)
        self.assembler.call(function, address, *map(self._resolve, arguments))

    def block(self, *words: Word) -> int:
        """The address of these words, for an argument that is passed by reference."""
        return self.assembler.block([self._resolve(word) for word in words])

    def maps(self, maps: Sequence[TensorMap]) -> int:
        """Adds a call to encode each one. Gives the address at which they then lie, in order."""
        start = self.assembler.room(len(maps) * tensor_maps.SIZE, tensor_maps.SIZE)
        for index, one in enumerate(maps):
            self.mapped.append(address := self._resolve(one.pointer))
            name, arguments = tensor_maps.encoding(one, address, self.block)
            place = start + index * tensor_maps.SIZE
            self.assembler.call(name, _driver_function(name), place, *arguments)
        return start

    def workspace(self, size: int) -> Word:
        """Device memory for one call, after the plan's own scratch space."""
        self._workspace = max(self._workspace, size)
        return Pointer(SCRATCH, self._plan.scratch) if size else 0

    def own(self, resource: int, destroy: Callable[[int], object]) -> int:
        """Ties a library's descriptor or plan to the life of the program."""
        self.assembler.keep(self.handles.lease(partial(destroy, resource)))
        return resource

    def _resolve(self, word: Word) -> NativeWord:
        if isinstance(word, Pointer):
            if word.slot in _RESERVED_VALUES:
                return Slot(_RESERVED_VALUES[word.slot], word.offset)
            return self.assembler.operand(*word)
        if isinstance(word, ScalarWord):
            return self.assembler.scalar(*word)
        return (
            int.from_bytes(struct.pack("<d", word), "little") if type(word) is float else int(word)
        )


@singledispatch
def emit(call: object, linker: Linker) -> None:
    """Adds the foreign calls for one call of a plan. Each library registers its own."""
    raise TypeError(f"no library runs {type(call).__name__}")


@cache
def _driver_function(name: str) -> int:
    return driver.address_of(name)


@emit.register
def _launch(call: Launch, linker: Linker) -> None:
    kernel, blocks, arguments = call.kernel, call.blocks, [linker.block(*call.words)]
    if call.persistent:
        blocks = min(blocks, linker.kernels.multiprocessors // kernel.cluster * kernel.cluster)
    if call.maps:
        arguments.append(linker.maps(call.maps))
    geometry = (blocks, 1, 1, kernel.threads, 1, 1)
    _add_launch(linker, kernel, geometry, arguments, starts_early=linker.kernels.is_hopper)


@emit.register
def _launch_source(call: SourceLaunch, linker: Linker) -> None:
    arguments = [
        linker.maps([one]) if isinstance(one, TensorMap) else linker.block(*one)
        for one in call.arguments
    ]
    _add_launch(linker, call.kernel, (*call.grid, *call.block), arguments, starts_early=False)


def _add_launch(
    linker: Linker,
    kernel: Kernel,
    geometry: Sequence[int],
    arguments: Sequence[int],
    starts_early: bool,
) -> None:
    """Each argument is given by its address. A kernel that starts early must `await_turn`."""
    function, sizes = linker.kernels.function(kernel), (*geometry, kernel.shared)
    parameters, attributes = linker.block(*arguments), linker.block(*_MAY_START_EARLY)
    linker.kernel_node = _words(struct.pack("Q7IQQQQ", function, *sizes, parameters, 0, 0, 0))
    config = struct.pack("7IQQQ", *sizes, linker.handles.stream, attributes, starts_early)
    rest = (linker.block(*_words(config)), function, parameters, 0)
    linker.assembler.call(f"launching {kernel.name}", _driver_function("cuLaunchKernelEx"), *rest)


def _words(packed: bytes) -> list[int]:
    return list(memoryview(packed).cast("Q"))
