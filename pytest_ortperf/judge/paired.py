"""What the pairs show against the tolerances, and whether they are enough."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from ..metrics import FIRST_RUN, Quantity
from ..samples import Offset, Pair, Repeats, SideFigures
from ..settings import Settings
from . import stats
from .series import Series, View, series_of_amounts, series_of_calls
from .stats import Need

# Once one cost has regressed, the verdict stands. Another that looks worse gets up to this many pairs to be named too.
_MOST_PAIRS_ONCE_SETTLED = 8
# Beside a slower typical call, the mean is worth a word only if it has grown by this much more.
_MUCH_WORSE = 0.15
# Threads that wait for each other lose whole slices of the scheduler's, alike in several pairs, and up to this much.
_SLICES_MS = 10
# The ratios that an update accepts add up over a history, so each is measured to this, or to a tenth of its size.
_ACCEPTED_MARGIN = 0.02


@dataclass(frozen=True)
class Finding:
    series: Series
    estimate: stats.Estimate
    tolerance: float
    bound: float
    fixed_need: Need | None = None  # where more pairs of its kind would not help. NONE: it has passed a screen.

    @property
    def decision(self) -> stats.Decision:
        decision = stats.decide(self.estimate, self.bound)
        gain = -math.expm1(min(self.estimate.log, 0)) * self.series.before
        if self.fixed_need is Need.NONE or (decision == "improved" and gain < self.series.quantity.floor):
            return "pass"
        if decision == "regressed" and self.estimate.pairs < self.series.least_pairs:
            return "inconclusive"
        return decision

    @property
    def need(self) -> Need:
        if self.fixed_need is not None:
            return self.fixed_need
        if self.looks_worse and self.estimate.pairs < self.series.least_pairs:
            return Need.URGENT
        return stats.need_to_decide(self.estimate, self.bound)

    @property
    def looks_worse(self) -> bool:
        return self.estimate.log > self.bound

    @property
    def mostly_looks_worse(self) -> bool:
        """For a figure that is now and then far off in one pair, which would take many more to outweigh."""
        median = statistics.median(ratio.log for ratio in self.series.ratios)
        return self.looks_worse and median - self.series.offset.shift > self.bound


def findings(pairs: Sequence[Pair], settings: Settings, offsets: Mapping[str, Offset] = {}) -> list[Finding]:
    """Those that count."""
    found = [_finding(series, settings) for series in series_of_calls(pairs, offsets)]
    found += _of_amounts_by_either_clock(pairs, settings, offsets)
    counted = []
    for finding in found:
        of_its_part = {other.series.view: other for other in found if other.series.part == finding.series.part}
        if finding.series.part is None or _counts(finding, of_its_part):
            counted.append(finding)
    return counted


def needs_no_past(found: Sequence[Finding]) -> bool:
    """Whether the next pair is to be one that has run no other test."""
    amounts = [each for each in found if each.series.view is View.AMOUNT and each.need]
    # A first run that only one pair has seen is merely WANTED, since a second pair of any kind may clear it.
    amounts = [each for each in amounts if each.fixed_need is not Need.WANTED]
    if any(each.series.view is not View.AMOUNT and each.looks_worse for each in found):  # The calls are settled first.
        amounts = [each for each in amounts if each.series.quantity is not FIRST_RUN]
        return need_for_a_verdict(found) is Need.WANTED and any(each.looks_worse for each in amounts)
    return bool(amounts)


def need_for_a_verdict(found: Sequence[Finding]) -> Need:
    regressed = {each.series.quantity for each in found if each.decision == "regressed" and not each.need}
    if not regressed:
        return max(each.need for each in found)
    unnamed = [each for each in found if each.looks_worse and each.series.quantity not in regressed]
    # A slower call makes a slower first run, and a time that only a pair with a past has seen is not worth new ones.
    unnamed = [each for each in unnamed if each.series.quantity is not FIRST_RUN]
    unnamed = [each for each in unnamed if each.fixed_need is None or each.series.quantity.unit == "MB"]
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


def _finding(series: Series, settings: Settings) -> Finding:
    return Finding(series, series.estimate, series.tolerance(settings), series.bound(settings))


def _of_amounts_by_either_clock(
    pairs: Sequence[Pair], settings: Settings, offsets: Mapping[str, Offset]
) -> list[Finding]:
    """On a busy machine wall time can leave even twice the work open. So it counts only where it alone looks worse."""
    by_cpu = [structs.replace(pair, before=_by_cpu(pair.before), after=_by_cpu(pair.after)) for pair in pairs]
    found = {each.series.quantity: each for each in _of_amounts(by_cpu, settings, offsets)}
    for by_wall in _of_amounts(pairs, settings, offsets):
        other = found.get(by_wall.series.quantity)
        if by_wall.looks_worse and not (other and other.looks_worse):
            found[by_wall.series.quantity] = by_wall
    return list(found.values())


def _by_cpu(side: SideFigures) -> SideFigures:
    startup, first_run_ms = side.without_wall_time or (side.startup, side.first_run_ms)
    return structs.replace(side, startup=startup, first_run_ms=first_run_ms)


def _of_amounts(pairs: Sequence[Pair], settings: Settings, offsets: Mapping[str, Offset]) -> list[Finding]:
    """What a process spends once depends on the tests that it has run before.

    So a first pair with a past only screens such a cost, which is all that this test adds to the suite. Whatever looks
    worse there is judged by the pairs that have run nothing else.
    """
    first = pairs[0]
    alone = [pair for pair in pairs if not pair.has_a_past]
    found = []
    for series in series_of_amounts([first], offsets):
        finding = _finding(series, settings)
        is_hidden = first.may_hide_memory and series.quantity.unit == "MB"
        if series.quantity is FIRST_RUN:
            found += _of_the_first_run(pairs, settings, offsets)
        elif first.has_a_past and not (finding.looks_worse or is_hidden):
            found.append(replace(finding, fixed_need=Need.NONE))
        elif alone:
            found.append(_finding(_series_of(series.quantity, alone, offsets), settings))
        else:
            found.append(replace(finding, fixed_need=Need.URGENT))
    return found


def _of_the_first_run(pairs: Sequence[Pair], settings: Settings, offsets: Mapping[str, Offset]) -> list[Finding]:
    """One run is far noisier than the calls, which show most of its work. So it counts while most pairs look worse.

    On a virtual machine, touching new memory alone can make one pair's first run three times as long. A second pair
    of any kind may clear it. Only pairs without a past can fail it, since they see what has moved out of start-up.
    Where the later calls are empty it is the call, and `tolerance` holds once it looks worse than that.
    """
    series = _series_of(FIRST_RUN, pairs, offsets)
    if pairs[0].repeats is Repeats.EMPTY:
        as_the_call = _finding(series, replace(settings, startup_tolerance=settings.tolerance))
        return [as_the_call if as_the_call.looks_worse else _finding(series, settings)]
    finding = _finding(series, replace(settings, floor_ms=_SLICES_MS))
    if not finding.mostly_looks_worse:
        return []
    alone = [pair for pair in pairs if not pair.has_a_past]
    if not alone:
        return [replace(finding, fixed_need=Need.WANTED if len(pairs) == 1 else Need.URGENT)]
    return [finding] if len(alone) == len(pairs) else _of_the_first_run(alone, settings, offsets)


def _series_of(quantity: Quantity, pairs: Sequence[Pair], offsets: Mapping[str, Offset]) -> Series:
    return next(series for series in series_of_amounts(pairs, offsets) if series.quantity is quantity)


def _counts(finding: Finding, of_its_part: Mapping[View, Finding]) -> bool:
    elapsed = of_its_part.get(View.ELAPSED)
    # More CPU time is a fair price for finishing sooner. That excuses a regression, and so takes as many pairs as one.
    if elapsed and elapsed.decision == "improved" and elapsed.estimate.pairs >= stats.PAIRS_FOR_A_REGRESSION:
        return finding is elapsed
    if not finding.series.secondary:
        return True
    typical = of_its_part[View.TYPICAL]
    if typical.looks_worse:
        beyond = _MUCH_WORSE if finding.series.view is View.MEAN else 0
        return finding.decision == "regressed" and finding.estimate.log > typical.estimate.log + beyond
    return finding.mostly_looks_worse if finding.series.view is View.ELAPSED else finding.looks_worse
