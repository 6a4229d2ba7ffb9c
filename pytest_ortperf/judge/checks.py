"""From what pairs have found to checks."""

import math
from collections.abc import Sequence

from ..notes import Note
from ..results import Check
from ..units import rounded
from .paired import Finding
from .series import View


def checks_of(findings: Sequence[Finding], than: str, *via: str) -> list[Check]:
    """`than` names the other side, and `via` what stood for it. A secondary view that counts comes first."""
    ordered = sorted(findings, key=lambda finding: not finding.series.secondary)
    return [_check(finding, than, via) for finding in ordered]


def _check(finding: Finding, than: str, via: Sequence[str]) -> Check:
    series = finding.series
    estimate = finding.estimate
    unit = series.quantity.unit
    ratio, low, high = (math.exp(min(log, 20)) for log in (estimate.log, estimate.low, estimate.high))
    allowed = math.expm1(finding.bound)
    return Check(
        metric=series.quantity.name,
        verdict=finding.decision,
        ratio=round(ratio, 4),
        low=round(low, 4),
        high=round(high, 4),
        value=rounded(series.before * ratio, unit),
        against=rounded(series.before, unit),
        tolerance=finding.tolerance,
        floor=None if math.isclose(allowed, finding.tolerance) else rounded(allowed * series.before, unit),
        part=series.part.label if series.part else "",
        than=than,
        note=Note("method", via=via, clock=series.clock, is_mean=series.view is View.MEAN, pairs=estimate.pairs),
    )
