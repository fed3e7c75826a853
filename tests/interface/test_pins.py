"""What has been released keeps working. `tests/pipelines/test_saving.py` opens the saved files."""

import json

import pytest

from tests.interface.pins import PINS, breaks, current

PINNED = json.loads(PINS.read_text())
SIGNATURE = ["input", "dim=-1", "*", "dtype=None"]


def test_nothing_that_is_pinned_has_broken():
    assert breaks(PINNED, current()) == []


def test_all_that_is_public_is_pinned():
    assert current() == PINNED, "if it is meant to be public for good, run `make docs`"


@pytest.mark.parametrize(
    "words",
    [
        ["x", "dim=-1", "*", "dtype=None"],
        ["input", "dim=0", "*", "dtype=None"],
        ["input", "*", "dim=-1", "dtype=None"],
        ["input", "axis=0", "dim=-1", "*", "dtype=None"],
        ["input", "dim=-1"],
        [*SIGNATURE, "needed"],
    ],
)
def test_a_change_that_breaks_a_call_is_found(words):
    assert len(breaks({"f": SIGNATURE, "g": []}, {"f": words})) == 2


def test_an_addition_is_no_break():
    wider = ["input", "dim=-1", "keepdim=False", "*", "out=None", "dtype=None"]
    assert breaks({"f": SIGNATURE}, {"f": wider, "g": []}) == []
