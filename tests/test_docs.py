"""The manual says what the product does."""

import re

import baracuda_actor as ba
from tests.runtime.support import ROOT, run_python


def test_the_example_of_the_readme_runs(device):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert run_python(source.replace("ba.Service()", f"ba.Service({device!r})")).stdout.startswith(
        "[["
    )


def test_every_op_and_setting_is_documented():
    ops = [name for name in vars(ba.ops) if not name.startswith("_")]
    for page, names in (("ops.md", ops), ("service.md", ba.Settings.model_fields)):
        text = (ROOT / "docs" / page).read_text()
        assert [name for name in names if f"`{name}`" not in text] == []


def test_every_link_leads_to_a_page():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        targets = re.findall(
            r"\]\((?!http)([^)#]+)[^)]*\)",
            re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL),
        )
        assert [target for target in targets if not (page.parent / target).exists()] == []
