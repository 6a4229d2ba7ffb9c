"""Where values go in a graph, through subgraphs and functions too."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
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
        self.readers: dict[str, list[tuple[Node, int]]] = defaultdict(list)
        for node in self.nodes + own:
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
