"""How checks add up to a verdict, and which verdicts fail a test."""

from collections.abc import Iterable

from ..results import Check, Result, Verdict

FAILING: tuple[Verdict, ...] = ("error", "over-limit", "regressed", "stale")
UNDECIDED: tuple[Verdict, ...] = ("inconclusive", "new")
WORST_FIRST: tuple[Verdict, ...] = (*FAILING, *UNDECIDED, "improved", "pass")


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min([*verdicts, WORST_FIRST[-1]], key=WORST_FIRST.index)


def worst_of_each(checks: Iterable[Check]) -> list[Check]:
    """One check for each metric; between equals, the first. A gain counts only if every check shows it."""
    chosen: dict[str, Check] = {}
    order = [*FAILING, *UNDECIDED, "pass", "improved"]
    for check in checks:
        chosen[check.metric] = min(chosen.get(check.metric, check), check, key=lambda c: order.index(c.verdict))
    return list(chosen.values())


def fails(result: Result, strict: bool = False) -> bool:
    return result.verdict in FAILING or (strict and result.verdict in UNDECIDED)
