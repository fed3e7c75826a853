"""What the runtime needs of a device, and the choice of one."""

import ctypes
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, Protocol

from baracuda_actor._lane import Program
from baracuda_actor.failure import logger
from baracuda_actor.pipelines.run import Run
from baracuda_actor.settings import Settings
from baracuda_protocol import Request
from baracuda_protocol.errors import BaracudaError, InvalidRequestError
from baracuda_protocol.layout import Layout

OLDEST_CAPABILITY = (8, 0)
OLDEST_CUDA = (13, 0)
INSTALL_HINT = (
    "install baracuda-actor with its cu13 extra, as in `pip install '.[cu13]'` in a clone"
)
_NO_GPU_CODES = (34, 100)  # CUDA_ERROR_STUB_LIBRARY, CUDA_ERROR_NO_DEVICE


class Backend(Protocol):
    """A device. The event loop's thread uses it only to plan, and to word errors."""

    device: str
    memory_size: int
    driver: bytes
    """The native `Driver`, which is empty if the host is the device."""
    lanes: bytes
    """For each lane: its stream, side stream, status ring and events."""
    nvtx: tuple[int, int]
    """The addresses of `nvtxRangePushA` and `nvtxRangePop`, or zeros."""
    counts: Counter[str]
    """How many links, compiles and loads there have been."""
    copy_function: int
    """The address of `int copy(void *to, const void *from, size_t size, void *stream)`."""

    def enter_thread(self) -> None:
        """Lets the calling thread use the device."""

    def stream(self, lane: int) -> int: ...

    def plan(self, request: Request, results: Sequence[Layout]) -> Callable[[int], Program]:
        """Plans a request whose handles are their own indices. Gives its program for any lane."""

    def graph_program(self, run: Run, lane: int) -> Program:
        """The program of a whole graph. Its passes, plans and captures are left to the lane."""

    def new_event(self) -> int:
        """One that a thread spins on, and that has nothing to wait for yet."""

    def synchronize(self, lane: int) -> None:
        """Waits for what the lane's stream holds."""

    def pin(self, size: int) -> tuple[int, Callable[[], None]]:
        """New pinned memory: its address, and a function that frees it from any thread."""

    def register(self, address: int, size: int) -> Callable[[], None]:
        """Pins memory that is mapped already. Gives a function that undoes it from any thread."""

    def describe_fault(self, code: int) -> str: ...

    def call_error(self, name: str, code: int) -> BaracudaError:
        """What a foreign call's status means."""

    def foreign_scope(self, lane: int) -> AbstractContextManager[object]:
        """Makes the lane's stream current for the arrays that `foreign_array` gives."""

    def foreign_array(self, layout: Layout, address: int, owner: object) -> Any:
        """A CuPy or NumPy array over this memory, which keeps `owner` alive."""

    def follow_stream(self, stream: int, lane: int) -> None:
        """Makes the lane's stream wait for what another library's stream holds now."""

    def wait_for_others(self, any_stream: bool) -> None:
        """Waits for what the default stream holds now, or for what any stream does."""

    def free(self, address: int) -> None:
        """Frees a storage that has outlived the backend."""

    def wait_idle(self) -> None:
        """Waits until the lanes' streams, and their callbacks, have run out."""

    def close(self) -> None: ...


def check_device_name(device: str) -> None:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", device):
        raise InvalidRequestError(f"device must be 'auto', 'cpu' or like 'cuda:0', not {device!r}")


def count_gpus() -> int:
    """Asks the driver itself, so that a GPU is noticed even without the CUDA packages."""
    # With the default of 8 hardware queues, unrelated streams would wait for each other.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    # That would also give each copy engine 32, which doubles the time to make a context.
    os.environ.setdefault("CUDA_DEVICE_MAX_COPY_CONNECTIONS", "8")
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    code = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if code and code not in _NO_GPU_CODES:
        raise BaracudaError(
            f"the CUDA driver did not start (error {code}); check `nvidia-smi`, and that this "
            "process was not forked from one that had used CUDA, or pass device='cpu'"
        )
    return count.value


@cache
def _announce_cpu() -> None:
    logger.warning("No GPU was found, so baracuda-actor is using its CPU backend")


def open_backend(device: str, settings: Settings, priorities: Sequence[int]) -> Backend:
    """Imports and starts a backend, with a lane of each priority. This blocks."""
    gpus = 0 if device == "cpu" else count_gpus()
    if device == "cpu" or (device == "auto" and not gpus):
        from baracuda_actor.cpu.backend import CpuBackend

        if device == "auto":
            _announce_cpu()
        return CpuBackend(len(priorities))
    ordinal = int(device.partition(":")[2] or 0)
    if ordinal >= gpus:
        raise InvalidRequestError(f"there is no {device!r}: this machine shows {gpus} GPUs")
    try:
        from baracuda_actor.cuda.backend import CudaBackend
    except ModuleNotFoundError as error:
        message = f"there is a GPU, but no module {error.name!r}: {INSTALL_HINT}"
        raise BaracudaError(message) from error
    return CudaBackend(ordinal, settings, priorities)
