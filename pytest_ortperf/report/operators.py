"""Profiles of a model, and the difference between two, in a few lines."""

from collections import Counter
from collections.abc import Sequence

from ..judge.attribution import PhaseGrowth, Resource
from ..judge.profiles import NodeGrowth, is_conversion, lost_fusions, other_counts, total_ms, totals
from ..results import Operator, OperatorChange, PeakTensors
from ..settings.runtime import short_name
from ..units import number, plural, rounded, size, with_unit
from . import causes
from .columns import with_headers

_LONGEST_NAME = 32


def change_table(title: str, rows: Sequence[OperatorChange], remarks: Sequence[str], unit: str = "ms") -> list[str]:
    cells = []
    for row, remark in zip(rows, remarks):
        figures = [amount(row.ms_before, unit), amount(row.ms_after, unit), _signed(row.added_ms, unit)]
        cells.append([row.type, *figures, remark])
    return with_headers(cells, [title, "before", "after", "change", ""], left=(0, 4))


def operator_table(rows: Sequence[OperatorChange]) -> list[str]:
    return change_table("operator", rows, node_counts(rows))


def node_counts(rows: Sequence[OperatorChange]) -> list[str]:
    texts = []
    for row in rows:
        today = plural(row.nodes_after, "node")
        texts.append(today if row.nodes_before == row.nodes_after else f"{row.nodes_before} to {today}")
    return texts


def share_table(changes: Sequence[OperatorChange], most: int) -> list[str]:
    """The two profiles as they are, noise included."""
    before = sum(change.ms_before for change in changes) or 1
    after = sum(change.ms_after for change in changes) or 1
    shown = sorted(changes, key=lambda change: -max(change.ms_before / before, change.ms_after / after))[:most]
    rows = [
        [change.type, f"{change.ms_before / before:.1%}", f"{change.ms_after / after:.1%}", nodes]
        for change, nodes in zip(shown, node_counts(shown))
    ]
    return with_headers(rows, ["operator", "old share", "new share", ""], left=(0, 3))


def kernel_changes(changes: Sequence[OperatorChange]) -> list[str]:
    counts = other_counts(changes)
    lines = []
    if lost := lost_fusions(counts):
        lines.append(f"fusions lost: {causes.node_counts(lost)}")
    if added := [count for count in counts if count.added > 0 and is_conversion(count.type)]:
        lines.append(f"conversions and copies added: {causes.node_counts(added)}")
    return lines


def node_that_grew(growth: NodeGrowth) -> str:
    node = growth.node
    who = f"{node.node} and {growth.alike} like it" if growth.alike else node.node
    what = f"{node.type} on {node.shapes}" if node.shapes else node.type
    if growth.old_shapes is not None:
        what += f", was {growth.old_shapes}"
    return f"node {who} ({what}): {_signed(growth.added_ms, 'ms')}"


def provider_changes(moved: Counter[tuple[str, str]]) -> list[str]:
    texts = [f"{count} {type} to {short_name(provider)}" for (type, provider), count in moved.most_common(5)]
    return [f"nodes that changed provider: {', '.join(texts)}"] if texts else []


def phase_growth(growth: PhaseGrowth, resource: Resource) -> str:
    what, unit = ("memory", "MB") if resource is Resource.MEMORY else ("start-up", "ms")
    figures = f"{number(rounded(growth.before, unit))} to {amount(growth.after, unit)}"
    return f"{what} grew in {growth.phase.replace('_', ' ')}: {figures}"


def top_operators(operators: Sequence[Operator], most: int) -> list[str]:
    whole = total_ms(operators) or 1
    dearest = list(totals(operators).items())[:most]
    rows = [[type, str(nodes), amount(ms, "ms"), f"{ms / whole:.0%}"] for type, (nodes, ms) in dearest]
    return with_headers(rows, ["operator", "nodes", "profiled time", "share"])


def top_tensors(peak: PeakTensors, most: int) -> list[str]:
    head = f"at the peak, in {peak.node}: weights {size(peak.weight_bytes)}, activations {size(peak.activation_bytes)}"
    if peak.arena_in_use_bytes is not None:
        head += f"; the arena used {size(peak.arena_in_use_bytes)} of {size(peak.arena_held_bytes or 0)}"
    rows = []
    for tensor in peak.tensors[:most]:
        names = [_tail(tensor.name), _tail(tensor.producer or tensor.kind)]
        rows.append([*names, f"{tensor.type}{tensor.shape}", size(tensor.bytes), f"{tensor.share:.0%}"])
    return [head, *with_headers(rows, ["tensor (estimated)", "from", "shape", "size", "share"], left=(0, 1, 2))]


def amount(value: float, unit: str) -> str:
    return with_unit(rounded(value, unit), unit)


def _tail(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}"


def _signed(value: float, unit: str) -> str:
    return ("-" if value < 0 else "+") + amount(abs(value), unit)
