"""Checks from pairs."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..metrics import QUANTITIES, RAM, STARTUP, VRAM, Quantity
from ..results import Check, Verdict
from ..samples import Offset, Pair, Part, Ratio, Timing
from ..settings import Settings
from ..units import percent, plural, rounded
from . import stats

_WALL = "wall time"
UNQUEUED = "wall time without the wait for a CPU"
# That wait is known only roughly. A pool's thread that waits counts as work that could have run in parallel, which
# cancels out between sides unless their thread counts differ.
_UNQUEUED_TOLERANCE, _UNQUEUED_TOLERANCE_ACROSS_COUNTS = 0.05, 0.25
_MOST_ONCE_SETTLED = 8  # pairs, for what is not the time of a call
_MARGIN = 0.015
_MUCH_WORSE = 0.15
_GROSS_MEAN = 1.5


@dataclass(frozen=True)
class Series:
    quantity: Quantity
    part: Part | None  # None for what is not the time of a call
    clock: str
    reference: float
    logs: list[float]
    # A second view of a part's time. It is noisier than the first, so undecided it counts only if it looks worse.
    spare: bool = False
    least_tolerance: float = 0
    margin: float = 0  # to which the reference itself is known

    def tolerance(self, settings: Settings) -> float:
        return max(settings.tolerance_of(self.quantity), self.least_tolerance)

    def bound(self, settings: Settings, least: float = 0) -> float:
        return math.log(self.quantity.allowed(max(self.tolerance(settings), least), self.reference))

    def looks_slower(self, settings: Settings) -> bool:
        return self.part is not None and statistics.fmean(self.logs) > self.bound(settings)


def series_of(pairs: Sequence[Pair]) -> list[Series]:
    found = []

    def add(
        quantity: Quantity, part: Part | None, clock: str, ratios: list[Ratio], spare: bool = False, least: float = 0
    ) -> None:
        if ratios:
            offset = pairs[0].offsets.get(quantity.name, Offset())
            reference = statistics.median(item.before for item in ratios) * math.exp(offset.shift)
            logs = [math.log(item.ratio) - offset.shift for item in ratios]
            found.append(Series(quantity, part, clock, reference, logs, spare, least, offset.margin))

    def add_amounts(quantity: Quantity, figures: list[tuple[float | None, float | None]]) -> None:
        known = [(max(a, 0.1), max(b, 0.1)) for a, b in figures if a is not None and b is not None]
        add(quantity, None, "", [Ratio(before, after / before) for before, after in known])

    clocks = pairs[0].clocks
    undisturbed = [pair for pair in pairs if pair.quiet or clocks.any_load]
    for index, part in enumerate(timing.part for timing in pairs[0].timings):
        quantity = QUANTITIES[part.quantity]
        if clocks.cpu:
            add(quantity, part, clocks.cpu, [pair.timings[index].cpu for pair in pairs])
        unqueued = [ratio for pair in pairs if (ratio := pair.timings[index].unqueued)]
        if clocks.wall and unqueued and _is_busy(pairs):
            least = _UNQUEUED_TOLERANCE if clocks.cpu else _UNQUEUED_TOLERANCE_ACROSS_COUNTS
            add(quantity, part, UNQUEUED, unqueued, bool(clocks.cpu), least)
        elif clocks.wall:
            walls = [_wall(pair.timings[index], bool(clocks.cpu)) for pair in undisturbed]
            add(quantity, part, _WALL, walls, bool(clocks.cpu))
        if clocks.cpu or clocks.wall:
            # Wall time that other work took would drown a mean, unless that has grown grossly.
            gross = statistics.geometric_mean(pair.timings[index].mean.ratio for pair in pairs) > _GROSS_MEAN
            counted = pairs if gross or clocks.cpu not in (None, _WALL) else [pair for pair in pairs if pair.quiet]
            means = [pair.timings[index].mean for pair in counted if clocks.cpu or clocks.any_load]
            add(quantity, part, f"mean {clocks.cpu or _WALL}", means, spare=True)
    add_amounts(STARTUP, [(sum(p.before.startup.values()), sum(p.after.startup.values())) for p in pairs])
    add_amounts(RAM, [(pair.before.ram_mb, pair.after.ram_mb) for pair in pairs])
    add_amounts(VRAM, [(pair.before.vram_mb, pair.after.vram_mb) for pair in pairs])
    return found


def _wall(timing: Timing, same_threads: bool) -> Ratio:
    """Even an idle machine may leave a process's threads on one CPU. That is luck, and shows as waiting."""
    if same_threads and timing.unqueued and abs(math.log(timing.unqueued.ratio)) < abs(math.log(timing.wall.ratio)):
        return Ratio(timing.wall.before, timing.unqueued.ratio)
    return timing.wall


def _is_busy(pairs: Sequence[Pair]) -> bool:
    """Whether other work left too few pairs alone for their wall time to be compared."""
    return not pairs[0].clocks.any_load and sum(pair.quiet for pair in pairs) <= len(pairs) / 2


