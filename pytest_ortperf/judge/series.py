"""Which figures of the pairs are compared, and by which clock."""

import enum
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..metrics import FIRST_RUN, QUANTITIES, RAM, SERVING_RAM, STARTUP, VRAM, Quantity
from ..samples import Clock, Offset, Pair, Part, Ratio, Timing
from ..settings import Settings
from . import stats

# How far one pair's figure is off by chance, as a standard deviation. For the time of a call, the pair itself says.
STARTUP_LUCK = 0.06
MEMORY_LUCK = 0.008
_SECONDARY_LUCK = 0.03
# Where other work is in a time, only a change of this size can be told from it.
COARSE_TOLERANCE = 0.25
# The kernel's statistics take that work out well enough for this, if the two sides have as many threads.
_UNQUEUED_TOLERANCE = 0.05
# On a crowded machine, the CPUs on which a pair's threads happen to lie can move its wall time by a quarter.
# Three pairs can agree on that by chance, so a loss of parallelism takes this many.
_PAIRS_IN_A_CROWD = 6


class View(enum.Enum):
    TYPICAL = enum.auto()  # what a usual call costs
    MEAN = enum.auto()  # This shows rare slow calls.
    ELAPSED = enum.auto()  # This shows lost parallelism.
    AMOUNT = enum.auto()  # This is one figure for a process, such as its start-up or its memory.


@dataclass(frozen=True)
class Series:
    """One cost over all the pairs."""

    quantity: Quantity
    view: View
    ratios: Sequence[Ratio]
    luck: float
    offset: Offset
    part: Part | None = None
    clock: Clock | None = None
    # A secondary view is noisier than the part's first, so it counts only if it looks worse than the tolerance.
    secondary: bool = False
    least_tolerance: float = 0
    least_pairs: int = 0  # for a regression, if that is more than usual

    @property
    def before(self) -> float:
        return statistics.median(ratio.before for ratio in self.ratios) * math.exp(self.offset.shift)

    @property
    def estimate(self) -> stats.Estimate:
        return stats.combine(self.ratios, self.luck, self.offset.shift, self.offset.margin)

    def tolerance(self, settings: Settings) -> float:
        return max(settings.tolerance_of(self.quantity), self.least_tolerance)

    def bound(self, settings: Settings, at_least: float = 0) -> float:
        if self.quantity.unit == "ms":
            at_least = max(at_least, settings.floor_ms / max(self.before, 1e-9))
        return math.log(self.quantity.allowed(max(self.tolerance(settings), at_least), self.before))


def series_of(pairs: Sequence[Pair], offsets: Mapping[str, Offset] = {}) -> list[Series]:
    return series_of_calls(pairs, offsets) + series_of_amounts(pairs, offsets)


def series_of_calls(pairs: Sequence[Pair], offsets: Mapping[str, Offset]) -> list[Series]:
    found = []
    for timings in zip(*(pair.timings for pair in pairs)):
        found += _of_a_part(pairs, timings, offsets.get(timings[0].part.quantity, Offset()))
    return found


def series_of_amounts(pairs: Sequence[Pair], offsets: Mapping[str, Offset]) -> list[Series]:
    found = []
    amounts: list[tuple[Quantity, float, list[tuple[float | None, float | None]]]] = [
        (STARTUP, STARTUP_LUCK, [(sum(p.before.startup.values()), sum(p.after.startup.values())) for p in pairs]),
        (FIRST_RUN, STARTUP_LUCK, [(pair.before.first_run_ms, _first_run_without_what_moved(pair)) for pair in pairs]),
        (RAM, MEMORY_LUCK, [(_with_todays_code(p.before.ram_mb, p), p.after.ram_mb) for p in pairs]),
        (SERVING_RAM, MEMORY_LUCK, [(_with_todays_code(p.before.serving_mb, p), p.after.serving_mb) for p in pairs]),
        (VRAM, MEMORY_LUCK, [(pair.before.vram_mb, pair.after.vram_mb) for pair in pairs]),
    ]
    for quantity, luck, figures in amounts:
        ratios = [amount_ratio(before, after) for before, after in figures if before is not None and after is not None]
        if ratios:
            found.append(Series(quantity, View.AMOUNT, ratios, luck, offsets.get(quantity.name, Offset())))
    return found


