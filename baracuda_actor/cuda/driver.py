"""Calling the CUDA driver from Python, and finding its functions for the lanes."""

from typing import Any

from cuda.bindings import driver

from baracuda_protocol.errors import BaracudaError, OutOfMemoryError

_ABI_VERSION = 12_000


def call(function: Any, *arguments: Any) -> Any:
    """Calls a function of `cuda.bindings.driver`, and gives its first result if it has any."""
    code, *results = function(*arguments)
    if code:
        full = code == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        error = OutOfMemoryError if full else BaracudaError
        raise error(f"{function.__name__} failed with {describe(code)}")
    return results[0] if results else None


def describe(code: int) -> str:
    """Calls nothing, so the event loop may use it."""
    return next((known.name for known in driver.CUresult if known == code), f"error {code}")


def address_of(name: str) -> int:
    return int(call(driver.cuGetProcAddress, name.encode(), _ABI_VERSION, 0))
