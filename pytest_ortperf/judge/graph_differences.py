"""Telling two graphs apart, and what two models are fed."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from .differences import (
    Count,
    Difference,
    Edit,
    InputDeclared,
    MoreOutputs,
    NewValue,
    NodeCounts,
    NodesEdited,
    OtherFeed,
    OtherOpset,
    Size,
    Value,
    WeightsAsInputs,
    WeightsInSubgraphs,
)
from .matching import without_an_equal

_SLIGHT = 0.1
_LEAST_MOVED_BYTES = 2**16  # Every subgraph has a few small constants of its own.


@dataclass(frozen=True)
class NodeOutline:
    """A node without the values that it learned."""

    type: str
    name: str
    properties: tuple[tuple[str, Value], ...]  # its attributes and its constant inputs, the most telling first
    inputs: tuple[str, ...]  # including those that its subgraphs read
    outputs: tuple[str, ...]
    weight_bytes: int  # A weight that several nodes read counts for the first.
    weight_types: frozenset[str]
    inner_types: frozenset[str]  # of the nodes in its subgraphs, or in the function that it calls


@dataclass(frozen=True)
class Outline:
    nodes: Sequence[NodeOutline]
    inputs: Mapping[str, str]  # type and shape
    outputs: Sequence[str]
    weights: Mapping[str, int]  # bytes
    subgraph_weights: frozenset[str]
    opset: int

    def readers_of(self, names: Collection[str]) -> frozenset[str]:
        return frozenset(node.type for node in self.nodes if any(name in names for name in node.inputs))

    def types_within(self, type: str) -> frozenset[str]:
        """That type, and those of the nodes that its nodes run."""
        return frozenset([type]).union(*(node.inner_types for node in self.nodes if node.type == type))


def graph_differences(before: Outline, after: Outline) -> list[Difference]:
    """Those that say most about the author's intent come first."""
    return [
        *_weights_as_inputs(before, after),
        *_weights_in_subgraphs(before, after),
        *_more_outputs(before, after),
        *_node_differences(before, after),
        *_declarations(before, after),
    ]


def feed_differences(before: Mapping[str, Sequence[str]], after: Mapping[str, Sequence[str]]) -> list[Difference]:
    """Each input has the shapes that it was seen with. The first that changed stands for those that go with it."""
    for name, shapes in after.items():
        if name in before and set(before[name]) != set(shapes):
            return [OtherFeed(name, before[name], shapes)]
    return []


def _weights_as_inputs(before: Outline, after: Outline) -> list[Difference]:
    weights = before.weights.keys() | after.weights.keys()
    exposed = (after.inputs.keys() - before.inputs.keys()) & weights
    hidden = (before.inputs.keys() - after.inputs.keys()) & weights
    if exposed:
        return [WeightsAsInputs(len(exposed), after.readers_of(exposed), are_inputs_now=True)]
    if hidden:
        return [WeightsAsInputs(len(hidden), before.readers_of(hidden), are_inputs_now=False)]
    return []


def _weights_in_subgraphs(before: Outline, after: Outline) -> list[Difference]:
    """Weights have moved if the subgraphs gained what the main graph lost."""
    inner_before = sum(before.weights[name] for name in before.subgraph_weights)
    inner_after = sum(after.weights[name] for name in after.subgraph_weights)
    gained_inside = inner_after - inner_before
    lost_outside = gained_inside - (sum(after.weights.values()) - sum(before.weights.values()))
    if min(gained_inside, lost_outside) >= _LEAST_MOVED_BYTES:
        return [WeightsInSubgraphs(min(gained_inside, lost_outside), after.readers_of(after.subgraph_weights))]
    if max(gained_inside, lost_outside) <= -_LEAST_MOVED_BYTES:
        return [WeightsInSubgraphs(max(gained_inside, lost_outside), before.readers_of(before.subgraph_weights))]
    return []


def _more_outputs(before: Outline, after: Outline) -> list[Difference]:
    if len(after.outputs) <= len(before.outputs):
        return []
    added = [name for name in after.outputs if name not in before.outputs]
    kept = [name for name in after.outputs if name in before.outputs]
    if not kept:  # They were renamed too, so the new ones cannot be told.
        return []
    only_for_them = _nodes_needed_for(added, after) - _nodes_needed_for(kept, after)
    return [MoreOutputs(added, frozenset(node.type for node in only_for_them))]


def _nodes_needed_for(outputs: Sequence[str], outline: Outline) -> set[NodeOutline]:
    producers = {name: node for node in outline.nodes for name in node.outputs}
    needed = set()
    pending = list(outputs)
    while pending:
        node = producers.get(pending.pop())
        if node and node not in needed:
            needed.add(node)
            pending += node.inputs
    return needed


def _node_differences(before: Outline, after: Outline) -> list[Difference]:
    old = _by_type(before)
    new = _by_type(after)
    types = list({**old, **new})
    found: list[Difference] = []
    counts = [Count(type, len(old[type]), len(new[type])) for type in types if len(old[type]) != len(new[type])]
    if counts:
        found.append(NodeCounts(sorted(counts, key=lambda count: -abs(count.added))))
    for type in types:
        if edits := _edits(old[type], new[type]):
            found.append(NodesEdited(type, edits))
    return found


def _declarations(before: Outline, after: Outline) -> list[Difference]:
    found: list[Difference] = []
    for name, declared in after.inputs.items():
        if name not in after.weights and before.inputs.get(name, declared) != declared:
            found.append(InputDeclared(name, before.inputs[name], declared))
    if before.opset != after.opset:
        found.append(OtherOpset(before.opset, after.opset))
    return found


def _by_type(outline: Outline) -> dict[str, list[NodeOutline]]:
    found = defaultdict(list)
    for node in outline.nodes:
        found[node.type].append(node)
    return found


def _edits(before: Sequence[NodeOutline], after: Sequence[NodeOutline]) -> list[Edit]:
    """Match in order the nodes that have no equal on the other side. The commonest edit comes first."""
    pairs_by_values = defaultdict(list)
    key = attrgetter("name", "properties")
    for old, new in zip(without_an_equal(before, after, key), without_an_equal(after, before, key)):
        pairs_by_values[_new_values(old, new)].append((old, new))
    edits = [
        Edit(
            values=values,
            nodes=[(old.name, new.name) for old, new in pairs],
            changes_element_type=any(old.weight_types != new.weight_types for old, new in pairs),
        )
        for values, pairs in pairs_by_values.items()
        if values
    ]
    return sorted(edits, key=lambda edit: -len(edit.nodes))


def _new_values(before: NodeOutline, after: NodeOutline) -> tuple[NewValue, ...]:
    old = dict(before.properties)
    new = dict(after.properties)
    names = [name for name in {**new, **old} if old.get(name) != new.get(name)]
    values = tuple(NewValue(name, old.get(name), new.get(name)) for name in names)
    return tuple(value for value in values if not _is_slight(value)) or values


def _is_slight(value: NewValue) -> bool:
    """Retraining moves sizes a little, such as that of a tree. Beside a real edit, that is not worth a word."""
    if isinstance(value.before, Size) and isinstance(value.after, Size):
        return abs(value.after.count - value.before.count) < _SLIGHT * value.before.count
    return False