def amount_ratio(before: float, after: float) -> Ratio:
    """A figure is below zero if what earlier tests held was freed. That must not hide what one side adds."""
    freed = max(0, -before)
    before = max(before + freed, 0.1)
    return Ratio(before, stats.log_ratio(before, max(after + freed, 0.1)))


def is_busy(pairs: Sequence[Pair]) -> bool:
    """Whether other work disturbed too many of them for wall time to be compared. It does not slow a device."""
    return not pairs[0].on_device and sum(pair.quiet for pair in pairs) <= len(pairs) / 2


def _first_run_without_what_moved(pair: Pair) -> float | None:
    """Work that is now done lazily has left start-up, and is not new. Only a clear saving there counts."""
    before, after = pair.before, pair.after
    if before.first_run_ms is None or after.first_run_ms is None:
        return after.first_run_ms
    savings = {phase: ms - after.startup.get(phase, 0) for phase, ms in before.startup.items()}
    is_clear = any(savings[phase] > max(3 * STARTUP_LUCK * ms, STARTUP.floor) for phase, ms in before.startup.items())
    moved = max(0, sum(savings.values())) if is_clear else 0
    return max(after.first_run_ms - moved, min(before.first_run_ms, after.first_run_ms))


def _with_todays_code(before_mb: float | None, pair: Pair) -> float | None:
    """Two copies of one library can differ by many MB, since the kernel maps as much as it happens to have cached."""
    return None if before_mb is None else before_mb - pair.before.code_mb + pair.after.code_mb


def _of_a_part(pairs: Sequence[Pair], timings: Sequence[Timing], offset: Offset) -> list[Series]:
    part = timings[0].part
    quantity = QUANTITIES[part.quantity]
    clock = pairs[0].clock
    luck = max(pair.luck for pair in pairs)
    elapsed_clock, elapsed, least_tolerance = _elapsed(pairs, timings)
    if not pairs[0].same_threads and elapsed:  # More threads may take more CPU time to finish sooner.
        luck = _SECONDARY_LUCK if least_tolerance else luck
        return [
            Series(quantity, View.ELAPSED, elapsed, luck, offset, part, elapsed_clock, least_tolerance=least_tolerance)
        ]

    def secondary(view: View, ratios: list[Ratio], by: Clock, least: float) -> Series:
        return Series(quantity, view, ratios, _SECONDARY_LUCK, offset, part, by, secondary=True, least_tolerance=least)

    least_for_the_mean = COARSE_TOLERANCE if clock is Clock.WALL and is_busy(pairs) else 0
    found = [
        Series(quantity, View.TYPICAL, [timing.typical for timing in timings], luck, offset, part, clock),
        secondary(View.MEAN, [timing.mean for timing in timings], clock, least_for_the_mean),
    ]
    if elapsed:
        parallelism = secondary(View.ELAPSED, elapsed, elapsed_clock, least_tolerance)
        found.append(replace(parallelism, least_pairs=_PAIRS_IN_A_CROWD if is_busy(pairs) else 0))
    return found


def _elapsed(pairs: Sequence[Pair], timings: Sequence[Timing]) -> tuple[Clock, list[Ratio], float]:
    """The best view of how long a caller waits, and the least change that it can show."""
    unqueued = [timing.unqueued for timing in timings if timing.unqueued]
    is_known = len(unqueued) > len(timings) / 2
    same_threads = pairs[0].same_threads
    if is_busy(pairs):
        if is_known:
            return Clock.UNQUEUED, unqueued, _UNQUEUED_TOLERANCE if same_threads else COARSE_TOLERANCE
        return Clock.WALL, [timing.wall for timing in timings if timing.wall], COARSE_TOLERANCE
    if is_known and same_threads:  # Even an idle machine may leave two threads on one CPU.
        return Clock.UNQUEUED, unqueued, 0
    return Clock.WALL, [timing.wall for pair, timing in zip(pairs, timings) if pair.quiet and timing.wall], 0
