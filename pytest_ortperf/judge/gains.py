"""What a remedy costs or saves, from pairs that have the untuned side before."""

import math
import statistics
from collections.abc import Sequence

from ..metrics import INFER, RAM, STARTUP
from ..results import Ending
from ..samples import Pair, Ratio
from . import stats
from .series import MEMORY_LUCK, STARTUP_LUCK, amount_ratio
from .stats import Need

_LEAST_GAIN = 0.03  # that is claimed
_WORTHWHILE = 0.06  # A trial goes on while a gain this large is possible.
_MOST_TRIAL_PAIRS = 6
_CONFIRMED_TO = 0.04
_FLOORS = {"time": INFER.floor, "cpu": INFER.floor, "ram": RAM.floor, "startup": STARTUP.floor}


def costs(pair: Pair) -> dict[str, Ratio]:
    """By goal."""
    by_wall = pair.quiet or not pair.same_threads
    elapsed = [(timing.wall if by_wall else None) or timing.typical for timing in pair.timings]
    found = {
        "time": _of_all_parts(pair, elapsed),
        "cpu": _of_all_parts(pair, [timing.mean if timing.wall else timing.typical for timing in pair.timings]),
        "startup": amount_ratio(sum(pair.before.startup.values()), sum(pair.after.startup.values())),
    }
    if pair.before.ram_mb is not None and pair.after.ram_mb is not None:
        found["ram"] = amount_ratio(pair.before.ram_mb, pair.after.ram_mb)
    return found


def ratios(pairs: Sequence[Pair]) -> dict[str, float]:
    return {goal: round(math.exp(estimate(pairs, goal).log), 4) for goal in costs(pairs[0])}


def before(pairs: Sequence[Pair], goal: str) -> float:
    return statistics.median(costs(pair)[goal].before for pair in pairs)


def estimate(pairs: Sequence[Pair], goal: str) -> stats.Estimate:
    luck = {"ram": MEMORY_LUCK, "startup": STARTUP_LUCK}.get(goal, pairs[0].luck)
    return stats.combine([costs(pair)[goal] for pair in pairs], luck)


def ending(pairs: Sequence[Pair], goal: str) -> Ending:
    found = estimate(pairs, goal)
    least = _bound(pairs, goal, _LEAST_GAIN)
    if found.log < -least and found.high < -least / 2:
        return "gain"
    if found.log > least and found.low > least / 2:
        return "loss"
    return "no gain"


def need_for_a_trial(pairs: Sequence[Pair], goal: str) -> Need:
    """One pair may do, since a gain is claimed only once fresh pairs have confirmed it."""
    hopeless = estimate(pairs, goal).low > -_bound(pairs, goal, _WORTHWHILE)
    if hopeless or ending(pairs, goal) != "no gain" or len(pairs) >= _MOST_TRIAL_PAIRS:
        return Need.NONE
    return Need.WANTED


def need_to_confirm(pairs: Sequence[Pair], goal: str) -> Need:
    found = estimate(pairs, goal)
    if len(pairs) < stats.PAIRS_FOR_A_REGRESSION:  # A claim takes as many pairs as a failure does.
        return Need.URGENT
    if found.low > -_bound(pairs, goal, _LEAST_GAIN) or len(pairs) >= 2 * _MOST_TRIAL_PAIRS:
        return Need.NONE
    is_sure = ending(pairs, goal) == "gain" and found.plain_margin <= max(_CONFIRMED_TO, abs(found.log) / 5)
    return Need.NONE if is_sure else Need.WANTED


def _of_all_parts(pair: Pair, ratios: Sequence[Ratio]) -> Ratio:
    """The parts of the work count by their time."""
    counts = [len(timing.part.feeds) for timing in pair.timings]
    weights = [max(ratio.before, 1e-9) * count for ratio, count in zip(ratios, counts)]
    shares = [weight / sum(weights) for weight in weights]
    return Ratio(
        before=sum(weights) / sum(counts),
        log=math.log(sum(share * math.exp(ratio.log) for share, ratio in zip(shares, ratios))),
        error=math.hypot(*(share * ratio.error for share, ratio in zip(shares, ratios))),
    )


def _bound(pairs: Sequence[Pair], goal: str, share: float) -> float:
    return math.log1p(max(share, _FLOORS[goal] / max(before(pairs, goal), 1e-9)))
