"""Sharing out a measured change. The comparison says how large it is, and two profiles only where it lies."""

import enum
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from ..metrics import LIMITS, QUANTITIES
from ..results import Check, OperatorChange
from ..samples import Pair

Change = TypeVar("Change", bound=OperatorChange)

_WORTH_A_ROW = 0.1  # of the change
# A row stands out if it moved by this share of its own cost. Less counts where its work is known to differ.
_NOISE = 0.25
_NOISE_IF_TOUCHED = 0.02
_TIMES_OF_A_CALL = ("infer", "decode", "first_token", "throughput")
_MOST_OF_THE_GROWTH = 0.8
_NEARLY_EMPTY = 0.1  # of the measured time


class Resource(enum.Enum):
    """What a check is about, as far as a profile can explain it."""

    CALL = enum.auto()
    MEMORY = enum.auto()
    STARTUP = enum.auto()


@dataclass(frozen=True)
class PhaseGrowth:
    phase: str
    before: float
    after: float


def resource_of(metric: str) -> Resource | None:
    if metric in ("startup", "first_run", "load_ms", "compile_ms", "first_run_ms"):
        return Resource.STARTUP
    if metric in ("ram", "serving_ram", "vram", "max_ram_mb", "max_total_ram_mb", "max_vram_mb", "max_leak_mb"):
        return Resource.MEMORY
    if metric in (*_TIMES_OF_A_CALL, "cpu", "cpu_nodes", *LIMITS) and metric != "max_size_mb":
        return Resource.CALL
    return None


def was_first_run(check: Check, profiled_call_ms: float) -> bool:
    """If later calls do next to nothing, as behind a cache, it is the first run that was judged as the call."""
    return check.metric == "infer" and profiled_call_ms < _NEARLY_EMPTY * (check.value or 0)


def failures_to_explain(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.verdict in ("regressed", "over-limit") and resource_of(check.metric)]


def change_to_explain(checks: Sequence[Check]) -> Check | None:
    """The clearest change in the time of a call, unless noise could explain them all."""

    def is_clear(check: Check) -> bool:
        if check.metric not in _TIMES_OF_A_CALL or not (check.value and check.against):
            return False
        may_be_none = (check.low or 0) <= 1 <= (check.high or 1)
        return check.verdict == "regressed" or not may_be_none

    clear = filter(is_clear, checks)
    return max(clear, key=lambda check: (check.verdict == "regressed", check.ratio or 1), default=None)


def regression_of(resource: Resource, checks: Sequence[Check]) -> Check | None:
    """The one that added most."""
    regressed = [check for check in checks if check.verdict == "regressed" and resource_of(check.metric) is resource]
    return max(regressed, key=added, default=None)


def one_for_each_resource(failures: Sequence[Check]) -> list[Check]:
    """The failure that a profile explains best: the largest regression, or else a limit. A leak has its own."""
    leaks = [check for check in failures if check.metric == "max_leak_mb"]
    chosen = []
    for resource in Resource:
        own = [check for check in failures if resource_of(check.metric) is resource and check not in leaks]
        if own:
            clearest = change_to_explain(own) if resource is Resource.CALL else None
            chosen.append(clearest or regression_of(resource, own) or own[0])
    return chosen + leaks


def pointed_to_first(files: Sequence[str], names: Sequence[str]) -> list[str]:
    """Put first the files that `names` stand for, in the order of those. A name may lack its folders."""
    pointed_to = [file for name in names for file in files if file == name or file.endswith(f"/{name}")]
    return list(dict.fromkeys([*pointed_to, *files]))


def exceeds_its_tolerance(check: Check) -> bool:
    """Whether its estimate is beyond both the tolerance and the floor under which no change counts."""
    allowed = 1 + (check.tolerance or 0)
    if check.metric in QUANTITIES and check.against is not None:
        allowed = QUANTITIES[check.metric].allowed(check.tolerance or 0, check.against)
    return (check.ratio or 0) > allowed


def added(check: Check) -> float:
    return (check.value or 0) - (check.against or 0)


def mean(amounts: Sequence[float]) -> float:
    return statistics.fmean(amounts) if amounts else 0


def by_phase(pairs: Sequence[Pair], resource: Resource) -> list[PhaseGrowth]:
    """The median over the pairs of each phase's time, or of its peak of memory."""
    if not pairs:
        return []
    is_memory = resource is Resource.MEMORY
    before = _medians([pair.before.peaks if is_memory else pair.before.startup for pair in pairs])
    after = _medians([pair.after.peaks if is_memory else pair.after.startup for pair in pairs])
    return [PhaseGrowth(phase, before[phase], after[phase]) for phase in after if phase in before]


