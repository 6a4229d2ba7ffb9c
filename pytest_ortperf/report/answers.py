"""Sentences about the two sides' answers."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..judge.leaves import shape_text
from ..units import listed

RANDOM = "its outputs differ from one run to the next, so they were not compared"


def random_under_limits(limits: Sequence[str]) -> str:
    return f"{_unjudged(limits)}, since its outputs differ from one run to the next. Seed it, or take the limit away"


def without_the_old_side(limits: Sequence[str], why: str) -> str:
    return (
        f"{_unjudged(limits)} without the old model's outputs: {why}. "
        "Pass the old model as against=, or accept it with --ortperf-update"
    )


def not_compared(limits: Sequence[str]) -> str:
    return f"{_unjudged(limits)}, since the two sides' outputs were not compared"


def without_a_figure(limits: Sequence[str]) -> str:
    return f"{_unjudged(limits)}, since no output has rows of scores. Use validate= instead"


def without_the_old_score(than: str, why: str) -> str:
    return f"its score was not compared, since {than} has none: {why.splitlines()[0]}"


def random_score(first: float, second: float) -> str:
    return f"its score differs from one run to the next ({first:g}, then {second:g}). Seed it"


def other_work(shapes: Mapping[str, tuple[Any, Any]]) -> str:
    changes = [f"{name!r} {shape_text(old)} to {shape_text(new)}" for name, (old, new) in shapes.items()]
    return f"the two sides did different work, since their outputs have other shapes: {listed(changes, 2)}"


def _unjudged(limits: Sequence[str]) -> str:
    return f"{' and '.join(limits)} could not be judged"
