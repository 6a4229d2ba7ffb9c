"""Profiles, and the difference between two, in a few lines."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from tabulate import simple_separated_format, tabulate

from ..judge.profiles import totals
from ..results import Operator, OperatorChange, Peak
from ..samples import Pair
from ..settings.runtime import short_name
from ..units import number, plural, round_ms, rounded, size

# Operators that the optimiser makes out of several others.
_FUSED = re.compile(
    r"Fused|Attention|LayerNormalization|RMSNorm|Gelu|^Gemm|^QLinear|^QGemm|DynamicQuantize[ML][aS]|ToFloat|^Bias|NBits"
)
_OVERHEAD = re.compile(r"^(Cast|Transpose|Memcpy\w*|Reorder\w+|(De)?[qQ]uantizeLinear|DynamicQuantizeLinear)$")


def change_table(title: str, rows: Sequence[OperatorChange], remarks: Sequence[str]) -> list[str]:
    cells = [
        [row.type, _ms(row.ms_before), _ms(row.ms_after), _signed(row.added_ms), remark]
        for row, remark in zip(rows, remarks)
    ]
    return _table(cells, [title, "before", "after", "change", ""], left=(0, 4))


def node_counts(rows: Sequence[OperatorChange]) -> list[str]:
    return [
        f"{row.nodes_before} to " * (row.nodes_before != row.nodes_after) + plural(row.nodes_after, "node")
        for row in rows
    ]


def share_table(changes: Sequence[OperatorChange], most: int) -> list[str]:
    """The two profiles as they are, noise included."""
    before, after = sum(c.ms_before for c in changes) or 1, sum(c.ms_after for c in changes) or 1
    shown = sorted(changes, key=lambda c: -max(c.ms_before / before, c.ms_after / after))[:most]
    rows = [
        [c.type, f"{c.ms_before / before:.1%}", f"{c.ms_after / after:.1%}", nodes]
        for c, nodes in zip(shown, node_counts(shown))
    ]
    return _table(rows, ["operator", "old share", "new share", ""], left=(0, 3))


def graph_changes(changes: Sequence[OperatorChange]) -> list[str]:
    def listed(found: list[OperatorChange]) -> str:
        found.sort(key=lambda change: -abs(change.nodes_after - change.nodes_before))
        return ", ".join(f"{c.type} {c.nodes_before} to {c.nodes_after}" for c in found[:5])

    fused = [change for change in changes if _FUSED.search(change.type)]
    # Fewer fused nodes are lost fusions only if plain nodes took their place, and no larger fusion.
    grown = sum(change.nodes_after - change.nodes_before for change in changes) > 0
    replaced = grown and not any(change.nodes_after > change.nodes_before for change in fused)
    groups = {
        "fusions lost": [c for c in fused if replaced and c.nodes_after < c.nodes_before],
        "conversions and copies added": [
            c for c in changes if _OVERHEAD.match(c.type) and c.nodes_after > c.nodes_before
        ],
    }
    return [f"{title}: {listed(found)}" for title, found in groups.items() if found]


def node_change(before: Sequence[Operator], after: Sequence[Operator], row: OperatorChange) -> list[str]:
    """The nodes that account for most of one row. They are matched by input shapes, and else by name."""
    old, new = ([o for o in side if o.type in row.type.split("+")] for side in (before, after))
    if not new or row.added_ms <= 0:
        return []
    old_scale, new_scale = (
        ms / (sum(o.time_ms for o in side) or 1) for ms, side in ((row.ms_before, old), (row.ms_after, new))
    )
    groups, formers = defaultdict(list), defaultdict(list)
    for operator in new:
        groups[operator.shapes].append(operator)
    shapes_now = {operator.node: operator.shapes for operator in new}
    for operator in old:
        formers[operator.shapes if operator.shapes in groups else shapes_now.get(operator.node)].append(operator)
    added = {
        shapes: sum(o.time_ms for o in group) * new_scale - sum(o.time_ms for o in formers[shapes]) * old_scale
        for shapes, group in groups.items()
    }
    shapes = max(added, key=lambda shapes: added[shapes])
    old_ms = {operator.node: operator.time_ms * old_scale for operator in old}
    first = max(groups[shapes], key=lambda operator: operator.time_ms * new_scale - old_ms.get(operator.node, 0))
    others = f" and {len(groups[shapes]) - 1} like it" * (len(groups[shapes]) > 1)
    was = next((f", was {operator.shapes}" for operator in formers[shapes] if operator.shapes != shapes), "")
    what = " on ".join(filter(None, (first.type, shapes)))
    return [f"node {first.node}{others} ({what}{was}): {_signed(min(added[shapes], row.added_ms))}"]


def provider_changes(before: Sequence[Operator], after: Sequence[Operator]) -> list[str]:
    was = {operator.type: {other.provider for other in before if other.type == operator.type} for operator in after}
    everywhere = {operator.provider for operator in before}
    moved = Counter((o.type, o.provider) for o in after if o.provider not in (was[o.type] or everywhere))
    text = ", ".join(f"{count} {kind} to {short_name(provider)}" for (kind, provider), count in moved.most_common(5))
    return [f"nodes that changed provider: {text}"] if moved and before else []


def phase_growth(before: Mapping[str, float], after: Mapping[str, float], unit: str) -> list[str]:
    shared = [phase for phase in after if phase in before]
    if not shared:
        return []
    most = max(after[phase] - before[phase] for phase in shared)
    # Memory carries over, so the phase to blame is the first that shows most of the growth.
    phase = next(p for p in shared if after[p] - before[p] >= min(most, most * (0.8 if unit == "MB" else 1)))
    figures = f"{number(rounded(before[phase], unit))} to {number(rounded(after[phase], unit))} {unit}"
    return [f"{'memory' if unit == 'MB' else 'start-up'} grew in {phase.replace('_', ' ')}: {figures}"]


def median_by_phase(pairs: Sequence[Pair], side: str, field: str) -> dict[str, float]:
    figures = [getattr(getattr(pair, side), field) for pair in pairs]
    return {phase: statistics.median(item[phase] for item in figures) for phase in figures[0]}


def top_operators(operators: Sequence[Operator], most: int) -> list[str]:
    whole = sum(operator.time_ms for operator in operators) or 1
    rows = [
        [kind, str(nodes), f"{number(round_ms(ms))} ms", f"{ms / whole:.0%}"]
        for kind, (nodes, ms) in list(totals(operators).items())[:most]
    ]
    return _table(rows, ["operator", "nodes", "profiled time", "share"])


def top_tensors(peak: Peak, most: int) -> list[str]:
    head = f"at the peak, in {peak.node}: weights {size(peak.weight_bytes)}, activations {size(peak.activation_bytes)}"
    if peak.arena_in_use_bytes is not None:
        head += f"; the arena used {size(peak.arena_in_use_bytes)} of {size(peak.arena_held_bytes or 0)}"
    rows = [
        [_tail(t.name), _tail(t.producer or t.kind), f"{t.type}{t.shape}", size(t.bytes), f"{t.share:.0%}"]
        for t in peak.tensors[:most]
    ]
    return [head, *_table(rows, ["tensor (estimated)", "from", "shape", "size", "share"], left=(0, 1, 2))]


def _tail(name: str) -> str:
    return name if len(name) <= 32 else f"...{name[-29:]}"


def _ms(ms: float) -> str:
    return f"{number(round_ms(ms))} ms"


def _signed(ms: float) -> str:
    return f"{'-' if ms < 0 else '+'}{_ms(abs(ms))}"


def _table(rows: list[list[str]], headers: list[str], left: Collection[int] = (0,)) -> list[str]:
    if not rows:
        return []
    align = ["left" if at in left else "right" for at in range(len(headers))]
    layout = {"tablefmt": simple_separated_format("  "), "disable_numparse": True, "colalign": align}
    # tabulate strips its cells, and a nested row is indented.
    cells = [[name.replace(" ", "\0"), *rest] for name, *rest in (headers, *rows)]
    return [line.replace("\0", " ").rstrip() for line in tabulate(cells, **layout).splitlines()]  # type: ignore[arg-type]
