"""A plan, and the builder that planners write it with."""

import math
import struct
from collections.abc import Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from baracuda_protocol import Request, dtypes
from baracuda_protocol.dtypes import DType
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.fields import as_dtype
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.rules import check_results
from kernels_cuda import tensor_maps
from kernels_cuda.calls import (
    SCRATCH,
    STATUS,
    Call,
    Launch,
    Pointer,
    ScalarWord,
    SolverCall,
    SourceLaunch,
    TensorMap,
    Word,
)
from kernels_cuda.geometry import ceil_div, three_dimensional
from kernels_cuda.kernel import MAP_PARAMETER, Kernel, Parameter, SourceKernel

MAX_BLOCKS = 2**31 - 1
SCRATCH_ALIGNMENT = 256
UNKNOWN_FLOPS = 10**15
"""A command whose cost is unknown must not pass for a quick one."""


class Plan(NamedTuple):
    calls: tuple[Call, ...]
    scratch: int
    formats: bytes
    """How each per-call number is packed into its two words."""
    checked: bool
    """Whether a kernel may set the status word."""
    bytes_moved: int
    flops: int

    def kernels(self) -> list[Kernel | SourceKernel]:
        return [call.kernel for call in self.calls if isinstance(call, Launch | SourceLaunch)]

    def may_wait(self) -> bool:
        """Whether it has a call that may wait on the host, and so cannot be captured."""
        return any(isinstance(call, SolverCall) for call in self.calls)


class Buffer(NamedTuple):
    """A layout over one of the plan's operands, or over its scratch space."""

    layout: Layout
    start: Pointer

    @property
    def pointer(self) -> Pointer:
        return self.start.moved(self.layout.byte_offset)

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    def view(self, layout: Layout) -> "Buffer":
        return Buffer(layout, self.start)

    def strided(self) -> list[Word]:
        """The words of a kernel's `Strided`."""
        return [self.pointer, *self.layout.strides]


class Constant(NamedTuple):
    """A number that reaches a kernel in its parameters, as `stored`, and is rounded to `dtype`."""

    words: tuple[Word, Word]
    stored: DType
    dtype: DType

    @classmethod
    def of(cls, value: float, dtype: DType) -> "Constant":
        return cls(
            (value, 0), dtypes.named("int64" if isinstance(value, int) else "float64"), dtype
        )


