"""One model's part of an explanation, whether it is measured by itself or inside the user's code."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import OrtPerfError
from ..judge import profiles
from ..judge.attribution import apportion
from ..judge.graph_differences import Outline
from ..notes import Note
from ..results import Check, Operator, OperatorChange
from ..workload.model import parse_skeleton
from .outline import outlines_of

FEW = 4  # rows under a failure
MANY = 20  # rows under -v
MOST_CAUSES = 3


def read_outlines(before: Path, after: Path) -> tuple[Outline, Outline] | None:
    """None if one is not a graph that we can read, such as an .ort file."""
    try:
        models = [parse_skeleton(before), parse_skeleton(after)]
    except (OrtPerfError, OSError):
        return None
    old, new = outlines_of(models, [before.parent, after.parent])
    return old, new


def operator_rows(changes: Sequence[OperatorChange], touched: set[str], measured: Check | None) -> list[OperatorChange]:
    """The operators that account for the measured change. `touched` has the types that are known to work otherwise."""
    if measured is None:
        return []
    rows = profiles.netted(changes)
    touched_rows = [
        row.type
        for row in rows
        if row.nodes_before != row.nodes_after
        or any(profiles.may_come_from(type, touched) for type in profiles.types_in(row))
    ]
    return apportion(rows, touched_rows, measured, FEW)


def remarks_on(rows: Sequence[OperatorChange], before: Sequence[Operator], after: Sequence[Operator]) -> list[Note]:
    """The nodes that grew most, and those that changed provider."""
    notes = []
    if rows and (growth := profiles.node_growth(before, after, rows[0])):
        notes.append(Note("node_that_grew", growth=growth))
    return [*notes, Note("moved_nodes", moved=profiles.moved_nodes(before, after))]
