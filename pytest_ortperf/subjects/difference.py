"""One model's part of an explanation, whether it is measured by itself or inside the user's code."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import OrtPerfError
from ..judge import profiles
from ..judge.attribution import apportion
from ..judge.graph_differences import graph_differences
from ..judge.model_causes import touched_types
from ..judge.model_growth import ModelChange
from ..notes import Note
from ..results import Check, OperatorChange
from ..workload.model import parse_skeleton
from .outline import outlines_of

FEW = 4  # rows under a failure
MANY = 20  # rows under -v
MOST_CAUSES = 3


def compare_graphs(model: ModelChange, before: Path, after: Path) -> None:
    """Add the outlines of its two files, and their differences. A file that we cannot read, such as .ort, adds none."""
    try:
        graphs = [parse_skeleton(before), parse_skeleton(after)]
    except (OrtPerfError, OSError):
        return
    old, new = outlines_of(graphs, [before.parent, after.parent])
    model.before.outline = old
    model.after.outline = new
    model.differences += graph_differences(old, new)


def operator_rows(changes: Sequence[OperatorChange], model: ModelChange, measured: Check) -> list[OperatorChange]:
    """The operators that account for the measured change."""
    touched = touched_types(model)
    rows = profiles.netted(changes)
    touched_rows = [
        row.type
        for row in rows
        if row.nodes_before != row.nodes_after
        or any(profiles.may_come_from(type, touched) for type in profiles.types_in(row))
    ]
    return apportion(rows, touched_rows, measured, FEW)


def remarks_on(rows: Sequence[OperatorChange], model: ModelChange) -> list[Note]:
    """The nodes that grew most, and those that changed provider."""
    if not model.has_profiles:
        return []
    before = model.before.nodes
    after = model.after.nodes
    notes = []
    if rows and (growth := profiles.node_growth(before, after, rows[0])):
        notes.append(Note("node_that_grew", growth=growth))
    return [*notes, Note("moved_nodes", moved=profiles.moved_nodes(before, after))]
