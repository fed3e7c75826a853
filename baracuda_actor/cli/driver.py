"""What the NVIDIA driver says of itself, asked directly so that no CUDA package is needed."""

import ctypes
from dataclasses import dataclass

from baracuda_protocol.errors import BaracudaError

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # Of CUdevice_attribute.


@dataclass(frozen=True)
class Gpu:
    device: str
    name: str
    memory_size: int
    capability: tuple[int, int]


class Driver:
    """Creating this raises `OSError` if there is no driver."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")

    def cuda_version(self) -> tuple[int, int]:
        """The newest CUDA that it supports."""
        version = self._integer("cuDriverGetVersion")
        return version // 1000, version % 1000 // 10

    def gpu(self, ordinal: int) -> Gpu:
        """The driver must have been started, as `count_gpus` does."""
        device = self._integer("cuDeviceGet", ordinal)
        name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
        self._call("cuDeviceGetName", name, len(name), device)
        self._call("cuDeviceTotalMem_v2", ctypes.pointer(memory), device)
        major = self._integer("cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
        minor = self._integer("cuDeviceGetAttribute", _CAPABILITY_MINOR, device)
        return Gpu(f"cuda:{ordinal}", name.value.decode(), memory.value, (major, minor))

    def _integer(self, function: str, *arguments: int) -> int:
        result = ctypes.c_int()
        self._call(function, ctypes.pointer(result), *arguments)
        return result.value

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._library, function)(*arguments):
            raise BaracudaError(f"the driver's {function} gave error {code}; check `nvidia-smi`")
