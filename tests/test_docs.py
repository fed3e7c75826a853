"""The manual says what the product does. `tests/manual` runs its code blocks."""

import re

import pytest

import baracuda_actor as ba
from tests.manual.pages import PAGES
from tests.ops.page import PAGE, current
from tests.runtime.support import ROOT


def test_the_page_of_ops_is_current():
    assert PAGE.read_text() == current(), "run `make docs`"


@pytest.mark.parametrize(("kind", "page"), [("Settings", "service"), ("PoolSettings", "processes")])
def test_every_setting_is_documented(kind, page):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    assert [name for name in getattr(ba, kind).model_fields if f"`{name}`" not in text] == []


def test_every_link_leads_to_a_page():
    for page in PAGES:
        targets = re.findall(
            r"\]\((?!http)([^)#]+)[^)]*\)",
            re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL),
        )
        assert [target for target in targets if not (page.parent / target).exists()] == []
