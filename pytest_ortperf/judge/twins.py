"""Judging how well a twin stands for its model.

A proof is a series of pairs that have the twin as their old side, and the model as their new side.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..metrics import QUANTITIES
from ..samples import Offset, Pair
from ..settings import Settings
from . import stats
from .series import Series, series_of
from .stats import Need

# For each quantity, this has the model's cost over the twin's, and half the 95% interval of that ratio's logarithm.
Known = Mapping[str, tuple[float, float]]

_LEAST_TOLERANCE = 0.05  # A twin may be off by this much, however strict the user's tolerance is.
# The twin's margin takes up part of the tolerance in every later check. A proof aims at the first of these shares,
# and takes extra time to reach the second.
_AIMED_SHARE = 1 / 3
_NEEDED_SHARE = 1 / 2
_FEWEST_PAIRS = 2
# Absurd figures are clipped to these, so that the baseline can always store them.
_LEAST_STORED_RATIO = 1e-3
_WIDEST_STORED_MARGIN = 9


def flaw(pairs: Sequence[Pair], settings: Settings) -> Series | None:
    """Return the first cost in which the twin is shown to differ from its model."""
    for series in series_of(pairs):
        if stats.lies_outside(series.estimate, _bound(series, settings)):
            return series
    return None


def known(pairs: Sequence[Pair]) -> Known:
    """Return what the pairs tell about the twin. A quantity's parts are averaged, since they run the same weights."""
    by_quantity = defaultdict(list)
    for series in series_of(pairs):
        if not series.secondary:
            by_quantity[series.quantity.name].append(series.estimate)
    found = {}
    for name, estimates in by_quantity.items():
        log = statistics.fmean(estimate.log for estimate in estimates)
        margin = statistics.fmean(estimate.plain_margin for estimate in estimates)
        found[name] = _as_stored(log, margin)
    return found


def need_for_a_proof(pairs: Sequence[Pair], settings: Settings) -> Need:
    """Pairs go on until the twin is shown to differ, or its margin is narrow enough."""
    if flaw(pairs, settings):
        return Need.NONE
    so_far = known(pairs)
    if len(pairs) < _FEWEST_PAIRS or not is_narrow(so_far, settings):
        return Need.URGENT
    looks_flawed = any(abs(series.estimate.log) > _bound(series, settings) for series in series_of(pairs))
    if looks_flawed or not is_narrow(so_far, settings, _AIMED_SHARE):
        return Need.WANTED
    return Need.NONE


def is_narrow(found: Known, settings: Settings, share: float = _NEEDED_SHARE) -> bool:
    """Whether the margin on the time of a call takes no more than that share of the tolerance."""
    return time_margin(found) <= share * math.log1p(settings.tolerance)


def time_margin(found: Known) -> float:
    """Return the widest margin of the quantities that `tolerance` applies to."""
    margins = []
    for name, (_, margin) in found.items():
        if name in QUANTITIES and QUANTITIES[name].setting == "tolerance":
            margins.append(margin)
    return max(margins, default=0)


def combined(earlier: Known, later: Known) -> Known:
    """Join two proofs of the same twin against the same model. Each is weighed by its precision."""
    found = {**earlier, **later}
    for name in earlier.keys() & later.keys():
        weighted_logs = 0.0
        total_weight = 0.0
        for ratio, margin in (earlier[name], later[name]):
            weight = max(margin, 1e-4) ** -2
            weighted_logs += math.log(ratio) * weight
            total_weight += weight
        found[name] = _as_stored(weighted_logs / total_weight, margin=total_weight**-0.5)
    return found


def offsets(found: Known) -> dict[str, Offset]:
    """Return, for each quantity, how a check corrects for the twin and how much it widens its interval.

    Most twins cost just what their models do, so a ratio is corrected for only as far as it stands out of its margin.
    """
    result = {}
    for name, (ratio, margin) in found.items():
        log = math.log(ratio)
        shift = log * log**2 / (log**2 + margin**2) if log else 0
        # Another machine may not share the twin's bias, so half of the correction counts as unknown too.
        result[name] = Offset(shift=shift, margin=math.hypot(margin, shift / 2))
    return result


def _bound(series: Series, settings: Settings) -> float:
    """Return the log of the ratio by which a twin may differ. A secondary view is noisier, and gets twice the room."""
    bound = series.bound(settings, at_least=_LEAST_TOLERANCE)
    return 2 * bound if series.secondary else bound


def _as_stored(log: float, margin: float) -> tuple[float, float]:
    ratio = max(round(math.exp(log), 3), _LEAST_STORED_RATIO)
    return ratio, round(min(margin, _WIDEST_STORED_MARGIN), 3)
