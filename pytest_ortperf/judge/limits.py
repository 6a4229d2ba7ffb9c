"""Checks against absolute limits."""

import itertools
import statistics
from collections.abc import Sequence

from ..metrics import LIMITS, METRICS, Metric, Metrics
from ..notes import Note
from ..results import Check, Verdict
from ..settings import Settings


def limit_checks(metrics: Metrics, settings: Settings, on_device: bool, busy: float) -> list[Check]:
    checks = []
    for name, limit in settings.limits.items():
        metric = METRICS[LIMITS[name]]
        value = getattr(metrics, LIMITS[name])
        has_made_no_session = name == "compile_ms" and value == 0  # No limit could then fail.
        if value is None or has_made_no_session:
            why = Note("no_session_at_start") if has_made_no_session else _why_unknown(metric, settings, on_device)
            checks.append(Check(name, "error", note=Note("unmeasured_limit", limit=limit, why=why)))
            continue
        ratio = round(limit / max(value, 1e-9) if metric.higher_is_better else value / limit, 4)
        verdict: Verdict = "over-limit" if metric.breaks(value, limit) else "pass"
        checks.append(Check(name, verdict, ratio=ratio, value=value, against=limit, note=Note("limit", busy=busy)))
    return checks


def steady_step(readings: Sequence[float]) -> float:
    """The growth from one reading to the next after the first third, counted only if most steps share in it.

    An arena grows in a few large steps and then levels off; a leak adds a little every time.
    """
    steps = [after - before for before, after in itertools.pairwise(readings[len(readings) // 3 :])]
    return max(0.0, statistics.median(steps)) if steps else 0.0


def _why_unknown(metric: Metric, settings: Settings, on_device: bool) -> Note:
    if metric.needs not in (None, metric.limit):
        return Note("needs_a_setting", setting=metric.needs)
    if metric.unit == "ms":
        return Note("loading_not_told")
    if not settings.memory:
        return Note("memory_is_off")
    if not on_device:
        return Note("ran_on_the_cpu")
    return Note("process_not_listed")
