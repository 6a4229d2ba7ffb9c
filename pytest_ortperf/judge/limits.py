"""Checks against absolute limits."""

import itertools
import statistics
from collections.abc import Sequence

from ..metrics import LIMITS, METRICS, Metrics
from ..results import Check
from ..settings import Settings
from ..units import number


def limit_checks(metrics: Metrics, settings: Settings, on_device: bool, busy: float) -> list[Check]:
    found = []
    for name, limit in settings.limits.items():
        metric, value = METRICS[LIMITS[name]], getattr(metrics, LIMITS[name])
        if value is None:
            why = (
                f"it needs {metric.needs}="
                if metric.needs not in (None, name)
                else _why_unknown(metric.unit, settings, on_device)
            )
            found.append(Check(name, "error", f"has the limit {name}={number(limit)}, but it was not measured: {why}"))
            continue
        over = metric.breaks(value, limit)
        where = "within" if not over else "under" if metric.higher_is_better else "over"
        message = f"has {metric.noun} of {number(value)} {metric.unit}, {where} the limit {name}={number(limit)}"
        if over and metric.unit != "MB":
            message += f" (measured twice; other work kept the machine {busy:.0%} busy)"
        ratio = round(limit / max(value, 1e-9) if metric.higher_is_better else value / limit, 4)
        found.append(Check(name, "over-limit" if over else "pass", message, ratio, value=value, against=limit))
    return found


def steady_step(readings: Sequence[float]) -> float:
    """The growth from one reading to the next after the first third, counted only if most steps share in it.

    An arena grows in a few large steps and then levels off; a leak adds a little every time.
    """
    steps = [after - before for before, after in itertools.pairwise(readings[len(readings) // 3 :])]
    return max(0.0, statistics.median(steps)) if steps else 0.0


def _why_unknown(unit: str, settings: Settings, on_device: bool) -> str:
    if unit == "ms":
        return "this runtime does not tell loading from compiling"
    if not settings.memory:
        return "memory readings are off (memory=False or --ortperf-no-memory)"
    if not on_device:
        return "the model ran on the CPU"
    return "neither NVML nor PDH lists this process (in a container, try the host's PID namespace)"
