"""The difference between two profiles."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ..results import Operator, OperatorChange

Totals = Mapping[str, tuple[int, float]]  # nodes and ms, by operator type


def totals(operators: Sequence[Operator]) -> dict[str, tuple[int, float]]:
    counts, times = Counter[str](), defaultdict[str, float](float)
    for operator in operators:
        counts[operator.type] += 1
        times[operator.type] += operator.time_ms
    return {kind: (counts[kind], times[kind]) for kind in sorted(times, key=lambda kind: -times[kind])}


def operator_changes(before: Totals, after: Totals) -> list[OperatorChange]:
    """By added time, largest first."""
    changes = []
    for kind in {**before, **after}:
        (nodes_before, ms_before), (nodes_after, ms_after) = before.get(kind, (0, 0.0)), after.get(kind, (0, 0.0))
        changes.append(OperatorChange(kind, nodes_before, nodes_after, round(ms_before, 5), round(ms_after, 5)))
    return sorted(changes, key=lambda change: -change.added_ms)
