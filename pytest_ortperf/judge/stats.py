"""From turns to one pair's ratio, from pairs to an interval, and whether more pairs are needed.

Everything here is a logarithm of after over before.
"""

import enum
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..samples import Ratio

# A plain 95% interval reaches this many standard errors each way.
_PLAIN_ERRORS = 2
# Pairs end when the interval looks decisive, and each look is a chance to be misled. So ours starts wider, and
# grows by the second figure times the logarithm of the number of pairs.
_FIRST_ERRORS = 2.6
_ERRORS_FOR_LOOKING_AGAIN = 0.5
# What we expect of the scatter weighs as much as this many observations of it.
_PRIOR_WEIGHT = 3
# This share of a pair's turns is left out at each end, since other work disturbs single turns.
_TRIMMED = 0.2
# One process can be unlucky, and two can agree by chance, so no fewer pairs than this can fail a test.
PAIRS_FOR_A_REGRESSION = 3
PAIRS_FOR_A_GAIN = 2
# The t-test is repeated after every pair, and noise may have heavy tails, so its interval is widened by this.
_ASKED_OFTEN = 2.5
_T_975 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.160, 2.145, 2.131)

Decision = Literal["pass", "improved", "regressed", "inconclusive"]


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


class Need(enum.IntEnum):
    """For more pairs. An open verdict is urgent, so that a slow or noisy machine still comes to one."""

    NONE = 0
    WANTED = 1
    URGENT = 2


@dataclass(frozen=True)
class Estimate:
    log: float
    error: float  # the standard error of `log`
    reference_margin: float  # to which the reference itself is known. More pairs cannot narrow it.
    pairs: int
    differs_from_zero: bool  # by the scatter of the pairs alone, without what we expect of it

    @property
    def margin(self) -> float:
        standard_errors = _FIRST_ERRORS + _ERRORS_FOR_LOOKING_AGAIN * math.log(self.pairs)
        return math.hypot(standard_errors * self.error, self.reference_margin)

    @property
    def plain_margin(self) -> float:
        """Of the pairs alone. It holds if they end on their precision, whatever the ratio is."""
        return _PLAIN_ERRORS * self.error

    @property
    def low(self) -> float:
        return self.log - self.margin

    @property
    def high(self) -> float:
        return self.log + self.margin


def t_quantile(freedom: int) -> float:
    """For a two-sided 95% interval."""
    if freedom <= len(_T_975):
        return _T_975[freedom - 1]
    return 1.96 + 2.372 / freedom + 3 / freedom**2


def log_ratio(before: float, after: float) -> float:
    return math.log(max(after, 1e-6) / max(before, 1e-6))


def ratio_of_turns(before: Sequence[float], after: Sequence[float], expected_scatter: float) -> Ratio:
    """The trimmed mean of the turns' log ratios, with Yuen's standard error."""
    logs = sorted(map(log_ratio, before, after))
    cut = int(_TRIMMED * len(logs))
    kept = logs[cut : len(logs) - cut]
    winsorised = [min(max(log, kept[0]), kept[-1]) for log in logs]
    stretch = len(logs) / len(kept)
    stretched = [log * stretch for log in winsorised]
    variance = _pooled_variance(stretched, stretch * expected_scatter**2)
    if len(logs) > 1:  # What we expect must not make noisy turns look calmer than they are.
        variance = max(variance, _squares(stretched) / (len(logs) - 1))
    return Ratio(statistics.median(before), statistics.fmean(kept), math.sqrt(variance / len(logs)))


def combine(ratios: Sequence[Ratio], luck: float, shift: float = 0, reference_margin: float = 0) -> Estimate:
    """Each pair is off by the noise of its turns and by its processes' luck. Pairs that disagree by more say so."""
    logs = [ratio.log - shift for ratio in ratios]
    expected = luck**2 + statistics.fmean(ratio.error**2 for ratio in ratios)
    variance = max(expected, _pooled_variance(logs, expected))
    mean = statistics.fmean(logs)
    return Estimate(
        log=mean,
        error=math.sqrt(variance / len(logs)),
        reference_margin=reference_margin,
        pairs=len(logs),
        differs_from_zero=_differs_from_zero(logs, mean),
    )


def decide(estimate: Estimate, bound: float) -> Decision:
    """`bound` is the log of the largest ratio that is allowed."""
    if estimate.high < bound:
        gained = estimate.log < -bound and estimate.high < 0 and estimate.pairs >= PAIRS_FOR_A_GAIN
        return "improved" if gained else "pass"
    surely_slower = estimate.pairs >= PAIRS_FOR_A_REGRESSION and estimate.differs_from_zero and estimate.low > 0
    if surely_slower and estimate.log > bound:
        return "regressed"
    return "inconclusive"


def need_to_decide(estimate: Estimate, bound: float) -> Need:
    """Pairs go on until the whole interval lies on one side of the bound."""
    if estimate.high < bound:
        may_be_a_gain = estimate.log < -bound and estimate.pairs < PAIRS_FOR_A_GAIN
        return Need.WANTED if may_be_a_gain else Need.NONE
    if estimate.low > bound and decide(estimate, bound) == "regressed":
        return Need.NONE
    only_the_reference_is_unsure = estimate.plain_margin < estimate.reference_margin / 2
    if only_the_reference_is_unsure and estimate.pairs >= PAIRS_FOR_A_REGRESSION:
        return Need.NONE
    return Need.URGENT


def lies_outside(estimate: Estimate, bound: float) -> bool:
    """Whether the two sides are shown to be further apart than `bound`, in either direction."""
    is_sure = estimate.pairs >= PAIRS_FOR_A_REGRESSION and estimate.differs_from_zero
    return is_sure and (estimate.low > bound or estimate.high < -bound)


def _pooled_variance(values: Sequence[float], expected: float) -> float:
    return (_PRIOR_WEIGHT * expected + _squares(values)) / (_PRIOR_WEIGHT + len(values) - 1)


def _squares(values: Sequence[float]) -> float:
    mean = statistics.fmean(values)
    return sum((value - mean) ** 2 for value in values)


def _differs_from_zero(logs: Sequence[float], mean: float) -> bool:
    """A t-test that holds on a machine that is far noisier than expected."""
    if len(logs) < 2:
        return False
    return abs(mean) > _ASKED_OFTEN * t_quantile(len(logs) - 1) * statistics.stdev(logs) / math.sqrt(len(logs))
