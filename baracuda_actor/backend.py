"""What the runtime needs of a device, and the choice of one."""

import ctypes
import logging
import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Protocol

from baracuda_actor._lane import Program
from baracuda_actor.settings import Settings
from baracuda_protocol import Request
from baracuda_protocol.errors import BaracudaError, InvalidRequestError
from baracuda_protocol.layout import Layout

logger = logging.getLogger("baracuda_actor")

INSTALL_HINT = "install the cu13 extra, as in `pip install '.[cu13]'`"
_NO_GPU_CODES = (34, 100)  # CUDA_ERROR_STUB_LIBRARY, CUDA_ERROR_NO_DEVICE


class Backend(Protocol):
    """A device. Only `plan` and `describe_fault` are called on the event loop's thread."""

    device: str
    memory_size: int
    driver: bytes
    """The native `Driver`, which is empty if the host is the device."""
    lanes: bytes
    """For each lane: its stream, side stream, status ring and events."""
    copy_function: int
    """The address of `int copy(void *to, const void *from, size_t size, void *stream)`."""

    def enter_thread(self) -> None:
        """Lets the calling thread use the device."""

    def stream(self, lane: int) -> int: ...

    def plan(self, request: Request, results: Sequence[Layout]) -> Callable[[int], Program]:
        """Plans a request whose handles are their own indices. Gives its program for any lane."""

    def copy(self, to: int, source: int, size: int, lane: int) -> None:
        """Copies between pinned and device memory in the lane's order, and waits for that."""

    def pin(self, size: int) -> tuple[int, Callable[[], None]]:
        """New pinned memory: its address, and a function that frees it from any thread."""

    def describe_fault(self, code: int) -> str: ...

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


def open_backend(device: str, settings: Settings, lane_count: int) -> Backend:
    """Imports and starts a backend. This blocks."""
    gpus = 0 if device == "cpu" else count_gpus()
    if device == "cpu" or (device == "auto" and not gpus):
        from baracuda_actor.cpu.backend import CpuBackend

        if device == "auto":
            _announce_cpu()
        return CpuBackend(lane_count)
    ordinal = int(device.partition(":")[2] or 0)
    if ordinal >= gpus:
        raise InvalidRequestError(f"there is no {device!r}: this machine shows {gpus} GPUs")
    try:
        from baracuda_actor.cuda.backend import CudaBackend
    except ModuleNotFoundError as error:
        message = f"there is a GPU, but no module {error.name!r}: {INSTALL_HINT}"
        raise BaracudaError(message) from error
    return CudaBackend(ordinal, settings, lane_count)
