"""Reads the header of a GGUF file. It all blocks, and so does importing this."""

import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from baracuda_actor.loaders.contents import Contents, Entry
from baracuda_protocol import dtypes
from baracuda_protocol.block_formats import FORMATS, MAX_COLUMNS, BlockFormat
from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout, Shape

_DTYPES = {
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
}
_MAGIC = b"GGUF"
_LENGTH = struct.Struct("<Q")
_ARRAY_HEAD = struct.Struct("<IQ")
"""The type of its items, and their number."""


def read(path: Path) -> Contents:
    with path.open("rb") as file:
        start = file.read(len(_MAGIC))
    if start != _MAGIC:
        raise InvalidRequestError("it is not a GGUF file" if start else "it is empty")
    try:
        reader = _Reader(path)
        fields = (one for one in reader.fields.values() if not one.name.startswith("GGUF."))
        return Contents(reader.entries, {one.name: _value(one) for one in fields})
    except InvalidRequestError:
        raise
    except (ValueError, KeyError, RecursionError) as error:
        raise InvalidRequestError(f"its header cannot be read: {error}") from None


class _Reader(gguf.GGUFReader):
    """The package's reader, made to notice the end of the file, and to take arrays whole.

    Item by item, a large vocabulary takes many seconds, and leaves so many objects that the garbage
    collector stops the event loop.
    """

    def _get(
        self, offset: int, dtype: Any, count: int = 1, override_order: Any = None
    ) -> np.ndarray[Any, Any]:
        if self.byte_order != "I":
            raise InvalidRequestError("it is big-endian, which is not supported")
        self._check_reaches(offset + np.dtype(dtype).itemsize * int(count), "its header")
        return np.asarray(super()._get(offset, dtype, count, override_order))

    def _check_reaches(self, end: int, what: str) -> None:
        if end > len(self.data):
            raise InvalidRequestError(
                f"it is cut off: {what} needs {end} bytes, but the file has {len(self.data)}"
            )

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        items, end = self._array(orig_offs)
        return end - orig_offs, [items], [0], [gguf.GGUFValueType.ARRAY]

    def _array(self, offset: int) -> tuple[list[Any], int]:
        """Its items, and where it ends."""
        code, count = _ARRAY_HEAD.unpack(self._get(offset, np.uint8, _ARRAY_HEAD.size).data)
        kind, offset = gguf.GGUFValueType(code), offset + _ARRAY_HEAD.size
        if kind in self.gguf_scalar_to_np:
            numbers = self._get(offset, self.gguf_scalar_to_np[kind], count)
            return numbers.tolist(), offset + numbers.nbytes
        if kind == gguf.GGUFValueType.STRING:
            return self._strings(offset, count)
        arrays = []
        for _ in range(count):
            inner, offset = self._array(offset)
            arrays.append(inner)
        return arrays, offset

    def _strings(self, offset: int, count: int) -> tuple[list[str], int]:
        data, strings = self.data.data, []
        for _ in range(count):
            start = offset + _LENGTH.size
            self._check_reaches(start, "its header")
            offset = start + _LENGTH.unpack_from(data, offset)[0]
            self._check_reaches(offset, "its header")
            strings.append(_text(data[start:offset]))
        return strings, offset

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        entries: dict[str, Entry] = {}
        for field in fields:
            entry = _entry(field, int(start_offs))
            if entries.setdefault(entry.name, entry) is not entry:
                raise InvalidRequestError(f"it has two tensors named {entry.name}")
            if entry.size:
                self._check_reaches(entry.start + entry.size, entry.name)
        self.entries = list(entries.values())


def _entry(field: gguf.ReaderField, data_start: int) -> Entry:
    """GGUF lists sizes from the innermost."""
    name, (sizes, code, offset) = field.name, field.parts[3:]
    shape, start = tuple(reversed(sizes.tolist())), data_start + offset.item()
    kind = _type_name(code.item())
    if kind in FORMATS:
        return _blocks(name, shape, start, FORMATS[kind])
    if kind not in _DTYPES:
        raise InvalidRequestError(f"{name} is in the format {kind}, which is not supported")
    layout = Layout.dense(shape, dtypes.named(_DTYPES[kind])).checked()
    return Entry(name, shape, layout.dtype, start, layout.nbytes)


def _blocks(name: str, shape: Shape, start: int, format: BlockFormat) -> Entry:
    *outer, columns = shape or (1,)
    if columns % format.weights or not 0 < columns <= MAX_COLUMNS:
        raise InvalidRequestError(
            f"{name} has rows of {columns} weights, which {format.name} blocks cannot hold"
        )
    shape = (*outer, format.file_row_bytes(columns))
    layout = Layout.dense(shape, dtypes.named("uint8")).checked()
    return Entry(name, shape, layout.dtype, start, layout.nbytes, format.name)


def _type_name(code: int) -> str:
    try:
        return gguf.GGMLQuantizationType(code).name
    except ValueError:
        return f"number {code}"


def _value(field: gguf.ReaderField) -> Any:
    if field.types[0] == gguf.GGUFValueType.STRING:
        return _text(field.parts[-1].data)
    return field.parts[-1] if field.types[0] == gguf.GGUFValueType.ARRAY else field.contents()


def _text(data: memoryview) -> str:
    """A token may be part of a character. Such bytes are kept, as Python keeps those of paths."""
    return str(data, "utf-8", "surrogateescape")
