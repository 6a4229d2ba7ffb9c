"""Intervals on log ratios, and when a growing sample of them has decided."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

FEWEST_PAIRS = 3
MOST_PAIRS = 40
_LEVEL = 0.01  # of the sequential test, however often it is looked at
_PRIOR = 0.05  # the precision of its prior on the effect: regressions are a few standard deviations large
_DESPITE_DEADLINE = 4  # pairs that are taken while a result is open, however slow they are
_LEAST_DEVIATION = 0.005  # a few pairs can agree by luck
_GROSS = math.log(1.5)
_T_975 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.160, 2.145, 2.131)

# `open` and `suspect` ask for more pairs; `suspect` leans towards a regression.
State = Literal["pass", "improved", "regressed", "inconclusive", "open", "suspect"]


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def t_quantile(freedom: int) -> float:
    """For a two-sided 95% interval."""
    return _T_975[freedom - 1] if freedom <= len(_T_975) else 1.96 + 2.372 / freedom + 3 / freedom**2


def interval(values: Sequence[float], known_to: float = 0) -> Interval:
    """`known_to` is the margin of the reference that the values are ratios to."""
    mean = statistics.fmean(values)
    if len(values) < 2:
        return Interval(mean, -math.inf, math.inf)
    deviation = max(statistics.stdev(values), _LEAST_DEVIATION)
    margin = math.hypot(t_quantile(len(values) - 1) * deviation / math.sqrt(len(values)), known_to)
    return Interval(mean, mean - margin, mean + margin)


def evidence_of_growth(logs: Sequence[float]) -> float:
    """An e-value against "no slower": if that is true, it ever reaches 1/a with a probability of at most a.

    It is the t-test's likelihood ratio, averaged over a normal prior on the effect and free of the noise's scale. For
    a positive sum, the one-sided value is above this two-sided one.
    """
    count, total = len(logs), sum(logs)
    if total <= 0:
        return 0.0
    squares = max(sum(log * log for log in logs), total**2 / count + (count - 1) * _LEAST_DEVIATION**2)
    weight = count + _PRIOR
    return float(math.sqrt(_PRIOR / weight) * (1 - total**2 / (weight * squares)) ** (-count / 2))


def out_of_pairs(count: int, deadline: int | None) -> bool:
    """`deadline` is the number of pairs at which time ran out."""
    return count >= (MOST_PAIRS if deadline is None else min(max(deadline, _DESPITE_DEADLINE), MOST_PAIRS))


def decide(logs: Sequence[float], bound: float, deadline: int | None = None, known_to: float = 0) -> State:
    """Judge log ratios against `bound`, the log of the largest ratio allowed.

    The deadline ends only a sample that does not lean towards a regression: running out of time excuses none.
    """
    now, ended = interval(logs, known_to), len(logs) >= MOST_PAIRS
    gross = len(logs) >= FEWEST_PAIRS and min(logs) > bound + known_to + _GROSS
    if gross or (
        (now.low > bound or (ended and now.estimate > bound + known_to)) and evidence_of_growth(logs) >= 1 / _LEVEL
    ):
        return "regressed"
    if now.low > bound and not ended:
        return "suspect"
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
