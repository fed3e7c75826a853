"""The scoreboard as a picture: a line for each group, and a dot for each row that has a peer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape

from benchmarks.row import Row

LEFT, DECADE, LINE = 170, 170, 26
TICKS = (0.5, 1, 2, 5, 10, 100, 1000)
COLOURS = {True: "#2a78b5", False: "#d1392b"}
CAPTION = "Our ratio to the peer; more is better. Red misses its target."


def _across(ratio: float) -> int:
    return round(LEFT + DECADE * math.log10(ratio / TICKS[0]))


def _text(x: int, y: int, anchor: str, words: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def _axis(bottom: int) -> Iterator[str]:
    for tick in TICKS:
        colour = "#555" if tick == 1 else "#ddd"
        yield f'<path d="M{_across(tick)} {LINE + 10}V{bottom}" stroke="{colour}"/>'
        yield _text(_across(tick), bottom + 18, "middle", f"{tick:,}x")


def _dots(rows: Sequence[Row], y: int) -> Iterator[str]:
    """Misses come last, so that nothing covers them."""
    for row in sorted(rows, key=lambda row: not row.met):
        x, colour = _across(min(max(row.ratio, 0.4), 2500)), COLOURS[row.met]
        yield f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}" fill-opacity="0.7"/>'


def svg(groups: Mapping[str, Sequence[Row]]) -> str:
    drawn = {name: [row for row in rows if row.ratio] for name, rows in groups.items()}
    drawn = {name: rows for name, rows in drawn.items() if rows}
    bottom = LINE * (len(drawn) + 2)
    size = f'width="{_across(3000)}" height="{bottom + 30}"'
    parts = [f'<rect {size} fill="white"/>', _text(LEFT, 20, "start", CAPTION), *_axis(bottom)]
    for line, (name, rows) in enumerate(drawn.items(), 2):
        parts += [_text(LEFT - 24, LINE * line + 4, "end", name), *_dots(rows, LINE * line)]
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([start, *parts, "</svg>\n"])
