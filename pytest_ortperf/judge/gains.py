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
_LUCK = {"ram": MEMORY_LUCK, "startup": STARTUP_LUCK}  # For the time of a call, the pair itself says.


class Effect:
    """What the pairs so far say of a remedy's effect on the goal."""

    def __init__(self, pairs: Sequence[Pair], goal: str) -> None:
        costs = [_costs(pair)[goal] for pair in pairs]
        self.estimate = stats.combine(costs, _LUCK.get(goal, pairs[0].luck))
        self.before = statistics.median(cost.before for cost in costs)
        floor = _FLOORS[goal] / max(self.before, 1e-9)
        self._least = math.log1p(max(_LEAST_GAIN, floor))
        self._worthwhile = math.log1p(max(_WORTHWHILE, floor))

    @property
    def ending(self) -> Ending:
        found = self.estimate
        if found.log < -self._least and found.high < -self._least / 2:
            return "gain"
        if found.log > self._least and found.low > self._least / 2:
            return "loss"
        return "no gain"

    def need_for_a_trial(self) -> Need:
        """One pair may do, since a gain is claimed only once fresh pairs have confirmed it."""
        hopeless = self.estimate.low > -self._worthwhile
        if hopeless or self.ending != "no gain" or self.estimate.pairs >= _MOST_TRIAL_PAIRS:
            return Need.NONE
        return Need.WANTED

    def need_to_confirm(self) -> Need:
        found = self.estimate
        if found.pairs < stats.PAIRS_FOR_A_REGRESSION:  # A claim takes as many pairs as a failure does.
            return Need.URGENT
        if found.low > -self._least or found.pairs >= 2 * _MOST_TRIAL_PAIRS:
            return Need.NONE
        is_sure = self.ending == "gain" and found.plain_margin <= max(_CONFIRMED_TO, abs(found.log) / 5)
        return Need.NONE if is_sure else Need.WANTED


def ratios(pairs: Sequence[Pair]) -> dict[str, float]:
    """By goal."""
    return {goal: round(math.exp(Effect(pairs, goal).estimate.log), 4) for goal in _costs(pairs[0])}


def _costs(pair: Pair) -> dict[str, Ratio]:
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
