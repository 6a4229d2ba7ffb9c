"""Where values go in a graph, through subgraphs and functions too."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from . import proto

# Operators whose output holds the values of their first input.
_CARRIERS = {"Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_CARRIERS |= {"CastLike", "Split", "Tile"}
GATHERS = {"Gather", "GatherElements", "GatherBlockQuantized", "GatherND", "ScatterND", "ScatterElements"}
# Operands whose values decide shapes, control flow or which memory is read.
SIZE_SLOTS: dict[str, tuple[int, ...]]
SIZE_SLOTS = {"ConstantOfShape": (0,), "Expand": (1,), "Tile": (1,), "TopK": (1,), "Reshape": (1,), "Loop": (0,)}
_STEERING_SLOTS = SIZE_SLOTS | dict.fromkeys([*GATHERS, "Split"], (1,))
_STEERING_SLOTS |= {"Where": (0,), "If": (0,), "NonZero": (0,), "Compress": (1,), "OneHot": (0, 1), "Pad": (1,)}
_STEERING_SLOTS |= {"Resize": (1, 2, 3), "Slice": (1, 2, 3, 4), "Range": (0, 1, 2), "GridSample": (1,)}
# Small operands that set an operator up, as its attributes do.
_SETUP_SLOTS = _STEERING_SLOTS | {
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "DFT": (1, 2),
    "NonMaxSuppression": (2, 3, 4),
    "OneHot": (1,),
    "Pow": (1,),
    "STFT": (1, 3),
    "SplitToSequence": (1,),
    "Trilu": (1,),
    "Upsample": (1,),
}
_READ_ONLY_THE_SHAPE = ("Shape", "Size")
# Operands whose values decide how much work is done, and not only which memory is read.
_WORK_SLOTS = SIZE_SLOTS | {
    "Compress": (1,),
    "If": (0,),
    "NonMaxSuppression": (0, 1),
    "NonZero": (0,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Slice": (1, 2, 4),
    "Split": (1,),
    "Unique": (0,),
}
# The work of these always depends on values, since they search or stop early.
_SEARCHES = ("TreeEnsemble", "BeamSearch", "WhisperBeamSearch", "GreedySearch", "Sampling")
_MOST_INLINED = 500_000  # nodes; functions that call functions can expand without end
_DEEPEST = 32


class Node(NamedTuple):
    op_type: str
    input: list[str]
    output: list[str]
    attributes: Mapping[str, Any] = {}
    name: str = ""

    def number(self, key: str, default: int) -> int:
        return int(self.attributes[key].i) if key in self.attributes else default


class Flow:
    """With `bodies`, functions count under their own names too, so that the constants in them can be asked about."""

    def __init__(self, model: proto.ModelProto, bodies: bool = False) -> None:
        self._functions = {(function.domain, function.name): function for function in model.functions}
        self._calls = itertools.count()
        self.nodes = list(
            itertools.islice(self._flat(model.graph.node, {}, "", {}, 0), len(model.graph.node) + _MOST_INLINED)
        )
        own = [
            Node(n.op_type, [*n.input], [*n.output]) for function in model.functions if bodies for n in function.node
        ]
        self._with_bodies = self.nodes + own
        self.readers: dict[str, list[tuple[Node, int]]] = defaultdict(list)
        for node in self._with_bodies:
            for slot, name in enumerate(node.input):
                self.readers[name].append((node, slot))

    def reached(self, name: str) -> Iterator[tuple[Node, int]]:
        """The operands that the values of `name` arrive at, unchanged but for type and layout."""
        pending, seen = [name], {name}
        for current in pending:
            for node, slot in self.readers.get(current, ()):
                yield node, slot
                if node.op_type in _CARRIERS and (slot == 0 or node.op_type == "Concat"):
                    pending += [output for output in node.output if output not in seen]
                    seen.update(node.output)

    def steers(self, name: str) -> bool:
        return bool(name) and any(slot in _STEERING_SLOTS.get(node.op_type, ()) for node, slot in self.reached(name))

    def steering_constants(self, stored: Collection[str]) -> set[str]:
        """Those of the `stored` tensors that go into shapes, axes and counts, by arithmetic on shapes alone."""
        makers = {output: node for node in self._with_bodies for output in node.output}
        static = set(stored)
        for node in self._with_bodies:
            if node.op_type in _READ_ONLY_THE_SHAPE or all(name in static for name in node.input if name):
                static.update(node.output)
        pending = [name for node in self._with_bodies for name in _operands(node, _SETUP_SLOTS)]
        found = set(pending)
        for name in pending:
            maker = makers.get(name)
            if maker is None or maker.op_type in _READ_ONLY_THE_SHAPE:
                continue
            if name in static or maker.op_type in _CARRIERS:
                sources = set(maker.input) - found
                pending += sources
                found |= sources
        return found & set(stored) - {""}

    def work_depends_on(self, weights: Collection[str]) -> bool:
        """Whether other values in `weights` could make a call do more or less work."""
        tainted = set(weights)
        for node in self.nodes:
            has_condition = node.op_type == "Loop" and any(node.input[1:2])
            if has_condition or node.op_type.startswith(_SEARCHES):
                return True
            if not tainted.isdisjoint(_operands(node, _WORK_SLOTS)):
                return True
            # What a subgraph returns is not followed, so it counts as tainted.
            hides_its_sources = node.op_type in ("If", "Loop", "Scan")
            if hides_its_sources or (node.op_type not in _READ_ONLY_THE_SHAPE and not tainted.isdisjoint(node.input)):
                tainted.update(filter(None, node.output))
        return False

    def upstream(self, op_type: str, name: str) -> list[str]:
        """The values that feed that node, the nearest first. An index comes before its table."""
        nodes = [node for node in self.nodes if name and node.name == name]
        makers = {output: node for node in self.nodes for output in node.output}
        starts = [
            n.input[1:2] if n.op_type in GATHERS else n.input
            for n in nodes or self.nodes
            if nodes or n.op_type == op_type
        ]
        found = list(dict.fromkeys(value for values in starts for value in values))
        seen = set(found)
        for value in found:
            fresh = [source for source in (makers[value].input if value in makers else ()) if source not in seen]
            found += fresh
            seen.update(fresh)
        return found

    def _flat(
        self,
        nodes: Iterable[proto.NodeProto],
        names: Mapping[str, str],
        scope: str,
        given: Mapping[str, Any],
        depth: int,
    ) -> Iterator[Node]:
        """In the order of the graph, with each call replaced by its function's nodes."""

        def outer(values: Iterable[str]) -> list[str]:
            return [value and names.get(value, scope + value) for value in values]

        for node in nodes if depth < _DEEPEST else ():
            attributes = {item.name: given.get(item.ref_attr_name, item) for item in node.attribute}
            inputs, outputs = outer(node.input), outer(node.output)
            if function := self._functions.get((node.domain, node.op_type)):
                formal = dict(zip(function.input, inputs)) | dict(zip(function.output, outputs))
                yield from self._flat(function.node, formal, f"{next(self._calls)}/", attributes, depth + 1)
                continue
            for graph in proto.subgraphs(node):  # a loop's body takes its operands under names of its own
                yield from (
                    Node("Identity", [a], [b]) for a, b in zip(inputs[::-1], outer(i.name for i in graph.input[::-1]))
                )
                yield from self._flat(graph.node, names, scope, given, depth + 1)
            yield Node(node.op_type, inputs, outputs, attributes, node.name)


def _operands(node: Node, slots: Mapping[str, tuple[int, ...]]) -> list[str]:
    return [name for slot, name in enumerate(node.input) if name and slot in slots.get(node.op_type, ())]
