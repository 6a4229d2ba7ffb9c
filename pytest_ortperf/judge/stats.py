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
_LEANING_PAIRS, _LEANING_PATIENCE = 12, 3  # the same, and times the deadline, for one that leans towards a regression
_LEAST_DEVIATION = 0.005  # a few pairs can agree by luck
_GROSS = math.log(1.5)
_T_975 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.160, 2.145, 2.131)
# For 2 pairs and on, t at the one-sided level 0.036 / pairs; the last is near enough for all later counts. A sample
# that ends when its interval leaves a bound then still holds the truth about 19 times in 20.
_T_RUNNING = (17.7, 6.35, 4.75, 4.15, 3.85, 3.65, 3.55, 3.5)

# `open` and `suspect` ask for more pairs; `suspect` leans towards a regression.
State = Literal["pass", "improved", "regressed", "inconclusive", "open", "suspect"]


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def t_quantile(freedom: int) -> float:
    """For a two-sided 95% interval."""
    return _T_975[freedom - 1] if freedom <= len(_T_975) else 1.96 + 2.372 / freedom + 3 / freedom**2


def interval(values: Sequence[float], known_to: float = 0, *, running: bool = False) -> Interval:
    """`known_to` is the margin of the reference that the values are ratios to.

    `running` is for a sample that ends on what the interval shows, which would make the plain one a lie.
    """
    mean, freedom = statistics.fmean(values), len(values) - 1
    if not freedom:
        return Interval(mean, -math.inf, math.inf)
    deviation = max(math.sqrt(sum((value - mean) ** 2 for value in values) / freedom), _LEAST_DEVIATION)
    quantile = _T_RUNNING[min(freedom, len(_T_RUNNING)) - 1] if running else t_quantile(freedom)
    margin = math.hypot(quantile * deviation / math.sqrt(len(values)), known_to)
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
    """Judge log ratios against `bound`, the log of the largest ratio allowed."""
    now = shown(logs, bound, deadline, known_to)
    ended = _ended(logs, bound, deadline)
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
    # More pairs cannot narrow the reference's own margin.
    settled = len(logs) >= FEWEST_PAIRS and 2 * (interval(logs).high - now.estimate) < known_to
    return "inconclusive" if ended or (settled and abs(now.estimate - bound) < known_to) else "open"


def shown(logs: Sequence[float], bound: float, deadline: int | None = None, known_to: float = 0) -> Interval:
    """The interval that decides. A sample that time cuts short did not choose its end, and gets the plain one."""
    cut_short = deadline is not None and statistics.fmean(logs) <= bound / 2 and out_of_pairs(len(logs), deadline)
    return interval(logs, known_to, running=not cut_short)


def _ended(logs: Sequence[float], bound: float, deadline: int | None) -> bool:
    """A sample that leans towards a regression gets longer, so that running out of time excuses none."""
    if deadline is not None and statistics.fmean(logs) > bound / 2:
        deadline = max(deadline * _LEANING_PATIENCE, _LEANING_PAIRS)
    return out_of_pairs(len(logs), deadline)


def differ(logs: Sequence[float], bound: float) -> bool:
    """Whether two sides are shown to be further apart than `bound`, in either direction."""
    now = interval(logs, running=True)
    gross = len(logs) >= FEWEST_PAIRS and max(min(logs), -max(logs)) > bound + _GROSS
    return gross or now.low > bound or now.high < -bound
