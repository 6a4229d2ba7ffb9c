"""How checks add up to a verdict, and which verdicts fail a test."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from ..results import Check, Result, Verdict

FAILING: tuple[Verdict, ...] = ("error", "over-limit", "regressed", "stale")
UNDECIDED: tuple[Verdict, ...] = ("inconclusive", "new")
WORST_FIRST: tuple[Verdict, ...] = (*FAILING, *UNDECIDED, "improved", "pass")
# A metric has improved only if every check of it says so.
_WITHIN_A_METRIC: tuple[Verdict, ...] = (*FAILING, *UNDECIDED, "pass", "improved")


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=WORST_FIRST.index)


def worst_of_each(checks: Iterable[Check]) -> list[Check]:
    """For each metric, the checks with its worst verdict: one for each part, the largest ratio first."""
    by_metric: dict[str, list[Check]] = {}
    for check in checks:
        by_metric.setdefault(check.metric, []).append(check)
    kept = []
    for found in by_metric.values():
        verdict = min((check.verdict for check in found), key=_WITHIN_A_METRIC.index)
        first_by_part = {check.part: check for check in reversed(found) if check.verdict == verdict}
        if len(first_by_part) > 1:  # The parts say more than the whole.
            first_by_part.pop("", None)
        kept += sorted(first_by_part.values(), key=lambda check: -(check.ratio or 0))
    return kept


def without_gains(checks: list[Check]) -> list[Check]:
    """Doing less work is no improvement."""
    return [msgspec.structs.replace(c, verdict="pass") if c.verdict == "improved" else c for c in checks]


def any_fails(checks: Iterable[Check]) -> bool:
    return any(check.verdict in FAILING for check in checks)


def fails(result: Result) -> bool:
    return result.verdict in FAILING


def is_red(result: Result) -> bool:
    return fails(result) or bool(result.failed_by)


def failing_flag(result: Result, strict: bool, fail_unchecked: bool) -> Literal["unchecked", "strict"] | None:
    """The rule by which a result fails, though its verdict is not a failing one."""
    if fail_unchecked and not fails(result) and (result.verdict == "new" or result.unchecked):
        return "unchecked"
    return "strict" if strict and result.verdict in UNDECIDED else None
