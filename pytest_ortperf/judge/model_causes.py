"""Where each kind of difference between two models would cost, and which of them did."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from . import differences as d
from .causes import Place, Rank, Shares, Suspect, find_causes, share_of
from .model_growth import LOADING, ModelChange, ModelSide, OperatorPlace, Way
from .profiles import is_conversion, is_fused, may_come_from, reshaped_types

Listed = TypeVar("Listed")

_WORTH_LISTING = 0.1  # of the change, for one of the several things that a cause lists
_UNDECIDED = d.Difference()  # It claims the cost that two differences could have caused.
_ANY_WORK = (Way.OTHER_WORK, Way.SAME_WORK)


def model_causes(model: ModelChange, shares: Shares | None) -> list[d.Difference]:
    """The causes among its differences, or else what the profiles show. Each lists only its parts that cost."""
    places = _Places(model)
    suspects = [places.suspect(difference) for difference in model.differences]
    if any(isinstance(each, d.OtherSetup) for each in model.differences):
        suspects = places.without_contested(suspects)
    if model.has_profiles:
        suspects += places.symptoms()
    found = [cause.suspect.difference for cause in find_causes(suspects, shares)]
    return [places.narrowed(difference, shares or {}) for difference in found if difference is not _UNDECIDED]


def is_a_symptom(difference: d.Difference) -> bool:
    """Whether it was only seen in a profile. Nobody makes such a difference by hand."""
    return isinstance(d.innermost(difference), d.OtherKernels | d.OtherWork | d.ProcessGrew)


def touched_types(model: ModelChange) -> set[str]:
    """The operators that were edited, or that are seen to do other work."""
    touched = {difference.type for difference in model.differences if isinstance(difference, d.NodesEdited)}
    if model.has_profiles:
        other_work = {node.work for node in model.before.nodes} ^ {node.work for node in model.after.nodes}
        touched.update(type for type, *_ in other_work)
    return touched


class _Places:
    def __init__(self, model: ModelChange) -> None:
        self._model = model
        before = model.before
        after = model.after
        self._graph_nodes = [node for side in (before, after) if side.outline for node in side.outline.nodes]
        old = Counter(node.type for node in before.nodes)
        new = Counter(node.type for node in after.nodes)
        self._kernels = {type: d.Count(type, old[type], new[type]) for type in old + new}
        # The model's inputs have the type "".
        self._types = {"", *self._kernels, *(node.type for node in self._graph_nodes)}
        is_fed_otherwise = any(isinstance(each, d.OtherFeed) for each in model.differences)
        self._reshaped = {} if is_fed_otherwise else reshaped_types(before.nodes, after.nodes)

    def suspect(self, difference: d.Difference) -> Suspect:
        match difference:
            case d.NodeCounts(counts):
                return Suspect(difference, frozenset().union(*map(self._of_count, counts)))
            case d.NodesEdited():
                return Suspect(difference, self._of_edits(difference))
            case d.MoreOutputs(_, operators):
                return Suspect(difference, self._of(operators, [Way.MORE_NODES]))
            case d.WeightsAsInputs(_, readers):
                # What could be folded or fused before now runs by itself.
                return Suspect(difference, self._of(readers, Way) | _at(self._types, [Way.MORE_NODES]))
            case d.OtherFeed():
                return Suspect(difference, _at(self._types, [Way.OTHER_WORK]))
            case d.DenormalWeights():
                readers = frozenset(node.type for node in self._graph_nodes if node.weight_types)
                return Suspect(difference, self._of(readers, [Way.SAME_WORK]))
            case d.WeightsInSubgraphs(_, readers):
                return Suspect(difference, self._of(readers, _ANY_WORK) | {LOADING}, Rank.GLOBAL)
            case d.OtherSetup():
                return Suspect(difference, None, Rank.GLOBAL)
        # An opset or a declared shape has no cost of its own. It acts through the kernels that the runtime picks.
        return Suspect(difference, frozenset())

    def without_contested(self, suspects: Sequence[Suspect]) -> list[Suspect]:
        """If edited nodes take longer for the same shapes under a new setup, either may be why. So neither is named."""
        same_work = _at(self._types, [Way.SAME_WORK])
        contested = frozenset[Place]()
        remaining = []
        for suspect in suspects:
            if suspect.rank is Rank.LOCAL and suspect.places:
                contested |= suspect.places & same_work
                suspect = Suspect(suspect.difference, suspect.places - same_work)
            remaining.append(suspect)
        return [*remaining, Suspect(_UNDECIDED, contested)] if contested else remaining

    def symptoms(self) -> list[Suspect]:
        """What the profiles alone can show."""
        counts = [count for count in self._kernels.values() if count.added]
        changed_types = [count.type for count in counts]
        suspects = [Suspect(d.OtherKernels(counts), _at(changed_types, [Way.MORE_NODES]), Rank.SYMPTOM)]
        for type in self._kernels:
            suspects.append(Suspect(d.OtherWork(type), _at([type], [Way.OTHER_WORK]), Rank.SYMPTOM))
        return suspects

    def narrowed(self, difference: d.Difference, shares: Shares) -> d.Difference:
        match difference:
            case d.NodeCounts(counts):
                by_count = {count: share_of(self._of_count(count), shares) for count in counts}
                return d.NodeCounts(_dearest(by_count))
            case d.OtherKernels(counts):
                by_count = {count: share_of(_at([count.type], [Way.MORE_NODES]), shares) for count in counts}
                dearest = _dearest(by_count)
                fusions = [count for count in counts if is_fused(count.type) and count not in dearest]
                return d.OtherKernels(dearest + fusions)
            case d.NodesEdited():
                return replace(difference, edits=self._dearest_edits(difference))
        return difference

    def _of(self, operators: Collection[str], ways: Iterable[Way]) -> frozenset[Place]:
        """The places of a graph's operators, under whatever names the runtime gives them."""
        return _at([type for type in self._types if may_come_from(type, operators)], ways)

    def _of_count(self, count: d.Count) -> frozenset[Place]:
        within = self._within(count.type)
        types = []
        for type in self._types:
            # If the graph has fewer of them and the runtime runs more, then those are not the graph's doing.
            is_contrary = type in self._kernels and self._kernels[type].added * count.added < 0
            if may_come_from(type, within) and not is_contrary:
                types.append(type)
        return _at(types, [Way.MORE_NODES]) | self._downstream_of(count.type)

    def _of_edits(self, edited: d.NodesEdited) -> frozenset[Place]:
        places = self._of([edited.type], _ANY_WORK) | self._downstream_of(edited.type)
        # A loop's trip count makes its body run more often.
        places |= self._of(self._within(edited.type), [Way.OTHER_WORK])
        if any(edit.changes_element_type for edit in edited.edits):
            places |= _at(filter(is_conversion, self._types), [Way.MORE_NODES])
        return places

    def _within(self, operator: str) -> set[str]:
        """That type, and those of the nodes that its nodes run."""
        return {operator}.union(*(node.types_within for node in self._graph_nodes if node.type == operator))

    def _downstream_of(self, operator: str) -> frozenset[Place]:
        makers = [maker for maker in self._reshaped if may_come_from(maker, [operator])]
        return _at([type for maker in makers for type in self._reshaped[maker]], [Way.OTHER_WORK])

    def _dearest_edits(self, edited: d.NodesEdited) -> Sequence[d.Edit]:
        """Where the profiles show the edited nodes, leave out the edits whose nodes took no longer."""
        edits = edited.edits
        old_ms = _ms_by_node(edited.type, self._model.before)
        new_ms = _ms_by_node(edited.type, self._model.after)
        if not all(old in old_ms and new in new_ms for edit in edits for old, new in edit.nodes):
            return edits
        added_ms = {edit: sum(new_ms[new] - old_ms[old] for old, new in edit.nodes) for edit in edits}
        total = sum(added_ms.values())
        if total <= 0:
            return edits
        dearest = _dearest(added_ms, total)
        # What the other nodes underwent too, at no cost, is not the reason either.
        harmless = {value for edit in edits if edit not in dearest for value in edit.values}
        return [
            replace(edit, values=tuple(value for value in edit.values if value not in harmless) or edit.values)
            for edit in dearest
        ]


