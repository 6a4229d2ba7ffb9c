"""What was changed between two graphs, or in what they are fed."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..results import OperatorChange
from ..units import listed, plural
from ..workload.outline import NodeOutline, Outline
from .profiles import plain_form

_MOST = 3
_UNSET = "unset"


@dataclass(frozen=True)
class Cause:
    text: str
    operators: frozenset[str] = frozenset()  # in their plain form; none if it concerns the whole graph
    fallback: bool = False  # it seldom costs time, so it is named only for want of another


def graph_causes(before: Outline, after: Outline) -> list[Cause]:
    causes = []
    exposed = (after.inputs.keys() & (after.weights | before.weights)) - before.inputs.keys()
    hidden = (before.inputs.keys() & (after.weights | before.weights)) - after.inputs.keys()
    if exposed:
        why = "so the runtime can no longer fold, fuse or pack them"
        causes.append(Cause(f"{plural(len(exposed), 'weight')} became inputs of the graph, {why}"))
    elif hidden:
        causes.append(Cause(f"{plural(len(hidden), 'weight')} are no longer inputs of the graph"))
    if len(after.outputs) > len(before.outputs):
        added = [name for name in after.outputs if name not in before.outputs]
        causes.append(Cause(f"the graph has more outputs: {listed(added, _MOST)}"))

    old, new = _by_type(before), _by_type(after)
    counts = {kind: (len(old[kind]), len(new[kind])) for kind in {**old, **new}}
    if moved := [kind for kind, (then, now) in counts.items() if then != now]:
        moved.sort(key=lambda kind: -abs(counts[kind][1] - counts[kind][0]))
        texts = [f"{kind} {counts[kind][0]} to {counts[kind][1]}" for kind in moved]
        causes.append(Cause(f"the graph has other nodes: {listed(texts, 6)}", frozenset(map(plain_form, moved))))
    causes += [cause for kind in counts for cause in _edits(kind, old[kind], new[kind])]

    for name in (name for name in after.inputs if name in before.inputs and name not in after.weights):
        if before.inputs[name] != after.inputs[name]:
            causes.append(
                Cause(f"the input {name} is {after.inputs[name]}, and was {before.inputs[name]}", fallback=True)
            )
    if before.opset != after.opset:
        causes.append(Cause(f"the opset is {after.opset}, and was {before.opset}", fallback=True))
    return causes


def feed_causes(model: str, before: Mapping[str, Sequence[str]], after: Mapping[str, Sequence[str]]) -> list[Cause]:
    """Each input has the shapes that it was seen with. One input stands for those that changed with it."""
    changed = [name for name in after if name in before and set(before[name]) != set(after[name])]
    return [
        Cause(f"{model} is fed {name} of {listed(after[name], _MOST)}, and was fed {listed(before[name], _MOST)}")
        for name in changed[:1]
    ]


def likeliest(causes: Sequence[Cause], rows: Sequence[OperatorChange]) -> list[str]:
    """Those of the whole graph, then those whose operators account for the most."""
    sign = 1 if sum(row.added_ms for row in rows) >= 0 else -1

    def weight(cause: Cause) -> float:
        own = [row for row in rows if cause.operators & set(map(plain_form, row.type.split("+")))]
        return sum(max(sign * row.added_ms, 0) for row in own) if cause.operators else float("inf")

    likely = [cause for cause in causes if not cause.fallback]
    found = sorted((cause for cause in likely if weight(cause)), key=weight, reverse=True) or likely or causes
    return [cause.text for cause in found[:_MOST]]


def _by_type(outline: Outline) -> dict[str, list[NodeOutline]]:
    found = defaultdict(list)
    for node in outline.nodes:
        found[node.type].append(node)
    return found


def _edits(kind: str, before: Sequence[NodeOutline], after: Sequence[NodeOutline]) -> list[Cause]:
    """Nodes that have no like on the other side are matched in order. Their commonest difference stands for all."""
    pairs = list(zip(_unmatched(before, after), _unmatched(after, before)))
    for text, count in Counter(_difference(*pair) for pair in pairs).most_common(1):
        others = f"; {len(pairs) - count} more changed in other ways" * (len(pairs) > count)
        return [Cause(f"in {plural(count, f'{kind} node')}, {text}{others}", frozenset([plain_form(kind)]))]
    return []


def _unmatched(nodes: Sequence[NodeOutline], others: Sequence[NodeOutline]) -> list[NodeOutline]:
    """A node that kept its name has the first claim on its like."""
    left, same, found = Counter((node.attributes, node.constants) for node in others), set(others), []
    for node in sorted(nodes, key=lambda node: node not in same):
        left[node.attributes, node.constants] -= 1
        found += [node] * (left[node.attributes, node.constants] < 0)
    return found


def _difference(before: NodeOutline, after: NodeOutline) -> str:
    field = "attributes" if before.attributes != after.attributes else "constants"
    old, new = dict(getattr(before, field)), dict(getattr(after, field))
    changed = [name for name in {**new, **old} if old.get(name) != new.get(name)][:_MOST]
    return " and ".join(f"{name} went from {old.get(name, _UNSET)} to {new.get(name, _UNSET)}" for name in changed)
