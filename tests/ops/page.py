"""Writes the reference in `docs/ops.md`, as `make docs` does.

An op's parameters and description are its message's. Its dtypes are those that its row tests.
"""

import inspect
import re
from collections import defaultdict
from pathlib import Path

from baracuda_actor import Tensor, ops
from baracuda_actor.creation import Creation
from tests.ops import inputs
from tests.ops.table import OPS

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"
MARKER = "<!-- `make docs` writes the rest of this page. -->\n"
FAMILIES = ("creation", "elementwise", "shape", "reduce", "scan", "norm", "index", "sort", "random")
"""These come first, and any others after them."""
GROUPS = {
    "all": inputs.ALL,
    "F": inputs.FLOATS,
    "R": inputs.REALS,
    "I": inputs.INTEGERS,
    "B": inputs.BOOL,
    "C": inputs.COMPLEX,
}


def dtypes_of(op):
    left, letters = list(op.dtypes), []
    for letter, group in GROUPS.items():
        if set(group) <= set(left):
            letters.append(letter)
            left = [name for name in left if name not in group]
    return " ".join([*letters, *left])


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    return re.sub(r"dtype\((.*?)\)", r"\1", str(inspect.Signature(bare)))


def row_of(name, function):
    description = re.sub(r"\s+", " ", function.__doc__).strip()
    cells = [f"`{name}{parameters_of(function)}`", dtypes_of(OPS[name]), description]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"


def tables():
    rows = defaultdict(list, {family: [] for family in FAMILIES})
    for name in sorted(OPS):
        function = getattr(ops, name, None) or getattr(Creation, name)
        family = function.message.family if hasattr(function, "message") else "creation"
        rows[family].append(row_of(name, function))
    head = "| op | dtypes | result |\n|---|---|---|\n"
    return [f"\n## {family}\n\n{head}{''.join(some)}" for family, some in rows.items() if some]


def methods():
    names = [name for name in sorted(OPS) if hasattr(Tensor, name)]
    return f"\n## Ops that a tensor has too\n\n{' '.join(f'`{name}`' for name in names)}\n"


def current():
    """The page, with its own introduction and the reference as it should be."""
    introduction = PAGE.read_text().partition(MARKER)[0]
    return "".join([introduction, MARKER, *tables(), methods()])


if __name__ == "__main__":
    PAGE.write_text(current())
