"""How well a twin stands for its model, from pairs that have the twin before and the model after."""

import math
import statistics
from collections.abc import Mapping, Sequence

from ..metrics import QUANTITIES
from ..samples import Offset, Pair
from ..settings import Settings
from . import stats
from .series import Series, series_of
from .stats import Need

# By quantity: the model's cost over the twin's, and half the 95% interval of that ratio's logarithm.
Known = Mapping[str, tuple[float, float]]

_LEAST_TOLERANCE = 0.05
# The twin's margin eats into the tolerance of every later check. A proof aims at one share, and insists on another.
_AIM = 1 / 3
_ENOUGH = 1 / 2
_FEWEST_PAIRS = 2
_WIDEST = 9


def flaw(pairs: Sequence[Pair], settings: Settings) -> Series | None:
    """The cost in which the twin is shown to differ."""
    return next((each for each in series_of(pairs) if stats.lies_outside(each.estimate, _bound(each, settings))), None)


def known(pairs: Sequence[Pair]) -> Known:
    """The parts of a quantity count together, since they run the same weights."""
    by_quantity: dict[str, list[stats.Estimate]] = {}
    for series in series_of(pairs):
        if not series.secondary:
            by_quantity.setdefault(series.quantity.name, []).append(series.estimate)
    found = {}
    for name, estimates in by_quantity.items():
        # A proof ends on its margin and not on its ratio, so the plain interval of two standard errors holds.
        margin = 2 * statistics.fmean(estimate.error for estimate in estimates)
        found[name] = _stored(statistics.fmean(estimate.log for estimate in estimates), margin)
    return found


def need_for_a_proof(pairs: Sequence[Pair], settings: Settings) -> Need:
    if flaw(pairs, settings):
        return Need.NONE
    so_far = known(pairs)
    looks_flawed = any(abs(each.estimate.log) > _bound(each, settings) for each in series_of(pairs))
    if len(pairs) < _FEWEST_PAIRS or not is_narrow(so_far, settings):
        return Need.URGENT
    return Need.WANTED if looks_flawed or not is_narrow(so_far, settings, _AIM) else Need.NONE


def is_narrow(found: Known, settings: Settings, share: float = _ENOUGH) -> bool:
    """Whether the margin on the time of a call takes no more than that share of the tolerance."""
    return time_margin(found) <= share * math.log1p(settings.tolerance)


def time_margin(found: Known) -> float:
    timed = [name for name, quantity in QUANTITIES.items() if quantity.setting == "tolerance"]
    return max((found[name][1] for name in timed if name in found), default=0)


def combined(earlier: Known, later: Known) -> Known:
    """Two proofs of the same twin against the same model, each weighed by its precision."""
    found = {**earlier, **later}
    for name in earlier.keys() & later.keys():
        logs = [math.log(proof[name][0]) for proof in (earlier, later)]
        weights = [max(proof[name][1], 1e-4) ** -2 for proof in (earlier, later)]
        mean = sum(log * weight for log, weight in zip(logs, weights)) / sum(weights)
        found[name] = _stored(mean, sum(weights) ** -0.5)
    return found


def offsets(found: Known) -> dict[str, Offset]:
    """Most twins cost just what their models do, so a ratio is corrected for only as far as it stands out."""
    result = {}
    for name, (ratio, margin) in found.items():
        log = math.log(ratio)
        shift = log * log**2 / (log**2 + margin**2) if log else 0
        # Another machine may not share the twin's bias, so half of that counts as unknown too.
        result[name] = Offset(shift, math.hypot(margin, shift / 2))
    return result


def _bound(series: Series, settings: Settings) -> float:
    bound = series.bound(settings, at_least=_LEAST_TOLERANCE)
    return 2 * bound if series.secondary else bound


def _stored(log: float, margin: float) -> tuple[float, float]:
    return max(round(math.exp(log), 3), 1e-3), round(min(margin, _WIDEST), 3)
