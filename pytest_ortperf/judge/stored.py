"""Checks against figures that were measured at another time."""

from collections.abc import Sequence

import msgspec

from ..metrics import METRICS, QUANTITIES, RAM, STARTUP, VRAM, Metrics, Quantity
from ..results import Check, Verdict
from ..samples import PartTime
from ..scenarios import scenario_of
from ..settings import Settings
from ..units import plural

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
    then, today = startup_ms(before), startup_ms(now)
    if settings.compare == "stored" and abs(today - then) > _STARTUP_FLOOR_MS:
        found += _compare(STARTUP, then, today, settings.startup_tolerance, than, "stored start-up")
    return found


def part_checks(before: Sequence[PartTime], now: Sequence[PartTime], settings: Settings, than: str) -> list[Check]:
    """Each part on its own, since the cheapest one hides the rest."""
    figure, tolerance, via = "cpu_ms", settings.stored_tolerance, "stored best CPU time"
    if settings.compare == "stored":
        figure, tolerance, via = "p50_ms", settings.tolerance, "stored p50"
    found = []
    for old, new in zip(before, now) if len(before) == len(now) > 1 and scenario_of(settings).stores_parts else ():
        part, figures = new.part, (getattr(old, figure), getattr(new, figure))
        (check,) = _compare(
            QUANTITIES[part.quantity], *figures, tolerance, f"{than} on {part.label}" if part.label else than, via
        )
        found.append(msgspec.structs.replace(check, part=part.label))
    return found


def startup_ms(metrics: Metrics) -> float:
    return sum(filter(None, (metrics.load_ms, metrics.compile_ms, metrics.first_run_ms)))


def placement_checks(before: int | None, now: int | None, than: str) -> list[Check]:
    if before is None or now is None:
        return []
    verdict: Verdict = "regressed" if now > before else "improved" if now < before else "pass"
    message = f"leaves {plural(now, 'node')} on the CPU, and {than} left {before}"
    return [Check("cpu_nodes", verdict, message, value=now, against=before)]


def _compare(
    quantity: Quantity, before: float | None, now: float | None, tolerance: float, than: str, via: str
) -> list[Check]:
    if before is None or now is None:
        return []
    before = max(before, 1e-6)
    ratio, allowed = now / before, quantity.allowed(tolerance, before)
    verdict: Verdict = "pass"
    if ratio > allowed:
        verdict = "regressed"
    elif before > now * quantity.allowed(tolerance, now):
        verdict = "improved"
    message = quantity.sentence(ratio, before, now, than, f"tolerance {tolerance * 100:g}%", via)
    return [Check(quantity.name, verdict, message, round(ratio, 4), value=now, against=before, tolerance=tolerance)]
