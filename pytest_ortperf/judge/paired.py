"""Checks from pairs."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ..metrics import INFER, RAM, STARTUP, VRAM, Quantity
from ..results import Check, Verdict
from ..samples import Pair
from ..settings import Settings
from ..units import percent, plural, rounded
from . import stats

_LEAST_TWIN_TOLERANCE = 0.05


@dataclass(frozen=True)
class Clocks:
    """Which times can be compared. With several threads, wall time counts only from quiet pairs."""

    cpu: bool
    wall: bool
    any_load: bool = False

    @staticmethod
    def choose(on_device: bool, serial: bool, same_threads: bool) -> "Clocks":
        if on_device:
            return Clocks(cpu=False, wall=True, any_load=True)
        return Clocks(cpu=same_threads, wall=not serial)


@dataclass(frozen=True)
class Series:
    quantity: Quantity
    clock: str
    reference: float
    logs: list[float]

    def bound(self, tolerance: float) -> float:
        return math.log(self.quantity.allowed(tolerance, self.reference))

    def looks_slower(self, settings: Settings) -> bool:
        return self.quantity is INFER and statistics.fmean(self.logs) > self.bound(settings.tolerance)


def series_of(pairs: Sequence[Pair], clocks: Clocks) -> list[Series]:
    def gather(quantity: Quantity, clock: str, figures: list[tuple[float, float]]) -> list[Series]:
        if not figures:
            return []
        reference = statistics.median(before for before, _ in figures)
        return [Series(quantity, clock, reference, [math.log(ratio) for _, ratio in figures])]

    def amounts(quantity: Quantity, figures: list[tuple[float | None, float | None]]) -> list[Series]:
        known = [(max(a, 0.1), max(b, 0.1)) for a, b in figures if a is not None and b is not None]
        return gather(quantity, "", [(before, after / before) for before, after in known])

    timed = [pair for pair in pairs if clocks.wall and (pair.quiet or clocks.any_load)]
    return [
        *gather(INFER, "CPU time", [(pair.before.cpu_ms, pair.cpu_ratio) for pair in pairs if clocks.cpu]),
        *gather(INFER, "wall time", [(pair.before.wall_ms, pair.wall_ratio) for pair in timed]),
        *amounts(STARTUP, [(sum(p.before.startup.values()), sum(p.after.startup.values())) for p in pairs]),
        *amounts(RAM, [(pair.before.ram_mb, pair.after.ram_mb) for pair in pairs]),
        *amounts(VRAM, [(pair.before.vram_mb, pair.after.vram_mb) for pair in pairs]),
    ]


def _states(
    pairs: Sequence[Pair], deadline: int | None, clocks: Clocks, settings: Settings
) -> list[tuple[Series, stats.State]]:
    states = []
    for series in series_of(pairs, clocks):
        state = stats.decide(series.logs, series.bound(settings.tolerance_of(series.quantity)), deadline)
        # Beside CPU time, wall time is there to catch lost parallelism: undecided, it counts only if it looks worse.
        spare = clocks.cpu and series.clock == "wall time" and state in ("open", "inconclusive")
        if not spare or (series.looks_slower(settings) and len(series.logs) >= len(pairs) / 2):
            states.append((series, state))
    return states


def enough(pairs: Sequence[Pair], deadline: int | None, clocks: Clocks, settings: Settings) -> bool:
    found = _states(pairs, deadline, clocks, settings)
    states = {state for _, state in found}
    if len(pairs) >= 2 * stats.MOST_PAIRS:
        return True
    if "suspect" in states:
        return False
    out_of_time = len(pairs) >= stats.last_pair(deadline)
    timed = any(series.quantity is INFER for series, _ in found)
    # One regression settles the verdict, but a likely slowdown beside it should be named too.
    slower = any(state == "open" and series.looks_slower(settings) for series, state in found)
    return ("regressed" in states and not slower) or out_of_time or (timed and "open" not in states)


def checks(
    pairs: Sequence[Pair], deadline: int | None, clocks: Clocks, settings: Settings, than: str, via: str
) -> list[Check]:
    found = _states(pairs, deadline, clocks, settings)
    by_clock = {series.clock: state for series, state in found}
    if by_clock.get("wall time") == "improved":  # more CPU time is a fair price for finishing sooner
        found = [(series, state) for series, state in found if series.clock != "CPU time"]
    results = [_check(series, state, settings, than, via) for series, state in found]
    if not any(series.quantity is INFER for series, _ in found):
        why = "could not be timed: the thread counts differ, and the machine was too busy for wall time to count"
        results.insert(0, Check("infer", "inconclusive", why))
    return results


def _check(series: Series, state: stats.State, settings: Settings, than: str, via: str) -> Check:
    quantity, tolerance = series.quantity, settings.tolerance_of(series.quantity)
    ratio, low, high = (math.exp(min(value, 20)) for value in stats.interval(series.logs))
    verdict: Verdict = "inconclusive" if state == "open" or state == "suspect" else state
    after = series.reference * ratio
    how = ", ".join(filter(None, [via, series.clock, plural(len(series.logs), "pair")]))
    facts = (f"95% interval {percent(low)} to {percent(high)}", f"tolerance {tolerance * 100:g}%", how)
    message = quantity.sentence(ratio, series.reference, after, than, *facts)
    figures = (rounded(after, quantity.unit), rounded(series.reference, quantity.unit))
    return Check(quantity.name, verdict, message, round(ratio, 4), round(low, 4), round(high, 4), *figures, tolerance)


def twin_flaw(pairs: Sequence[Pair], deadline: int | None, clocks: Clocks, settings: Settings) -> str | None:
    """Why the twin (before) does not stand for its model (after): "" if it does, None while undecided."""
    undecided = False
    for series in series_of(pairs, clocks):
        tolerance = max(settings.tolerance_of(series.quantity), _LEAST_TWIN_TOLERANCE)
        same = stats.agree(series.logs, series.bound(tolerance), deadline)
        if same is False:
            what = {"infer": "inference time", "startup": "start-up time"}.get(series.quantity.name, "memory")
            return f"its {what} is {math.exp(-statistics.fmean(series.logs)):.2f} times the model's"
        undecided |= same is None
    return None if undecided else ""
