"""Memory that a test and its workers map at one address, so that a latch works across them.

`setup` is the workers' side. Importing this also defines the messages that tests send them.
"""

import ctypes
import functools
import mmap
import os

import numpy as np

import tests.extending.kernels
import tests.latch

_ADDRESS, _SIZE = 0x4242_0000_0000, 2**22
_PATH = "BARACUDA_TEST_LATCHES"


def _map(descriptor):
    call = ctypes.CDLL(None).mmap
    call.restype = ctypes.c_void_p
    call.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    access = mmap.PROT_READ | mmap.PROT_WRITE
    assert call(_ADDRESS, _SIZE, access, mmap.MAP_SHARED, descriptor, 0) == _ADDRESS


@functools.cache
def blocks():
    """Yields the memory of one `Latches` after another. Call it before starting a worker."""
    descriptor = os.memfd_create("latches")
    os.ftruncate(descriptor, _SIZE)
    os.environ[_PATH] = f"/proc/{os.getpid()}/fd/{descriptor}"
    _map(descriptor)
    memory = (ctypes.c_char * _SIZE).from_address(_ADDRESS)
    return iter(np.frombuffer(memory, np.int32).reshape(-1, 64, 2))


async def setup(gpu):
    _map(os.open(os.environ[_PATH], os.O_RDWR))
    if gpu.device != "cpu":
        from cuda.bindings import driver

        from baracuda_actor.cuda.driver import call

        gpu._running().lanes.backend.enter_thread()
        call(driver.cuMemHostRegister, _ADDRESS, _SIZE, driver.CU_MEMHOSTREGISTER_DEVICEMAP)
        tests.latch.device_shift = (
            int(call(driver.cuMemHostGetDevicePointer, _ADDRESS, 0)) - _ADDRESS
        )
