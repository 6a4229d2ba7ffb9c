"""Intervals on log ratios, and when a growing sample of them has decided."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

FEWEST_PAIRS = 3
MOST_PAIRS = 20
_MOST_CONFIRMING = 6
_DESPITE_DEADLINE = 4  # pairs that are taken while a result is open, however slow they are
_LEAST_DEVIATION = 0.005  # a few pairs can agree by luck
_GROSS = math.log(1.5)
_T_975 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.160, 2.145, 2.131)

# `open` and `suspect` ask for more pairs.
State = Literal["pass", "improved", "regressed", "inconclusive", "open", "suspect"]


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def t_quantile(freedom: int) -> float:
    """For a two-sided 95% interval."""
    return _T_975[freedom - 1] if freedom <= len(_T_975) else 1.96 + 2.372 / freedom + 3 / freedom**2


def interval(values: Sequence[float]) -> Interval:
    mean = statistics.fmean(values)
    if len(values) < 2:
        return Interval(mean, -math.inf, math.inf)
    deviation = max(statistics.stdev(values), _LEAST_DEVIATION)
    margin = t_quantile(len(values) - 1) * deviation / math.sqrt(len(values))
    return Interval(mean, mean - margin, mean + margin)


def out_of_pairs(count: int, deadline: int | None) -> bool:
    """`deadline` is the number of pairs at which time ran out."""
    return count >= (MOST_PAIRS if deadline is None else min(max(deadline, _DESPITE_DEADLINE), MOST_PAIRS))


def decide(logs: Sequence[float], bound: float, deadline: int | None = None) -> State:
    """Judge log ratios against `bound`, the log of the largest ratio allowed.

    The deadline ends only a sample that does not lean towards a regression: running out of time excuses none.
    """
    now = interval(logs)
    for count in range(2, min(len(logs), MOST_PAIRS) + 1):
        then = interval(logs[:count])
        gross = min(logs[:count]) > bound + _GROSS
        if then.low > bound or gross or (count == MOST_PAIRS and _over(then, bound)):
            return _confirm(now, logs[count:], bound)
    if now.high < -bound:
        return "improved"
    if now.high < bound and len(logs) >= min(FEWEST_PAIRS, deadline or FEWEST_PAIRS):
        return "improved" if now.estimate < -bound and now.high < 0 else "pass"
    return "inconclusive" if out_of_pairs(len(logs), None if now.estimate > bound / 2 else deadline) else "open"


def agree(logs: Sequence[float], bound: float) -> bool | None:
    """Whether two sides are shown to be the same to within `bound`, or to differ; None if neither is shown."""
    now = interval(logs)
    if now.low > bound / 2 or now.high < -bound / 2:
        return False if len(logs) >= FEWEST_PAIRS or abs(now.estimate) > _GROSS else None
    close = abs(now.estimate) <= bound / 2 or len(logs) >= MOST_PAIRS
    return (close and -bound < now.low and now.high < bound and len(logs) >= FEWEST_PAIRS) or None


def _over(now: Interval, bound: float) -> bool:
    return now.estimate > bound and now.low > 0


def _confirm(now: Interval, fresh: Sequence[float], bound: float) -> State:
    needed = 1 if now.estimate > bound + _GROSS else 2
    if len(fresh) < needed:
        return "suspect"
    if statistics.fmean(fresh) > bound and _over(now, bound):
        return "regressed"
    if now.high < bound:
        return "pass"
    return "inconclusive" if len(fresh) >= _MOST_CONFIRMING else "suspect"
