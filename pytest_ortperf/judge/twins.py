"""How well a twin stands for its model, from pairs that have the twin before and the model after."""

import math
import statistics
from collections.abc import Mapping, Sequence

from ..metrics import QUANTITIES, STARTUP
from ..samples import Offset, Pair
from ..settings import Settings
from . import stats
from .paired import series_of

# By quantity: the model's cost over the twin's, and half the 95% interval of that ratio's logarithm.
Known = Mapping[str, tuple[float, float]]

_LEAST_TOLERANCE = 0.05
_AIM, _ENOUGH = 1 / 4, 1 / 2  # of the tolerance, which a margin eats into
_FEWEST_PAIRS, _DESPITE_DEADLINE = 4, 10
_PATIENCE = 3  # times max_time: a proof is paid for once, and every later check needs it
_WIDEST = 9


def flaw(pairs: Sequence[Pair], settings: Settings) -> str | None:
    """How the twin is shown to differ."""
    for series in series_of(pairs):
        bound = series.bound(settings, _LEAST_TOLERANCE)
        if stats.differ(series.logs, 2 * bound if series.spare else bound):
            what = "inference time" if series.part else "start-up time" if series.quantity is STARTUP else "memory"
            return f"its {what} is {math.exp(-statistics.fmean(series.logs)):.2f} times the model's"
    return None


def known(pairs: Sequence[Pair]) -> Known:
    """The parts of a quantity count together, since they run the same weights."""
    parts: dict[str, list[list[float]]] = {}
    for series in series_of(pairs):
        parts.setdefault(series.quantity.name, []).extend([] if series.spare else [series.logs])
    found = {name: stats.interval(list(map(statistics.fmean, zip(*logs)))) for name, logs in parts.items() if logs}
    return {name: _stored(each.estimate, each.high - each.estimate) for name, each in found.items()}


def judged(pairs: Sequence[Pair], deadline: int | None, settings: Settings) -> bool:
    if flaw(pairs, settings):
        return True
    so_far = known(pairs)
    if deadline and not is_narrow(so_far, settings):
        deadline = max(deadline * _PATIENCE, _DESPITE_DEADLINE)
    sure = len(pairs) >= _FEWEST_PAIRS and is_narrow(so_far, settings, _AIM)
    return sure or stats.out_of_pairs(len(pairs), deadline)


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
        logs, weights = zip(*((math.log(each[name][0]), max(each[name][1], 1e-4) ** -2) for each in (earlier, later)))
        found[name] = _stored(sum(log * w for log, w in zip(logs, weights)) / sum(weights), sum(weights) ** -0.5)
    return found


def offsets(found: Known) -> dict[str, Offset]:
    """Another machine may not share the twin's bias, so half of that counts as unknown too."""
    logs = {name: math.log(ratio) for name, (ratio, _) in found.items()}
    return {name: Offset(log, math.hypot(found[name][1], log / 2)) for name, log in logs.items()}


def _stored(log: float, margin: float) -> tuple[float, float]:
    return max(round(math.exp(log), 3), 1e-3), round(min(margin, _WIDEST), 3)
