"""What a remedy costs or saves, from pairs that have the untuned side before."""

import math
import statistics
from collections.abc import Mapping, Sequence

from ..metrics import INFER, RAM, STARTUP
from ..results import Agreement, Ending
from ..samples import Pair, Ratio
from . import stats

_LEAST_GAIN = 0.03  # that is claimed
_WORTHWHILE = 0.06  # a trial goes on while a gain this large is possible
_MOST_TRIAL_PAIRS, _MOST_CONFIRMING_PAIRS, _FEWEST_CONFIRMING_PAIRS = 10, 20, 4
_CONFIRMED_TO = 0.04
_FLOORS = {"time": INFER.floor, "cpu": INFER.floor, "ram": RAM.floor, "startup": STARTUP.floor}


def costs(pair: Pair) -> dict[str, Ratio]:
    """By goal. The parts of the work count by their time."""

    def whole(ratios: list[Ratio]) -> Ratio:
        weights = [each.before * len(timing.part.feeds) for each, timing in zip(ratios, pair.timings)]
        before = sum(weights) / sum(len(timing.part.feeds) for timing in pair.timings)
        return Ratio(before, sum(w * each.ratio for w, each in zip(weights, ratios)) / max(sum(weights), 1e-9))

    def amounts(before: float, after: float) -> Ratio:
        return Ratio(before, max(after, 0.1) / max(before, 0.1))

    by_wall = pair.clocks.wall and (pair.quiet or pair.clocks.any_load or not pair.clocks.cpu)
    found = {
        "time": whole([timing.wall if by_wall else timing.cpu for timing in pair.timings]),
        "cpu": whole([timing.mean if pair.clocks.wall else timing.cpu for timing in pair.timings]),
        "startup": amounts(sum(pair.before.startup.values()), sum(pair.after.startup.values())),
    }
    if pair.before.ram_mb is not None and pair.after.ram_mb is not None:
        found["ram"] = amounts(pair.before.ram_mb, pair.after.ram_mb)
    return found


def ratios(pairs: Sequence[Pair]) -> dict[str, float]:
    found = list(map(costs, pairs))
    return {goal: round(statistics.geometric_mean(each[goal].ratio for each in found), 4) for goal in found[0]}


def before(pairs: Sequence[Pair], goal: str) -> float:
    return statistics.median(costs(pair)[goal].before for pair in pairs)


def interval(pairs: Sequence[Pair], goal: str) -> stats.Interval:
    """Of the ratio's logarithm."""
    return stats.interval([math.log(costs(pair)[goal].ratio) for pair in pairs], running=True)


def ending(pairs: Sequence[Pair], goal: str) -> Ending:
    found, least = interval(pairs, goal), _bound(pairs, goal, _LEAST_GAIN)
    if found.estimate < -least and found.high < -least / 2:
        return "gain"
    return "loss" if found.estimate > least and found.low > least / 2 else "no gain"


def tried(pairs: Sequence[Pair], deadline: int | None, goal: str) -> bool:
    if len(pairs) < 2:
        return False
    hopeless = interval(pairs, goal).low > -_bound(pairs, goal, _WORTHWHILE)
    return hopeless or bool(deadline) or ending(pairs, goal) != "no gain" or len(pairs) >= _MOST_TRIAL_PAIRS


def confirmed(pairs: Sequence[Pair], deadline: int | None, goal: str) -> bool:
    found = interval(pairs, goal)
    sure = found.high - found.estimate <= _CONFIRMED_TO and ending(pairs, goal) == "gain"
    return len(pairs) >= _FEWEST_CONFIRMING_PAIRS and (sure or bool(deadline) or len(pairs) >= _MOST_CONFIRMING_PAIRS)


def keeps_outputs(found: Mapping[str, Agreement], min_cosine: float, min_top1: float) -> bool:
    """An output without rows of scores may be off by the share of its largest value that the cosine may lose."""
    return all(
        not each.mismatch
        and (each.top1 is None or each.top1 >= min_top1)
        and (
            (each.max_error or 0) <= (1 - min_cosine) * each.largest
            if each.cosine is None
            else each.cosine >= min_cosine
        )
        for each in found.values()
    )


def _bound(pairs: Sequence[Pair], goal: str, share: float) -> float:
    return math.log1p(max(share, _FLOORS[goal] / max(before(pairs, goal), 1e-9)))
