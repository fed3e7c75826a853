"""No example goes untested."""

import ast
import re

from tests.runtime.support import ROOT

EXAMPLES = ROOT / "examples"
TESTS = [*(ROOT / "tests/examples").rglob("test_*.py")]
TEXT = "".join(path.read_text() for path in TESTS)


def imported_by(path):
    """Where each import may lie, with no suffix. Scripts import their neighbours by bare names."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            folders = [path.parent] if getattr(node, "level", 0) else [ROOT, EXAMPLES]
            package = (getattr(node, "module", None) or "").replace(".", "/")
            names = ["", *(alias.name.replace(".", "/") for alias in node.names)]
            yield from (folder / package / name for folder in folders for name in names)


def test_some_test_reaches_every_file():
    unreached = set(EXAMPLES.rglob("*.py"))
    served = {EXAMPLES / f"{name}.py" for name in re.findall(r'"(\w+):app"', TEXT)}
    fresh = {*TESTS, *served}
    while fresh:
        unreached -= fresh
        places = {place for path in fresh for place in imported_by(path)}
        fresh = {x for x in unreached if (x.parent / x.stem.removeprefix("__init__")) in places}
    assert unreached == set()


def test_some_test_runs_every_script():
    scripts = [x.stem for x in EXAMPLES.rglob("*.py") if '== "__main__"' in x.read_text()]
    unrun = [name for name in scripts if not re.search(rf"\b{name}\.(main\(|__file__)", TEXT)]
    assert scripts and unrun == []