def _ms_by_node(type: str, side: ModelSide) -> dict[str, float]:
    """The time of a graph's nodes of one type, as far as the names of the runtime's kernels lead back to them."""
    producers = side.outline.producers() if side.outline else {}
    times = {}
    for kernel in side.nodes:
        if not may_come_from(kernel.type, [type]):
            continue
        # A fused kernel is named after its first node, or after the last tensor of the nodes that it took in.
        names = [kernel.node, kernel.node.removeprefix("fused "), *re.findall(r"(.*)/\w+Fusion", kernel.node)]
        node = producers.get(kernel.node.removesuffix("_nchwc")) if kernel.node.endswith("_nchwc") else None
        while node and node.type != type:
            node = next((producers[name] for name in node.inputs if name in producers), None)
        if node:
            names = [node.name]
        for name in names:
            times[name] = kernel.time_ms
    return times


def _at(types: Iterable[str], ways: Iterable[Way]) -> frozenset[Place]:
    return frozenset(OperatorPlace(type, way) for type, way in itertools.product(types, ways))


def _dearest(shares: Mapping[Listed, float], whole: float = 1) -> list[Listed]:
    """The dearest part, and then the others that are worth listing."""
    parts = sorted(shares, key=lambda part: -shares[part])
    return parts[:1] + [part for part in parts[1:] if shares[part] >= _WORTH_LISTING * whole]