def phase_that_grew(phases: Sequence[PhaseGrowth], resource: Resource) -> PhaseGrowth | None:
    """Memory carries over, so there it is the first phase that shows most of the growth."""
    most = max((phase.after - phase.before for phase in phases), default=0)
    enough = most * _MOST_OF_THE_GROWTH if resource is Resource.MEMORY else most
    return next((phase for phase in phases if phase.after - phase.before >= enough > 0), None)


def apportion(
    profiled: Sequence[OperatorChange], touched: Collection[str], measured: Check, most: int
) -> list[OperatorChange]:
    """Rows that add up to the measured change, the largest first. Those beyond `most` share one last row.

    `touched` names the rows whose work is known to differ.
    """
    change = added(measured)
    if not change:
        return []
    rows = _rows_that_moved(profiled, touched, measured)
    return largest_rows(stretched_to(change, rows), change, most)


def largest_rows(rows: Sequence[OperatorChange], change: float, most: int) -> list[OperatorChange]:
    """Those that matter to a change of that size, with one last row for the rest."""
    rows = sorted(rows, key=lambda row: -abs(row.added_ms))
    named = rows[:1] + [row for row in rows[1:most] if abs(row.added_ms / change) >= _WORTH_A_ROW]
    rest = rows[len(named) :]
    named.sort(key=lambda row: -row.added_ms / change)
    last = rest[0] if len(rest) == 1 else summed(f"{len(rest)} others", rest)
    if abs(last.added_ms / change) >= _WORTH_A_ROW / 2:
        named.append(last)
    return named


def summed(name: str, rows: Sequence[OperatorChange]) -> OperatorChange:
    return OperatorChange(
        type=name,
        nodes_before=sum(row.nodes_before for row in rows),
        nodes_after=sum(row.nodes_after for row in rows),
        ms_before=sum(row.ms_before for row in rows),
        ms_after=sum(row.ms_after for row in rows),
    )


def _rows_that_moved(
    profiled: Sequence[OperatorChange], touched: Collection[str], measured: Check
) -> list[OperatorChange]:
    """Scale the rows to the measured figures, and leave out those that noise could explain."""
    change = added(measured)
    is_decided = measured.verdict in ("regressed", "improved")
    whole = summed("", profiled)
    # Each profile ran at a speed of its own.
    old_scale = (measured.against or 0) / (whole.ms_before or 1)
    new_scale = (measured.value or 0) / (whole.ms_after or 1)
    rows = []
    outstanding = []
    for raw in profiled:
        row = replace(raw, ms_before=raw.ms_before * old_scale, ms_after=raw.ms_after * new_scale)
        rows.append(row)
        if row.type in touched:
            stands_out = abs(_own_change(row)) > _NOISE_IF_TOUCHED
        else:
            # Scaling moves every row if a profile misjudges one of them, so the profiles themselves must agree.
            own_changes = _own_change(row), _own_change(raw)
            has_moved = min(own_changes) > _NOISE or max(own_changes) < -_NOISE
            stands_out = is_decided and has_moved and abs(row.added_ms / change) >= _WORTH_A_ROW
        if stands_out:
            outstanding.append(row)
    if summed("", outstanding).added_ms / change >= 1 / 3:
        return outstanding
    if not is_decided:
        return []
    # The change is spread thinly over many rows.
    return [row for row in rows if row in outstanding or row.added_ms / change > 0]


def _own_change(row: OperatorChange) -> float:
    return row.added_ms / max(min(row.ms_before, row.ms_after), 1e-9)


def stretched_to(change: float, rows: Sequence[Change]) -> list[Change]:
    """Stretch the rows that moved the same way as the whole, until all add up to it."""
    along = sum(row.added_ms for row in rows if row.added_ms / change > 0)
    against = summed("", rows).added_ms - along
    stretched = []
    for row in rows:
        if row.added_ms / change <= 0:
            stretched.append(row)
            continue
        step = row.added_ms * (change - against) / along
        if change > 0:
            stretched.append(replace(row, ms_after=row.ms_before + step))
        else:
            stretched.append(replace(row, ms_before=row.ms_after - step))
    return stretched


def _medians(samples: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {phase: statistics.median(sample[phase] for sample in samples) for phase in samples[0]}