def _states(pairs: Sequence[Pair], deadline: int | None, settings: Settings) -> list[tuple[Series, stats.State]]:
    states = [
        (series, stats.decide(series.logs, series.bound(settings), deadline, series.margin))
        for series in series_of(pairs)
    ]
    # More CPU time is a fair price for finishing sooner.
    sooner = {
        series.part
        for series, state in states
        if series.spare and series.clock in (_WALL, UNQUEUED) and state == "improved"
    }
    slower = {s.part: statistics.fmean(s.logs) for s, state in states if not s.spare and state == "regressed"}

    def counts(series: Series, state: stats.State) -> bool:
        if series.part in sooner:
            return series.clock in (_WALL, UNQUEUED)
        if not series.spare:
            return True
        if series.part in slower:  # a mean is worth a word only if it is much worse still
            beyond = 0 if series.clock in (_WALL, UNQUEUED) else _MUCH_WORSE
            return state == "regressed" and statistics.fmean(series.logs) > slower[series.part] + beyond
        return state in ("regressed", "suspect") or (
            series.looks_slower(settings) and len(series.logs) >= len(pairs) / 2
        )

    return [(series, state) for series, state in states if counts(series, state)]


def enough(pairs: Sequence[Pair], deadline: int | None, settings: Settings) -> bool:
    found = _states(pairs, deadline, settings)
    states = {state for _, state in found}
    if len(pairs) >= 2 * stats.MOST_PAIRS:
        return True
    regressed = {series.quantity for series, state in found if state == "regressed"}
    # One regression settles the verdict, but another that is likely should be named too.
    if any(
        state == "suspect" or (state == "open" and series.looks_slower(settings))
        for series, state in found
        if series.quantity not in regressed
        if not regressed or len(pairs) < _MOST_ONCE_SETTLED or (series.part and not series.spare)
    ):
        return False
    if regressed:
        return True
    if not any(series.part for series, _ in found):
        return stats.out_of_pairs(len(pairs), deadline)
    # A series that lacks the busy pairs may never fill.
    starved = all(len(series.logs) < len(pairs) for series, state in found if state == "open")
    return "open" not in states or (starved and stats.out_of_pairs(len(pairs), deadline))


def precise(pairs: Sequence[Pair], deadline: int | None, settings: Settings) -> bool:
    """For an update, whose ratio is kept: errors add up over a history, whatever the verdict."""
    timed = [stats.interval(series.logs) for series in series_of(pairs) if series.part and not series.spare]
    narrow = all(found.high - found.low <= 2 * max(_MARGIN, abs(found.estimate) / 10) for found in timed)
    sure = narrow and len(pairs) > stats.FEWEST_PAIRS and enough(pairs, deadline, settings)
    return sure or stats.out_of_pairs(len(pairs), deadline)


def checks(pairs: Sequence[Pair], deadline: int | None, settings: Settings, than: str, via: str) -> list[Check]:
    found = sorted(_states(pairs, deadline, settings), key=lambda item: not item[0].spare)
    return [_check(series, state, deadline, settings, than, via) for series, state in found]


def untimed(pairs: Sequence[Pair]) -> bool:
    return not any(series.part for series in series_of(pairs))


def view_of_parallelism(pairs: Sequence[Pair], settings: Settings) -> tuple[Literal["fine", "coarse", "none"], float]:
    """How well lost parallelism could be seen, and the loss that would have counted."""
    clocks = pairs[0].clocks
    if not (clocks.wall and (clocks.parallel or not clocks.cpu) and _is_busy(pairs)):
        return "fine", settings.tolerance
    coarse = [series.tolerance(settings) for series in series_of(pairs) if series.clock == UNQUEUED]
    return ("coarse", coarse[0]) if coarse else ("none", math.inf)


def _check(series: Series, state: stats.State, deadline: int | None, settings: Settings, than: str, via: str) -> Check:
    quantity, tolerance = series.quantity, series.tolerance(settings)
    shown = stats.shown(series.logs, series.bound(settings), deadline, series.margin)
    ratio, low, high = (math.exp(min(value, 20)) for value in shown)
    verdict: Verdict = "inconclusive" if state == "open" or state == "suspect" else state
    after, label = series.reference * ratio, series.part.label if series.part else ""
    how = ", ".join(filter(None, [via, series.clock, plural(len(series.logs), "pair")]))
    facts = (f"95% interval {percent(low)} to {percent(high)}", f"tolerance {tolerance * 100:g}%", how)
    message = quantity.sentence(ratio, series.reference, after, f"{than} on {label}" if label else than, *facts)
    figures = (rounded(after, quantity.unit), rounded(series.reference, quantity.unit))
    interval = (round(ratio, 4), round(low, 4), round(high, 4))
    return Check(quantity.name, verdict, message, *interval, *figures, tolerance, label)
