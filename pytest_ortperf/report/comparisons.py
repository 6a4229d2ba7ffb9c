"""What pairs found, in words."""

import math
from collections.abc import Sequence

from ..judge.paired import Finding
from ..judge.series import Series, View
from ..metrics import STARTUP
from ..results import Check
from ..samples import Clock
from ..units import percent, plural, rounded

_CLOCKS = {
    Clock.CPU: "CPU time",
    Clock.CPU_AND_WAITING: "CPU time and waiting",
    Clock.WALL: "wall time",
    Clock.UNQUEUED: "wall time without the wait for a CPU",
}
_OTHER_SIDES = {"twin": "its twin", "same model": "its old setup", "old model from git": "its old file"}


def other_side(via: str, than: str) -> str:
    """In a few words, for the summary."""
    return _OTHER_SIDES.get(via) or than.removeprefix("at ")


def checks_of(findings: Sequence[Finding], than: str, via: str) -> list[Check]:
    """`than` names the other side, and `via` what stood for it. A secondary view that counts comes first."""
    ordered = sorted(findings, key=lambda finding: not finding.series.secondary)
    return [_check(finding, than, via) for finding in ordered]


def coarse_view_notes(series: Sequence[Series], tolerance: float) -> list[str]:
    least = max((each.least_tolerance for each in series if each.view is View.ELAPSED), default=0)
    if least <= tolerance:
        return []
    return [f"other work kept the cores busy, so only a loss of parallelism of over {least:.0%} could show"]


def twin_flaw(series: Series) -> str:
    what = "memory"
    if series.part:
        what = "inference time"
    elif series.quantity is STARTUP:
        what = "start-up time"
    return f"its {what} is {math.exp(-series.estimate.log):.2f} times the model's"


def _check(finding: Finding, than: str, via: str) -> Check:
    series = finding.series
    estimate = finding.estimate
    quantity = series.quantity
    ratio, low, high = (math.exp(min(log, 20)) for log in (estimate.log, estimate.low, estimate.high))
    label = series.part.label if series.part else ""
    clock = _CLOCKS[series.clock] if series.clock else ""
    if series.view is View.MEAN:
        clock = f"mean {clock}"
    message = quantity.sentence(
        ratio,
        series.before,
        series.before * ratio,
        f"{than} on {label}" if label else than,
        f"95% interval {percent(low)} to {percent(high)}",
        f"tolerance {finding.tolerance * 100:g}%",
        ", ".join(filter(None, [via, clock, plural(estimate.pairs, "pair")])),
    )
    return Check(
        metric=quantity.name,
        verdict=finding.decision,
        message=message,
        ratio=round(ratio, 4),
        low=round(low, 4),
        high=round(high, 4),
        value=rounded(series.before * ratio, quantity.unit),
        against=rounded(series.before, quantity.unit),
        tolerance=finding.tolerance,
        part=label,
    )
