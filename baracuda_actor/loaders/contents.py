"""What the header of a model file says, in the same terms for every kind of file."""

from typing import Any, NamedTuple

from baracuda_protocol.dtypes import DType


class Entry(NamedTuple):
    """One tensor, and the `size` bytes of the file that hold it."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    start: int
    size: int
    block_format: str | None = None
    """If it has one, `shape` and `dtype` are those of the bytes of its blocks."""


class Contents(NamedTuple):
    entries: list[Entry]
    metadata: dict[str, Any]
