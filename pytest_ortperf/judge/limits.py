"""Checks against absolute limits."""

import itertools
import statistics
from collections.abc import Sequence

from ..results import Check, Metrics
from ..settings import LIMITS, Settings
from ..units import number, unit_of

_NOUNS = {"ram_mb": "peak RAM", "vram_mb": "peak VRAM", "leak_mb": "a leak", "first_run_ms": "a first run"}
_NOUNS |= {"load_ms": "a load time", "compile_ms": "a compile time"}


def limit_checks(metrics: Metrics, settings: Settings, on_device: bool, busy: float) -> list[Check]:
    found = []
    for name, limit in settings.limits.items():
        metric = LIMITS[name]
        value, unit = getattr(metrics, metric), unit_of(metric)
        if value is None:
            why = _why_unknown(metric, settings, on_device)
            found.append(Check(name, "error", f"has the limit {name}={number(limit)}, but it was not measured: {why}"))
            continue
        over = value > limit
        noun = _NOUNS.get(metric, f"a {metric.removesuffix('_ms')}")
        message = (
            f"has {noun} of {number(value)} {unit}, {'over' if over else 'within'} the limit {name}={number(limit)}"
        )
        if over and unit == "ms":
            message += f" (measured twice; other work kept the machine {busy:.0%} busy)"
        ratio = round(value / limit, 4)
        found.append(Check(name, "over-limit" if over else "pass", message, ratio, value=value, against=limit))
    return found


def sustained_growth(readings: Sequence[float]) -> float:
    """Growth after the first third of the readings, counted only if most steps share in it.

    An arena grows in a few large steps and then levels off; a leak adds a little every time.
    """
    steps = [after - before for before, after in itertools.pairwise(readings[len(readings) // 3 :])]
    return max(0.0, statistics.median(steps) * len(steps)) if steps else 0.0


def _why_unknown(metric: str, settings: Settings, on_device: bool) -> str:
    if unit_of(metric) == "ms":
        return "this runtime does not tell loading from compiling"
    if not settings.memory:
        return "memory readings are off (memory=False or --ortperf-no-memory)"
    if not on_device:
        return "the model ran on the CPU"
    return "neither NVML nor PDH lists this process (in a container, try the host's PID namespace)"
