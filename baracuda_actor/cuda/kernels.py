"""Gets kernels ready: compiled in helper threads, and then loaded by the lane that needs them."""

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

from cuda.bindings import driver

from baracuda_actor.cuda.driver import call
from baracuda_actor.settings import Settings
from baracuda_protocol.errors import InvalidRequestError
from kernels_cuda.compiler import Compiler
from kernels_cuda.kernel import Kernel as TemplateKernel
from kernels_cuda.kernel import SourceKernel

Kernel: TypeAlias = TemplateKernel | SourceKernel

_MAX_COMPILERS = 8

_loaded: dict[tuple[int, Kernel], int] = {}
"""By device. Unloading would stall it, so users' kernels stay for good too."""


class Kernels:
    def __init__(self, ordinal: int, compiler: Compiler, settings: Settings) -> None:
        self.is_hopper = compiler.architecture == "sm_90" and not settings.portable_kernels
        self.gemm_candidates = settings.gemm_candidates
        count = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
        gpu = call(driver.cuDeviceGet, ordinal)
        self.multiprocessors: int = call(driver.cuDeviceGetAttribute, count, gpu)
        self._ordinal = ordinal
        self.compiler = compiler
        workers = min(len(os.sched_getaffinity(0)), _MAX_COMPILERS)
        self._pool = ThreadPoolExecutor(workers, "baracuda-compile")
        self._cubins: dict[Kernel, Future[bytes]] = {}
        self._loading = threading.Lock()

    def request(self, kernel: Kernel) -> None:
        """Starts compiling, so that the kernels of a chain of ops compile side by side."""
        if (self._ordinal, kernel) not in _loaded and kernel not in self._cubins:
            self._cubins[kernel] = self._pool.submit(self.compiler.cubin, kernel.source())

    def function(self, kernel: Kernel) -> int:
        """The `CUfunction` of a kernel that was requested. This blocks."""
        key = (self._ordinal, kernel)
        if key not in _loaded:
            cubin = self._cubins[kernel].result()
            with self._loading:
                if key not in _loaded:
                    _loaded[key] = _load(kernel, cubin)
                    self.compiler.counts["loads"] += 1
        return _loaded[key]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _load(kernel: Kernel, cubin: bytes) -> int:
    symbol = kernel.symbol(cubin)
    module = call(driver.cuModuleLoadData, cubin)
    try:
        function = call(driver.cuModuleGetFunction, module, symbol)
        _fit(kernel, function)
    except Exception:
        driver.cuModuleUnload(module)
        raise
    return int(function)


def _fit(kernel: Kernel, function: Any) -> None:
    """A launch that the driver refused would count against the actor, and not the request."""
    names = driver.CUfunction_attribute
    most = call(driver.cuFuncGetAttribute, names.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function)
    if kernel.threads > most:
        raise InvalidRequestError(f"a block of {kernel.name} can have at most {most} threads")
    limit = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    if kernel.shared and driver.cuFuncSetAttribute(function, limit, kernel.shared)[0]:
        raise InvalidRequestError(f"this GPU has no {kernel.shared} bytes of shared memory")
