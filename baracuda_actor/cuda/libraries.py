"""cuBLAS, cuSOLVER and cuFFT: their functions, and the handles that each lane owns."""

import ctypes
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, cached_property

from cuda import pathfinder
from nvmath.bindings import cublas, cublasLt, cufft, cusolver, cusolverDn

from baracuda_protocol import dtypes

_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5}
_DATA_TYPES |= {"bfloat16": 14}


def data_type(dtype: dtypes.DType) -> int:
    """The libraries' `cudaDataType`."""
    return _DATA_TYPES[dtypes.name_of(dtype)]


@cache
def _library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path)


def address_of(function: str) -> int:
    name = next(n for n in ("cublasLt", "cublas", "cusolver", "cufft") if function.startswith(n))
    return ctypes.c_void_p.from_buffer(getattr(_library(name), function)).value or 0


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


class Handles:
    """One lane's handles, each made when the lane first needs it."""

    def __init__(self, stream: int) -> None:
        self.stream = stream
        self._owned = ExitStack()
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

    def close(self) -> None:
        self.destroy_dropped()
        self._owned.close()


class _Lease:
    def __init__(self, dropped: deque[Callable[[], object]], destroy: Callable[[], object]) -> None:
        self._dropped = dropped
        self._destroy = destroy

    def __del__(self) -> None:
        self._dropped.append(self._destroy)  # This may be the event loop, so no CUDA here.
