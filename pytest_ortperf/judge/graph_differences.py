"""Telling two graphs apart, and what two models are fed."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from ..workload.proto import reachable
from . import differences as d
from .matching import without_an_equal

_SLIGHT = 0.1
_LEAST_MOVED_BYTES = 2**16  # Every subgraph has a few small constants of its own.


@dataclass(frozen=True)
class NodeOutline:
    """A node without the values that it learned."""

    type: str
    name: str
    properties: tuple[tuple[str, d.Value], ...]  # its attributes and its constant inputs, the most telling first
    inputs: tuple[str, ...]  # including those that its subgraphs read
    outputs: tuple[str, ...]
    weight_bytes: int  # A weight that several nodes read counts for the first.
    weight_types: frozenset[str]
    types_within: frozenset[str]  # its own, and those in its subgraphs or in the function that it calls


NodesByType = dict[str, list[NodeOutline]]


@dataclass(frozen=True)
class Outline:
    nodes: Sequence[NodeOutline]
    declared: Mapping[str, str]  # the type and shape of each input, and the opset
    outputs: Sequence[str]
    weights: Mapping[str, int]  # bytes
    input_weights: frozenset[str]  # those that are also inputs of the graph
    subgraph_weights: frozenset[str]

    def producers(self) -> dict[str, NodeOutline]:
        return {name: node for node in self.nodes for name in node.outputs}

    def nodes_needed_for(self, outputs: Sequence[str]) -> set[NodeOutline]:
        producers = self.producers()
        needed = reachable(outputs, lambda name: producers[name].inputs if name in producers else ())
        return {producers[name] for name in needed if name in producers}

    def readers_of(self, names: Collection[str]) -> frozenset[str]:
        return frozenset(node.type for node in self.nodes if any(name in names for name in node.inputs))


def graph_differences(before: Outline, after: Outline) -> Iterator[d.Difference]:
    """Those that say most about the author's intent come first."""
    if exposed := after.input_weights - before.input_weights:
        yield d.WeightsAsInputs(len(exposed), after.readers_of(exposed))
    elif hidden := before.input_weights - after.input_weights:
        yield d.WeightsAsInputs(-len(hidden), before.readers_of(hidden))

    moved_bytes = _bytes_moved_into_subgraphs(before, after)
    if abs(moved_bytes) >= _LEAST_MOVED_BYTES:
        holder = after if moved_bytes > 0 else before
        yield d.WeightsInSubgraphs(moved_bytes, holder.readers_of(holder.subgraph_weights))

    added = [name for name in after.outputs if name not in before.outputs]
    kept = [name for name in after.outputs if name in before.outputs]
    # If none is kept, they were renamed too, and the new ones cannot be told.
    if kept and len(after.outputs) > len(before.outputs):
        only_for_them = after.nodes_needed_for(added) - after.nodes_needed_for(kept)
        yield d.MoreOutputs(added, frozenset(node.type for node in only_for_them))

    yield from _node_differences(_by_type(before), _by_type(after))

    for what, declared in after.declared.items():
        if before.declared.get(what, declared) != declared:
            yield d.OtherDeclaration(what, before.declared[what], declared)


def feed_differences(before: Mapping[str, Sequence[str]], after: Mapping[str, Sequence[str]]) -> list[d.Difference]:
    """Each input has the shapes that it was seen with. The first that changed stands for those that go with it."""
    for name, shapes in after.items():
        if name in before and set(before[name]) != set(shapes):
            return [d.OtherFeed(name, before[name], shapes)]
    return []


def _bytes_moved_into_subgraphs(before: Outline, after: Outline) -> int:
    """Weights have moved as far as the subgraphs gained what the main graph lost, or the other way round."""
    inner_before = sum(before.weights[name] for name in before.subgraph_weights)
    inner_after = sum(after.weights[name] for name in after.subgraph_weights)
    gained_inside = inner_after - inner_before
    lost_outside = gained_inside - (sum(after.weights.values()) - sum(before.weights.values()))
    return min(gained_inside, lost_outside, key=abs) if gained_inside * lost_outside > 0 else 0


def _node_differences(old: NodesByType, new: NodesByType) -> Iterator[d.Difference]:
    types = list(old | new)
    counts = d.that_differ(d.Count(type, len(old[type]), len(new[type])) for type in types)
    if counts:
        yield d.NodeCounts(counts)
    for type in types:
        if edits := _edits(old[type], new[type]):
            yield d.NodesEdited(type, edits)


def _by_type(outline: Outline) -> NodesByType:
    found = defaultdict(list)
    for node in outline.nodes:
        found[node.type].append(node)
    return found


def _edits(before: Sequence[NodeOutline], after: Sequence[NodeOutline]) -> list[d.Edit]:
    """Match in order the nodes that have no equal on the other side. The commonest edit comes first."""
    pairs_by_values = defaultdict(list)
    key = attrgetter("name", "properties")
    for old, new in zip(without_an_equal(before, after, key), without_an_equal(after, before, key)):
        pairs_by_values[_new_values(old, new)].append((old, new))
    edits = [
        d.Edit(
            values=values,
            nodes=tuple((old.name, new.name) for old, new in pairs),
            changes_element_type=any(old.weight_types != new.weight_types for old, new in pairs),
        )
        for values, pairs in pairs_by_values.items()
        if values
    ]
    return sorted(edits, key=lambda edit: -len(edit.nodes))


def _new_values(before: NodeOutline, after: NodeOutline) -> tuple[d.NewValue, ...]:
    old = dict(before.properties)
    new = dict(after.properties)
    names = [name for name in {**new, **old} if old.get(name) != new.get(name)]
    values = tuple(d.NewValue(name, old.get(name), new.get(name)) for name in names)
    return tuple(value for value in values if not _is_slight(value)) or values


def _is_slight(value: d.NewValue) -> bool:
    """Retraining moves sizes a little, such as that of a tree. Beside a real edit, that is not worth a word."""
    if isinstance(value.before, d.Size) and isinstance(value.after, d.Size):
        return abs(value.after.count - value.before.count) < _SLIGHT * value.before.count
    return False
