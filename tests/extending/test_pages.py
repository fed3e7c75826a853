"""The examples in the manual run as they are written."""

import ast
import re

import pytest

from tests.interop.support import import_cupy
from tests.runtime.support import ROOT


@pytest.mark.parametrize(
    "page",
    [
        "attention.md",
        pytest.param("barriers.md", marks=pytest.mark.tma),
        "extending.md",
        "gradients.md",
        "interop.md",
        "pipelines.md",
    ],
)
async def test_the_examples_of_a_page(gpu, device, page):
    if device == "cuda":
        import_cupy()
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks and all("assert " in block for block in blocks)
    code = compile("".join(blocks), page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    await eval(code, {"gpu": gpu, "__name__": __name__})
