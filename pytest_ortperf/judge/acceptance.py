"""The ratios that an update accepts."""

import math
from collections.abc import Sequence

from ..results import Check
from .stats import Interval


def accepted_ratios(checks: Sequence[Check]) -> dict[str, Interval]:
    """One for each metric, with its parts weighed by their time; and one for each part that got worse."""
    by_metric: dict[str, dict[str, Check]] = {}
    for check in checks:
        if check.low is not None:  # from pairs
            by_metric.setdefault(check.metric, {}).setdefault(check.part, check)
    found = {}
    for metric, parts in by_metric.items():
        weights = [check.against or 1e-9 for check in parts.values()]
        columns = zip(*((check.ratio or 1, check.low or 1e-4, check.high or 1) for check in parts.values()))
        found[metric] = Interval(*(sum(w * v for w, v in zip(weights, column)) / sum(weights) for column in columns))
        for part, check in parts.items() if len(parts) > 1 else ():
            if check.verdict == "regressed":
                found[f"{metric}: {part}"] = Interval(check.ratio or 1, check.low or 1e-4, check.high or 1)
    return found


def margin(ratio: Interval) -> float:
    return math.log(ratio.high / ratio.low) / 2
