"""Checks against figures that were measured at another time."""

from collections.abc import Sequence

import msgspec

from ..metrics import METRICS, QUANTITIES, RAM, STARTUP, VRAM, Metrics, Quantity
from ..notes import Note
from ..results import Check, Verdict
from ..samples import PartTime
from ..scenarios import scenario_of
from ..settings import Settings

# Start-up is one reading of wall time, which a busy machine can stretch at will.
_STARTUP_FLOOR_MS = 100


def memory_checks(before: Metrics, now: Metrics, settings: Settings, than: str) -> list[Check]:
    tolerance = settings.memory_tolerance
    return [
        *_compare(RAM, before.ram_mb, now.ram_mb, tolerance, than, "stored peak"),
        *_compare(VRAM, before.vram_mb, now.vram_mb, tolerance, than, "stored peak"),
    ]


def time_checks(before: Metrics, now: Metrics, settings: Settings, than: str) -> list[Check]:
    found = []
    for gate in scenario_of(settings).stored_gates():
        costs = [getattr(side, gate.figure) for side in (before, now)]
        if METRICS[gate.figure].higher_is_better:
            costs = [1e3 / speed if speed else None for speed in costs]
        found += _compare(gate.quantity, costs[0], costs[1], gate.tolerance, than, gate.name)
    then = startup_ms(before)
    today = startup_ms(now)
    if settings.compare == "stored" and abs(today - then) > _STARTUP_FLOOR_MS:
        found += _compare(STARTUP, then, today, settings.startup_tolerance, than, "stored start-up")
    return found


def part_checks(before: Sequence[PartTime], now: Sequence[PartTime], settings: Settings, than: str) -> list[Check]:
    """Each part on its own, since the cheapest one hides the rest."""
    if len(now) < 2 or len(before) != len(now) or not scenario_of(settings).stores_parts:
        return []
    by_p50 = settings.compare == "stored"
    tolerance = settings.tolerance if by_p50 else settings.stored_tolerance
    via = "stored p50" if by_p50 else "stored best CPU time"
    found = []
    for old, new in zip(before, now):
        old_ms, new_ms = (side.p50_ms if by_p50 else side.cpu_ms for side in (old, new))
        (check,) = _compare(QUANTITIES[new.part.quantity], old_ms, new_ms, tolerance, than, via)
        found.append(msgspec.structs.replace(check, part=new.part.label))
    return found


def startup_ms(metrics: Metrics) -> float:
    return sum(filter(None, (metrics.load_ms, metrics.compile_ms, metrics.first_run_ms)))


def placement_checks(before: int | None, now: int | None, than: str) -> list[Check]:
    if before is None or now is None:
        return []
    verdict: Verdict = "pass"
    if now != before:
        verdict = "regressed" if now > before else "improved"
    return [Check("cpu_nodes", verdict, value=now, against=before, note=Note("placement", than=than))]


def _compare(
    quantity: Quantity, before: float | None, now: float | None, tolerance: float, than: str, via: str
) -> list[Check]:
    if before is None or now is None:
        return []
    before = max(before, 1e-6)
    ratio = now / before
    verdict: Verdict = "pass"
    if ratio > quantity.allowed(tolerance, before):
        verdict = "regressed"
    elif before > max(now * (1 + tolerance), now + quantity.floor):
        verdict = "improved"
    note = Note("method", via=[via])
    return [
        Check(
            quantity.name,
            verdict,
            ratio=round(ratio, 4),
            value=now,
            against=before,
            tolerance=tolerance,
            than=than,
            note=note,
        )
    ]
