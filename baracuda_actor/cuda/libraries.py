"""cuBLAS, cuSOLVER and cuFFT: their functions, and the handles that each lane owns."""

import contextlib
import ctypes
import os
from collections import deque
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from cuda import pathfinder
from nvmath.bindings import cublas, cublasLt, cufft, cusolver, cusolverDn

from baracuda_protocol import dtypes
from baracuda_protocol.errors import BaracudaError, InvalidRequestError, OutOfMemoryError

_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5}
_DATA_TYPES |= {"int8": 3, "int32": 10, "bfloat16": 14, "float8_e4m3fn": 28, "float8_e5m2": 29}


ERRORS: tuple[type[Any], ...] = (
    cublas.cuBLASError,
    cublasLt.cuBLASLtError,
    cufft.cuFFTError,
    cusolver.cuSOLVERError,
)

# For each library, its status for a failed allocation and those for a bad or unsupported value.
_STATUSES = {
    "cublas": (3, (7, 15)),
    "cufft": (2, (4, 8, 16)),
    "cusolver": (2, (3, 9)),
    "launching": (2, (1, 701)),
}


def data_type(dtype: dtypes.DType) -> int:
    """The libraries' `cudaDataType`."""
    return _DATA_TYPES[dtypes.name_of(dtype)]


@cache
def _library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)


def address_of(function: str) -> int:
    name = next(n for n in ("cublasLt", "cublas", "cusolver", "cufft") if function.startswith(n))
    return _address(getattr(_library(name), function))


def _address(function: Any) -> int:
    return ctypes.c_void_p.from_buffer(function).value or 0


@cache
def load_libraries() -> None:
    """Loading holds the GIL for a long time, so it is done at the start and not on first use."""
    for name in ("cublasLt", "cublas", "cusolver", "cufft"):
        _library(name)
    cublasLt.get_version()
    cublas.get_property(0)
    cusolver.get_version()
    cusolverDn.destroy_params(cusolverDn.create_params())
    cufft.get_version()


def nvtx_functions() -> tuple[int, int]:
    """Push and pop, if a profiler has asked for ranges. Otherwise they would cost for nothing."""
    if not os.environ.get("NVTX_INJECTION64_PATH"):
        return 0, 0
    beside = Path(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
    library = ctypes.CDLL(str(beside.with_name("libnvtx3interop.so.1")))
    return _address(library.nvtxRangePushA), _address(library.nvtxRangePop)


def status_error(function: str, code: int) -> BaracudaError:
    """Tells a lack of memory, or a request that is refused, from a handle that has broken."""
    text = f"{function} gave status {code}"
    library = next((name for name in _STATUSES if function.lower().startswith(name)), "launching")
    no_memory, refusals = _STATUSES[library]
    if code == no_memory:
        return OutOfMemoryError(f"{text}: it has no room for its own tables")
    if code in refusals:
        return InvalidRequestError(f"{text}: it does not support these sizes or arguments")
    return BaracudaError(text)


class Handles:
    """One lane's handles, each made when the lane first needs it."""

    def __init__(self, stream: int) -> None:
        self.stream = stream
        self.generation = 1
        self._owned = contextlib.ExitStack()
        self._dropped = deque[Callable[[], object]]()

    def _own(self, handle: int, destroy: Callable[[int], object]) -> int:
        self._owned.callback(destroy, handle)
        return handle

    @cached_property
    def cublas_lt(self) -> int:
        return self._own(cublasLt.create(), cublasLt.destroy)

    @cached_property
    def cublas(self) -> int:
        handle = self._own(cublas.create(), cublas.destroy)
        cublas.set_stream(handle, self.stream)
        return handle

    @cached_property
    def cusolver(self) -> tuple[int, int]:
        """The handle and its parameters, which lead the arguments of the 64-bit routines."""
        handle = self._own(cusolverDn.create(), cusolverDn.destroy)
        cusolverDn.set_stream(handle, self.stream)
        return handle, self._own(cusolverDn.create_params(), cusolverDn.destroy_params)

    def lease(self, destroy: Callable[[], object]) -> object:
        """An object for a program to keep. Some time after it is dropped, `destroy` is called."""
        return _Lease(self._dropped, destroy)

    def destroy_dropped(self) -> None:
        while self._dropped:
            self._dropped.popleft()()

    def renew(self, generation: int) -> None:
        """Destroys the handles, so that each is made anew. The stream must be idle."""
        self.generation = generation
        for name in ("cublas_lt", "cublas", "cusolver"):
            vars(self).pop(name, None)
        with contextlib.suppress(Exception):  # They are broken, so this may well fail.
            self._owned.close()

    def close(self) -> None:
        self.destroy_dropped()
        self._owned.close()


class _Lease:
    def __init__(self, dropped: deque[Callable[[], object]], destroy: Callable[[], object]) -> None:
        self._dropped = dropped
        self._destroy = destroy

    def __del__(self) -> None:
        self._dropped.append(self._destroy)  # This may be the event loop, so no CUDA here.
