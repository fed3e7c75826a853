"""The pages of the manual, as code blocks that a test takes one by one."""

import ast
import inspect
import re
import textwrap
from collections import deque
from typing import NamedTuple

from tests.runtime.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^[ >]*(`{3,}|~{3,})(.*)\n((?:.*\n)*?)[ >]*\1", re.MULTILINE)


class Block(NamedTuple):
    line: int
    language: str
    source: str


class Page:
    """Its Python blocks share `names`, as the cells of a notebook do."""

    def __init__(self, path, device):
        self.path, self.device, text = path, device, path.read_text()
        self.names = {"__name__": __name__}
        self.unchecked = deque(
            Block(text.count("\n", 0, x.start()) + 1, x[2].strip(), textwrap.dedent(x[3]))
            for x in _BLOCK.finditer(text)
        )

    def __getitem__(self, name):
        return self.names[name]

    def take(self, language):
        """The next block's source, which the caller must check."""
        block = self.unchecked.popleft()
        assert block.language == language, f"{self.path.name}:{block.line} is not {language}"
        return block.source

    def program(self):
        """The next block, on the tests' device, and with the page's line numbers."""
        source = "\n" * self.unchecked[0].line + self.take("python")
        source = re.sub(r"\bba\.(Service|blocking)\(\)", r'ba.\1("auto")', source)
        return re.sub(r'(?<!ray\.init\()"auto"', repr(self.device), source)

    async def run(self, **assumed):
        """Runs the next block, given the names that it assumes. The caller checks its results."""
        self.names.update(assumed)
        code = compile(self.program(), self.path, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(running := eval(code, self.names)):
            await running

    async def run_asserting(self, count=None, **assumed):
        """Runs the next blocks, by default all, each of which must check its own results."""
        for _ in range(len(self.unchecked) if count is None else count):
            block = self.unchecked[0]
            assert re.search(r"^ *assert ", block.source, re.MULTILINE), (
                f"nothing checks {self.path.name}:{block.line}; give it an `assert`, "
                "or a place in tests/manual/test_blocks.py"
            )
            await self.run(**assumed)
