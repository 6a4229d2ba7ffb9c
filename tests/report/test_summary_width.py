"""The summary cuts a name only where no layout has room for it."""

import msgspec
import pytest

from pytest_ortperf.report import terminal
from report.test_reports import SLOW


@pytest.mark.parametrize(("length", "is_whole"), [(16, True), (21, True), (40, False)])
def test_gaps_shrink_before_a_name_is_cut(length, is_whole):
    name = "test_".ljust(length, "x")
    result = msgspec.structs.replace(SLOW, id=f"t.py::{name}", name="model")
    lines = terminal.summary([result], 80, colour=False, verbose=False)
    assert lines[1].startswith(f"{name} ") == is_whole and max(map(len, lines)) <= 80
