"""What a test asks to have measured. pytest loads this in every run."""

from typing import Any

import pytest


def own_markers(node: Any) -> list[pytest.Mark]:
    """The closest last: a parameter's marks after the function's, and stacked decorators from the top down."""
    markers = list(node.own_markers)
    if isinstance(node, pytest.Function):
        of_parameters = node.callspec.marks if hasattr(node, "callspec") else []
        markers = [mark for mark in reversed(markers) if all(mark is not own for own in of_parameters)] + of_parameters
    return [marker for marker in markers if marker.name == "ortperf"]


def takes(item: pytest.Item, fixture: str) -> bool:
    return fixture in getattr(item, "fixturenames", ())


def closest(item: pytest.Item) -> str | None:
    """The name of whichever of our two markers is closest to the test. On one node, no_ortperf wins."""
    for node in reversed(item.listchain()):
        names = {marker.name for marker in node.own_markers}
        for name in ("no_ortperf", "ortperf"):
            if name in names:
                return name
    return None


def is_marked(item: pytest.Item) -> bool:
    """A test that takes the fixture is given the marker too."""
    return isinstance(item, pytest.Function) and closest(item) == "ortperf"
