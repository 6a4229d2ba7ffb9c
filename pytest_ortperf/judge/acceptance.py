"""The ratios that an update accepts."""

import math
from collections.abc import Sequence

import numpy as np

from ..results import Check
from .stats import Interval


def accepted_ratios(checks: Sequence[Check]) -> dict[str, Interval]:
    """Return a ratio for each metric that pairs measured. Where it has parts, each that regressed gets one too."""
    by_metric: dict[str, dict[str, Check]] = {}
    for check in checks:
        is_from_pairs = check.low is not None
        if is_from_pairs:
            first_of_each_part = by_metric.setdefault(check.metric, {})
            first_of_each_part.setdefault(check.part, check)

    ratios = {}
    for metric, parts in by_metric.items():
        ratios[metric] = _weighted_by_time(list(parts.values()))
        if len(parts) == 1:
            continue
        for part, check in parts.items():
            if check.verdict == "regressed":
                ratios[f"{metric}: {part}"] = _interval_of(check)
    return ratios


def margin(ratio: Interval) -> float:
    """Return half of the interval's width, as a logarithm."""
    return math.log(ratio.high / ratio.low) / 2


def _interval_of(check: Check) -> Interval:
    """A lower end that was rounded to 0 is lifted, so that it has a logarithm."""
    return Interval(estimate=check.ratio or 1, low=check.low or 1e-4, high=check.high or 1)


def _weighted_by_time(parts: Sequence[Check]) -> Interval:
    """Each part counts by what it cost on the old side."""
    weights = [check.against or 1e-9 for check in parts]
    return Interval(*np.average(list(map(_interval_of, parts)), axis=0, weights=weights).tolist())
