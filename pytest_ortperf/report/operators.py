"""Profiles, and the difference between two, in a few lines."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from tabulate import tabulate

from ..judge.profiles import netted, operator_changes, plain_form, totals
from ..results import Operator, OperatorChange, Peak
from ..samples import Pair
from ..settings.runtime import short_name
from ..units import number, plural, round_ms, rounded, size

# Operators that the optimiser makes out of several others.
_FUSED = re.compile(
    r"Fused|Attention|LayerNormalization|RMSNorm|Gelu|^Gemm|^QLinear|^QGemm|DynamicQuantize[ML][aS]|ToFloat|^Bias|NBits"
)
_OVERHEAD = re.compile(r"^(Cast|Transpose|Memcpy\w*|Reorder\w+|(De)?[qQ]uantizeLinear|DynamicQuantizeLinear)$")
_WORTH_NAMING = 0.05  # of the largest change


def change_table(changes: Sequence[OperatorChange], most: int, least: float = _WORTH_NAMING) -> list[str]:
    """At most `most` rows: what moved the total, largest first, then the largest change the other way."""
    changes = netted(changes)
    largest = max((abs(change.added_ms) for change in changes), default=0)
    sign = 1 if sum(change.added_ms for change in changes) >= 0 else -1
    named = [change for change in changes if abs(change.added_ms) >= largest * least]
    named.sort(key=lambda change: -sign * change.added_ms)
    if len(named) > most:
        opposed = min(sum(sign * change.added_ms < 0 for change in named), most // 2 - 1)
        named = named[: most - opposed] + named[len(named) - opposed :]
    rows = [[c.type, plural(c.nodes_before, "node"), plural(c.nodes_after, "node"), _signed(c.added_ms)] for c in named]
    return _table(rows, ["operator", "before", "after", "time"])


def graph_changes(changes: Sequence[OperatorChange]) -> list[str]:
    def listed(found: list[OperatorChange]) -> str:
        found.sort(key=lambda change: -abs(change.nodes_after - change.nodes_before))
        return ", ".join(f"{c.type} {c.nodes_before} to {c.nodes_after}" for c in found[:5])

    fused = [change for change in changes if _FUSED.search(change.type)]
    # Fewer fused nodes are lost fusions only if plain nodes took their place.
    replaced = any(c.nodes_after > c.nodes_before and c.added_ms > 0 for c in changes if c not in fused)
    groups = {
        "fusions lost": [c for c in fused if replaced and c.nodes_after < c.nodes_before],
        "conversions and copies added": [
            c for c in changes if _OVERHEAD.match(c.type) and c.nodes_after > c.nodes_before
        ],
    }
    return [f"{title}: {listed(found)}" for title, found in groups.items() if found]


def node_changes(before: Sequence[Operator], after: Sequence[Operator], most: int) -> list[str]:
    """Nodes are matched by type and input shapes, since the optimiser renames them."""
    merged = (change.type.split("+") for change in netted(operator_changes(totals(before), totals(after))))
    swapped = {kind for kinds in merged if len(kinds) > 1 for kind in kinds}
    added = defaultdict[tuple[str, str], float](float)
    for sign, operators in ((-1, before), (1, after)):
        for operator in operators:
            added[operator.type, operator.shapes] += sign * operator.time_ms
    # A node whose operator only took over another's work is not the one to name.
    net = defaultdict[str, float](float)
    for (kind, _), ms in added.items():
        net[plain_form(kind)] += ms
    added.update({key: min(ms, net[plain_form(key[0])]) for key, ms in added.items() if key[0] in swapped})
    old_ms = {operator.node: operator.time_ms for operator in before}
    lines = []
    for key in sorted(added, key=lambda key: -added[key])[:most]:
        group = [operator for operator in after if (operator.type, operator.shapes) == key]
        if group and added[key] > max(added.values()) * _WORTH_NAMING:
            first = max(group, key=lambda operator: operator.time_ms - old_ms.get(operator.node, 0))
            others = f" and {len(group) - 1} like it" if len(group) > 1 else ""
            lines.append(f"node {first.node}{others} ({' on '.join(filter(None, key))}): {_signed(added[key])}")
    return lines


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
    return _table(rows, ["operator", "nodes", "time", "share"])


def top_tensors(peak: Peak, most: int) -> list[str]:
    head = f"at the peak, in {peak.node}: weights {size(peak.weight_bytes)}, activations {size(peak.activation_bytes)}"
    if peak.arena_in_use_bytes is not None:
        head += f"; the arena used {size(peak.arena_in_use_bytes)} of {size(peak.arena_held_bytes or 0)}"
    rows = [
        [_tail(t.name), _tail(t.producer or t.kind), f"{t.type}{t.shape}", size(t.bytes), f"{t.share:.0%}"]
        for t in peak.tensors[:most]
    ]
    return [head, *_table(rows, ["tensor (estimated)", "from", "shape", "size", "share"], left=3)]


def _tail(name: str) -> str:
    return name if len(name) <= 32 else f"...{name[-29:]}"


def _signed(ms: float) -> str:
    return f"{'-' if ms < 0 else '+'}{number(round_ms(abs(ms)))} ms"


def _table(rows: list[list[str]], headers: list[str], left: int = 1) -> list[str]:
    if not rows:
        return []
    align = ["left"] * left + ["right"] * (len(headers) - left)
    return tabulate(rows, headers, tablefmt="plain", disable_numparse=True, colalign=align).splitlines()
