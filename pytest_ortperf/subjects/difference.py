"""One model's share of an explanation: what was changed in it, and which operators account for the time."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import OrtPerfError
from ..judge.attribution import apportion
from ..judge.causes import Cause, graph_causes, likeliest
from ..judge.profiles import netted, plain_form, with_other_work
from ..report import operators as explain
from ..results import Check, Operator, OperatorChange
from ..workload.model import parse_skeleton
from ..workload.outline import outline_of

MOST_ROWS = 4


@dataclass(frozen=True)
class Difference:
    causes: list[str]
    rows: list[OperatorChange]
    remarks: list[str]


def causes_between(before: Path, after: Path) -> list[Cause]:
    with contextlib.suppress(OrtPerfError, OSError):  # an .ort file cannot be read
        if before != after:
            return graph_causes(*(outline_of(parse_skeleton(path), path.parent) for path in (before, after)))
    return []


def difference(
    changes: Sequence[OperatorChange],
    profiles: tuple[Sequence[Operator], Sequence[Operator]] | None,
    causes: Sequence[Cause],
    measured: Check | None,
    otherwise_explained: bool = False,
) -> Difference:
    """Without `profiles`, the old side is known only by the baseline's shares."""
    reshaped = with_other_work(*profiles) if profiles else set()
    edited = {*map(plain_form, reshaped), *(kind for cause in causes for kind in cause.operators)}
    merged = netted(changes)
    touched = [c.type for c in merged if c.nodes_before != c.nodes_after or plain_form(c.type.split("+")[0]) in edited]
    rows = apportion(merged, touched, measured, MOST_ROWS) if measured else []
    remarks = explain.node_change(*profiles, rows[0]) if profiles and rows else []
    remarks += explain.provider_changes(*profiles) if profiles else []
    remarks += explain.graph_changes(changes) if sum(row.added_ms for row in rows) > 0 else []
    named = likeliest(causes, rows)
    if (
        not (named or otherwise_explained)
        and profiles
        and rows
        and rows[0].type in reshaped
        and rows[0].nodes_before == rows[0].nodes_after
    ):
        named = [f"the graph is the same, but its {rows[0].type} nodes are given other work"]
    return Difference(named, rows, remarks)
