"""What the pairs show against the tolerances, and whether they are enough."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..samples import Offset, Pair
from ..settings import Settings
from . import stats
from .series import Series, View, series_of
from .stats import Need

# Once one cost has regressed, the verdict stands. Another that looks worse gets up to this many pairs to be named too.
_MOST_PAIRS_ONCE_SETTLED = 8
# Beside a slower typical call, the mean is worth a word only if it has grown by this much more.
_MUCH_WORSE = 0.15
# The ratios that an update accepts add up over a history, so each is measured to this, or to a tenth of its size.
_ACCEPTED_MARGIN = 0.02


@dataclass(frozen=True)
class Finding:
    series: Series
    estimate: stats.Estimate
    tolerance: float
    bound: float

    @property
    def decision(self) -> stats.Decision:
        return stats.decide(self.estimate, self.bound)

    @property
    def need(self) -> Need:
        return stats.need_to_decide(self.estimate, self.bound)

    @property
    def looks_worse(self) -> bool:
        return self.estimate.log > self.bound


def findings(pairs: Sequence[Pair], settings: Settings, offsets: Mapping[str, Offset] = {}) -> list[Finding]:
    """Those that count."""
    found = [
        Finding(series, series.estimate, series.tolerance(settings), series.bound(settings))
        for series in series_of(pairs, offsets)
    ]
    counted = []
    for finding in found:
        of_its_part = {other.series.view: other for other in found if other.series.part == finding.series.part}
        if finding.series.part is None or _counts(finding, of_its_part):
            counted.append(finding)
    return counted


def need_for_a_verdict(found: Sequence[Finding]) -> Need:
    regressed = {each.series.quantity for each in found if each.decision == "regressed" and not each.need}
    if not regressed:
        return max(each.need for each in found)
    unnamed = [each for each in found if each.looks_worse and each.series.quantity not in regressed]
    if any(each.decision != "regressed" and each.estimate.pairs < _MOST_PAIRS_ONCE_SETTLED for each in unnamed):
        return Need.WANTED
    return Need.NONE


def need_for_an_update(found: Sequence[Finding]) -> Need:
    """Its verdict does not matter, and its ratios do."""
    for each in found:
        if each.series.part is None or each.series.secondary:
            continue
        if each.estimate.plain_margin > max(_ACCEPTED_MARGIN, abs(each.estimate.log) / 10):
            return Need.WANTED
    if any(each.need and each.estimate.pairs < stats.PAIRS_FOR_A_REGRESSION for each in found):
        return Need.WANTED
    return Need.NONE


def _counts(finding: Finding, of_its_part: Mapping[View, Finding]) -> bool:
    elapsed = of_its_part.get(View.ELAPSED)
    if elapsed and elapsed.decision == "improved":  # More CPU time is a fair price for finishing sooner.
        return finding is elapsed
    if not finding.series.secondary:
        return True
    typical = of_its_part[View.TYPICAL]
    if typical.looks_worse:
        beyond = _MUCH_WORSE if finding.series.view is View.MEAN else 0
        return finding.decision == "regressed" and finding.estimate.log > typical.estimate.log + beyond
    return finding.looks_worse
