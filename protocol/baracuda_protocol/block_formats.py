"""GGUF's block formats, and how a row of their blocks is stored. See docs/quantised.md."""

from typing import NamedTuple

UNIT = 32
"""So many neighbouring weights are stored and decoded together."""
MAX_COLUMNS = 2**30
MAX_GROWTH = 1.05


class BlockFormat(NamedTuple):
    name: str
    weights: int
    """In one block."""
    file_bytes: int
    """Of one block, in a GGUF file."""
    fields: tuple[int, ...]
    """The widths of the parts into which each weight's code is split, lowest bits first."""
    header_bytes: int
    """The floating-point factors of one block."""

    def planes(self, columns: int) -> list[int]:
        """The bytes of a stored row's parts: codes, the scales of units if any, and headers."""
        units = columns // UNIT
        codes = [16, 16] if self.fields == (8,) else [UNIT * bits // 8 for bits in self.fields]
        has_scales = self.weights > UNIT and self.fields != (8,)
        headers = columns // self.weights * self.header_bytes
        return [*(units * size for size in codes), 2 * units * has_scales, headers]

    def file_row_bytes(self, columns: int) -> int:
        return columns // self.weights * self.file_bytes

    def row_bytes(self, columns: int) -> int:
        """Padded so that the widest loads are aligned, unless the row would then grow too much."""
        size, widest = sum(self.planes(columns)), self.planes(UNIT)[0]
        padded = size + -size % widest
        return padded if padded <= MAX_GROWTH * self.file_row_bytes(columns) else size


FORMATS = {
    one.name: one
    for one in (
        BlockFormat("Q4_0", 32, 18, (4,), 2),
        BlockFormat("Q4_1", 32, 20, (4,), 4),
        BlockFormat("Q5_0", 32, 22, (4, 1), 2),
        BlockFormat("Q5_1", 32, 24, (4, 1), 4),
        BlockFormat("Q8_0", 32, 34, (8,), 2),
        BlockFormat("Q2_K", 256, 84, (2,), 4),
        BlockFormat("Q3_K", 256, 110, (2, 1), 2),
        BlockFormat("Q4_K", 256, 144, (4,), 4),
        BlockFormat("Q5_K", 256, 176, (4, 1), 4),
        BlockFormat("Q6_K", 256, 210, (4, 2), 2),
        BlockFormat("Q8_K", 256, 292, (8,), 4),
    )
}


class Packing(NamedTuple):
    """What one element of a packed tensor is: a whole row of weights."""

    format: BlockFormat
    columns: int

    @classmethod
    def parse(cls, name: str) -> "Packing | None":
        """From a name such as `Q4_0x4096`."""
        prefix, _, digits = name.partition("x")
        if prefix not in FORMATS or not (digits.isascii() and digits.isdigit()) or digits[10:]:
            return None
        found = cls(FORMATS[prefix], int(digits))
        is_whole = 0 < found.columns <= MAX_COLUMNS and not found.columns % found.format.weights
        return found if is_whole and found.name == name else None

    @property
    def name(self) -> str:
        return f"{self.format.name}x{self.columns}"

    @property
    def row_bytes(self) -> int:
        return self.format.row_bytes(self.columns)
