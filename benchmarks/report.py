"""A run's results as a table, and as the page of the manual."""

from pathlib import Path
from typing import Any

from benchmarks import chart
from benchmarks.row import Row

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
START, END = "<!-- results -->", "<!-- end of results -->"
_HEADINGS = ["", "unit", "ours", "peer", "ratio", "target", "of a copy", "target", "met"]
_VERDICTS = {True: "yes", False: "NO"}


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    if 0.99 < value < 1:
        return f"{value:.6f}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cells(row: Row) -> list[str]:
    ratio = "" if row.ratio is None else f"{row.ratio:.2f}x"
    bound = "at least" if row.higher_is_better else "at most"
    target = f"{bound} {row.target}" if row.ratio is None else f"{row.target}x"
    shares = ["" if share is None else f"{share:.0%}" for share in row.share or (None, None)]
    is_judged = row.target is not None or shares[1]
    verdict = [
        "" if row.target is None else target,
        *shares,
        _VERDICTS[row.met] if is_judged else "",
    ]
    return [row.name, row.unit, _figure(row.ours), _figure(row.peer), ratio, *verdict]


def table(run: dict[str, Any]) -> str:
    """Markdown, padded so that it also reads well in a terminal."""
    rows = [Row(**fields) for group in run["groups"].values() for fields in group]
    columns = [
        column for column in zip(_HEADINGS, *map(_cells, rows), strict=True) if any(column[1:])
    ]
    lines = [list(line) for line in zip(*columns, strict=True)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    body = ("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
    return "\n".join([f"{run['machine']}.", "", *body])


def write_page(runs: list[dict[str, Any]]) -> None:
    """Each run has a table of its own, under the line that describes its machine."""
    tables = "\n\n".join(map(table, runs))
    before, rest = PAGE.read_text().split(START)
    _, after = rest.split(END)
    PAGE.write_text(f"{before}{START}\n{tables}\n{END}{after}")
    groups: dict[str, list[Row]] = {}
    for name, rows in (group for run in runs for group in run["groups"].items()):
        groups.setdefault(name, []).extend(Row(**fields) for fields in rows)
    PAGE.with_suffix(".svg").write_text(chart.svg(groups))
