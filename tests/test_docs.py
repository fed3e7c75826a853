"""The manual says what the product does."""

import re

import baracuda_actor as ba
from tests.ops.page import PAGE, current
from tests.runtime.support import ROOT, run_python


def test_the_example_of_the_readme_runs(device):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert run_python(source.replace("ba.Service()", f"ba.Service({device!r})")).stdout.startswith(
        "[["
    )


def test_the_page_of_ops_is_current():
    assert PAGE.read_text() == current(), "run `make docs`"


def test_every_setting_is_documented():
    text = (ROOT / "docs" / "service.md").read_text()
    assert [name for name in ba.Settings.model_fields if f"`{name}`" not in text] == []


def test_every_link_leads_to_a_page():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        targets = re.findall(
            r"\]\((?!http)([^)#]+)[^)]*\)",
            re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL),
        )
        assert [target for target in targets if not (page.parent / target).exists()] == []