class Builder:
    """Collects the calls for one request, whose tensors' handles are their slots."""

    def __init__(
        self, request: Request, results: Sequence[Layout], is_hopper: bool = False
    ) -> None:
        check_results(request, results)
        self.is_hopper = is_hopper
        """Whether it may use what only that architecture has."""
        self._request = request
        inputs = [tensor.layout for tensor in request.tensors()]
        first = 0 if request.in_place else len(inputs)
        self.results = [Buffer(layout, Pointer(first + i)) for i, layout in enumerate(results)]
        self.flops = 0
        self._bytes_moved = sum(layout.nbytes for layout in [*inputs, *results])
        self._calls: list[Call] = []
        self._scratch = 0
        self._formats = dict.fromkeys(request.scalar_names(), "x")
        self._checked = False

    def tensor(self, operand: Operand) -> Buffer:
        return Buffer(operand.layout, Pointer(operand.handle))

    def scalar(self, name: str, dtype: Any) -> Constant:
        """The per-call number in a field, as `dtype`."""
        if name not in self._formats:
            raise InvalidRequestError(f"{name!r} is not a field of type `Scalar`")
        dtype = as_dtype(dtype)
        wide = dtypes.widened(dtype)
        if isinstance(getattr(self._request, name), int) and dtypes.is_exact(wide):
            self._formats[name], stored = "q", dtypes.named("int64")
        elif dtypes.name_of(wide) in ("float32", "complex64"):
            self._formats[name], stored = "f", wide
        else:
            self._formats[name], stored = "d", dtypes.named("complex128")
        index = list(self._formats).index(name)
        return Constant((ScalarWord(index, 0), ScalarWord(index, 1)), stored, dtype)

    def scratch(self, shape: Sequence[int], dtype: Any) -> Buffer:
        buffer = Buffer(Layout.dense(shape, as_dtype(dtype)), Pointer(SCRATCH, self._scratch))
        self._scratch += ceil_div(buffer.layout.nbytes, SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT
        self._bytes_moved += 2 * buffer.layout.nbytes
        return buffer

    def status(self) -> Pointer:
        self._checked = True
        return Pointer(STATUS)

    def tensor_map(
        self,
        buffer: Buffer,
        box: Sequence[int],
        *,
        swizzle: int = 0,
        window: Sequence[int] = (),
        padding: Sequence[int] = (),
        stride: Sequence[int] = (),
    ) -> TensorMap:
        """Lets a kernel copy such boxes by TMA. `swizzle` is 0, or the bytes in a box's row.

        With a `window` it is an im2col map, whose box is a number of pixels and one of channels.
        """
        if not self.is_hopper:
            raise InvalidRequestError(
                "tensor maps need a GPU of compute capability 9.0, with `portable_kernels` off"
            )
        return tensor_maps.describe(
            buffer.pointer,
            buffer.layout,
            box,
            swizzle,
            window=window,
            padding=padding,
            stride=stride,
        )

    def add(self, call: Call) -> None:
        self._calls.append(call)

    def launch(
        self,
        headers: Sequence[str],
        struct: str,
        words: Sequence[Word],
        *,
        blocks: int,
        threads: int,
        shared: int = 0,
        preamble: str = "",
        resident: int = 0,
        cluster: int = 1,
        maps: Sequence[TensorMap] = (),
        persistent: bool = False,
    ) -> None:
        """A persistent kernel may get fewer blocks, and so must step by `gridDim.x`."""
        if blocks > MAX_BLOCKS:
            raise InvalidRequestError("the tensors are too large for one kernel")
        if blocks:
            kernel = Kernel(
                tuple(headers), struct, len(words), threads, shared, preamble, resident, cluster
            )._replace(maps=len(maps))
            self.add(Launch(kernel, blocks, tuple(words), tuple(maps), persistent))

    def launch_source(
        self,
        source: str,
        name: str,
        arguments: Sequence[Buffer | TensorMap | Constant | np.generic],
        *,
        grid: int | Sequence[int],
        block: int | Sequence[int] = 256,
        shared: int = 0,
    ) -> None:
        """Launches the `__global__` function `name`, which must take exactly these arguments.

        A buffer is passed as the address of its first element. A number is a per-call one, from
        `scalar`, or a NumPy scalar.
        """
        if not (name.isascii() and name.isidentifier()):
            raise InvalidRequestError(f"{name!r} is not the name of a function")
        blocks, threads = three_dimensional(grid, "grid"), three_dimensional(block, "block")
        grid_fits = blocks[0] <= MAX_BLOCKS and max(blocks[1:]) <= 65_535
        if not (grid_fits and 0 < math.prod(threads) <= 1024 and threads[2] <= 64):
            raise InvalidRequestError(f"CUDA cannot launch {blocks} blocks of {threads} threads")
        if not isinstance(shared, int) or not 0 <= shared < 2**20:
            raise InvalidRequestError(
                f"shared={shared!r} is not a size that shared memory can have"
            )
        words = tuple(one if isinstance(one, TensorMap) else _words_of(one) for one in arguments)
        parameters = tuple(map(_parameter_of, arguments))
        if MAP_PARAMETER in parameters:
            tensor_maps.check_never_copied(source)
        self.flops = UNKNOWN_FLOPS
        if math.prod(blocks):
            kernel = SourceKernel(source, name, parameters, math.prod(threads), shared)
            self.add(SourceLaunch(kernel, blocks, threads, words))

    def finish(self) -> Plan:
        formats = "".join(self._formats.values()).encode()
        calls = tuple(self._calls)
        return Plan(calls, self._scratch, formats, self._checked, self._bytes_moved, self.flops)


def _parameter_of(argument: Buffer | TensorMap | Constant | np.generic) -> Parameter:
    if isinstance(argument, TensorMap):
        return MAP_PARAMETER
    return Parameter.of(argument.dtype, isinstance(argument, Buffer))


def _words_of(argument: object) -> tuple[Word, ...]:
    if isinstance(argument, Buffer):
        return (argument.pointer,)
    if isinstance(argument, Constant):
        # The kernel reads the first bytes of what is stored, with no conversion.
        stored, dtype = argument.stored, argument.dtype
        if dtypes.is_exact(stored) != dtypes.is_exact(dtype) or dtypes.widened(dtype) != dtype:
            raise InvalidRequestError(f"a kernel cannot take this number as {dtype}")
        return argument.words
    if isinstance(argument, np.generic):
        return struct.unpack("2Q", argument.tobytes().ljust(16, b"\0"))
    raise InvalidRequestError(f"{argument!r} has no C type; pass one such as `numpy.int64(n)`")


@singledispatch
def planner(request: Request, builder: Builder) -> None:
    """Adds the calls that compute `builder.results`. Each family registers its own."""
    raise InvalidRequestError("it has no CUDA plan; register one with `kernels_cuda.planner`")
