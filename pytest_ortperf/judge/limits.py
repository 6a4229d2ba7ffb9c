"""Checks against absolute limits."""

import itertools
import statistics
from collections.abc import Sequence

from ..metrics import LIMITS, METRICS, Metric, Metrics
from ..results import Check, Verdict
from ..settings import Settings
from ..units import number


def limit_checks(metrics: Metrics, settings: Settings, on_device: bool, busy: float) -> list[Check]:
    checks = []
    for name, limit in settings.limits.items():
        metric = METRICS[LIMITS[name]]
        value = getattr(metrics, LIMITS[name])
        if value is None:
            why = _why_unknown(metric, settings, on_device)
            checks.append(Check(name, "error", f"has the limit {name}={number(limit)}, but it was not measured: {why}"))
        else:
            checks.append(_held_to(metric, value, limit, busy))
    return checks


def _held_to(metric: Metric, value: float, limit: float, busy: float) -> Check:
    assert metric.limit
    is_broken = metric.breaks(value, limit)
    where = "within"
    if is_broken:
        where = "under" if metric.higher_is_better else "over"
    message = f"has {metric.noun} of {number(value)} {metric.unit}, {where} the limit {metric.limit}={number(limit)}"
    if is_broken and metric.unit != "MB":
        message += f" (measured twice; other work kept the machine {busy:.0%} busy)"
    ratio = limit / max(value, 1e-9) if metric.higher_is_better else value / limit
    verdict: Verdict = "over-limit" if is_broken else "pass"
    return Check(metric.limit, verdict, message, ratio=round(ratio, 4), value=value, against=limit)


def steady_step(readings: Sequence[float]) -> float:
    """The growth from one reading to the next after the first third, counted only if most steps share in it.

    An arena grows in a few large steps and then levels off; a leak adds a little every time.
    """
    steps = [after - before for before, after in itertools.pairwise(readings[len(readings) // 3 :])]
    return max(0.0, statistics.median(steps)) if steps else 0.0


def _why_unknown(metric: Metric, settings: Settings, on_device: bool) -> str:
    if metric.needs not in (None, metric.limit):
        return f"it needs {metric.needs}="
    if metric.unit == "ms":
        return "this runtime does not tell loading from compiling"
    if not settings.memory:
        return "memory readings are off (memory=False or --ortperf-no-memory)"
    if not on_device:
        return "the model ran on the CPU"
    return "neither NVML nor PDH lists this process (in a container, try the host's PID namespace)"
