"""Opens a safetensors file, and finds its tensors. It all blocks.

The package checks the file. It is not asked for values, since it holds the GIL while it reads, and
gives NumPy no bfloat16.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from baracuda_actor.loaders.contents import Contents, Entry
from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout

_LENGTH_SIZE = 8
"""A file opens with the length of its header."""
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32)},
}


@contextlib.contextmanager
def opened(path: Path, expected: str) -> Iterator[tuple[Any, int]]:
    """The package's view of the file, and where its data starts. Refusals name the `expected`."""
    import safetensors

    start = _data_start(path, expected)
    opener: Any = safetensors.safe_open
    try:
        with opener(path, "numpy") as file:
            yield file, start
    except safetensors.SafetensorError as error:
        raise InvalidRequestError(f"it is cut off or damaged: {error}") from None


def _data_start(path: Path, expected: str) -> int:
    """Opening it here also gives a proper `OSError`, which safetensors does not."""
    with path.open("rb") as file:
        start = file.read(_LENGTH_SIZE + 1)
    if not start:
        raise InvalidRequestError("it is empty")
    if len(start) <= _LENGTH_SIZE:
        raise InvalidRequestError(f"it is cut off, or is not {expected}")
    if not start.endswith(b"{"):
        raise InvalidRequestError(f"it is not {expected}, nor any safetensors file")
    return _LENGTH_SIZE + int.from_bytes(start[:_LENGTH_SIZE], "little")


def read(path: Path) -> Contents:
    entries = []
    with opened(path, "a model's weights") as (file, start):
        for name in file.offset_keys():  # The package has checked that they leave no gaps.
            entries.append(_entry(name, file.get_slice(name), start))
            start += entries[-1].size
        return Contents(entries, file.metadata() or {})


def _entry(name: str, stored: Any, start: int) -> Entry:
    if (kind := stored.get_dtype()) not in _DTYPES:
        raise InvalidRequestError(f"{name} is {kind}, which is not supported")
    layout = Layout.dense(tuple(stored.get_shape()), dtypes.named(_DTYPES[kind])).checked()
    return Entry(name, layout.shape, layout.dtype, start, layout.nbytes)
