"""Following values through a graph, into its subgraphs and functions too."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from . import operators, proto

# Functions that call functions can expand without end, so the expansion is cut off at these limits.
_MOST_INLINED_NODES = 500_000
_MOST_DEPTH = 32


class Node(NamedTuple):
    """A node of the flattened graph. The names of its values are unique in the whole model."""

    op_type: str
    input: list[str]
    output: list[str]
    attributes: Mapping[str, Any] = {}
    name: str = ""

    def int_attribute(self, name: str, default: int) -> int:
        return int(self.attributes[name].i) if name in self.attributes else default

    def operands(self, table: operators.Positions) -> list[str]:
        """Return the names of its operands at the positions that the table gives for its operator."""
        positions = table.get(self.op_type, ())
        return [name for position, name in enumerate(self.input) if name and position in positions]


class Reader(NamedTuple):
    """A node that reads a value, and the position of the value among its inputs."""

    node: Node
    position: int

    def is_in(self, table: operators.Positions) -> bool:
        return self.position in table.get(self.node.op_type, ())

    @property
    def takes_it_as_indices(self) -> bool:
        return self.node.op_type in operators.LOOKUPS and self.position == 1


class Flow:
    """A model's nodes as one flat list, in which each call of a function is replaced by the function's nodes.

    With `function_bodies`, each function's nodes also count under their own names, so that the constants in a function
    can be asked about.
    """

    def __init__(self, model: proto.ModelProto, function_bodies: bool = False) -> None:
        flattened = _Flattener(model).flatten(model.graph.node, _Scope())
        self.nodes = list(itertools.islice(flattened, len(model.graph.node) + _MOST_INLINED_NODES))
        self._all_nodes = list(self.nodes)
        if function_bodies:
            for function in model.functions:
                self._all_nodes += [Node(node.op_type, list(node.input), list(node.output)) for node in function.node]
        self.readers: dict[str, list[Reader]] = defaultdict(list)
        for node in self._all_nodes:
            for position, name in enumerate(node.input):
                self.readers[name].append(Reader(node, position))

    def reached_by(self, name: str) -> Iterator[Reader]:
        """Yield every reader at which the values of `name` arrive, unchanged but for their type and layout."""
        for value in proto.reachable([name], self._copies_of):
            yield from self.readers.get(value, ())

    def steers(self, name: str) -> bool:
        """Whether the values of `name` decide shapes, control flow, or which memory is read."""
        return bool(name) and any(reader.is_in(operators.STEERING_OPERANDS) for reader in self.reached_by(name))

    def steering_constants(self, stored: set[str]) -> set[str]:
        """Return those of the `stored` tensors that go into shapes, axes and counts, by arithmetic on shapes alone."""
        producers = _producers(self._all_nodes)
        static = self._static_values(stored)

        def sources(name: str) -> list[str]:
            producer = producers.get(name)
            if producer is None or producer.op_type in operators.READ_ONLY_THE_SHAPE:
                return []
            return producer.input if name in static or producer.op_type in operators.PASS_VALUES_ON else []

        # Walk backwards from every operand that sets an operator up.
        operands = [name for node in self._all_nodes for name in node.operands(operators.SETUP_OPERANDS)]
        return {name for name in proto.reachable(operands, sources) if name and name in stored}

    def work_depends_on(self, weights: Collection[str]) -> bool:
        """Whether other values in `weights` could make a call do more or less work."""
        affected = set(weights)
        for node in self.nodes:
            can_stop_early = node.op_type == "Loop" and any(node.input[1:2])
            if can_stop_early or node.op_type.startswith(operators.SEARCHES):
                return True
            if not affected.isdisjoint(node.operands(operators.WORK_OPERANDS)):
                return True
            # What a subgraph returns is not followed, so it is taken to be affected.
            has_subgraph = node.op_type in ("If", "Loop", "Scan")
            reads_affected = node.op_type not in operators.READ_ONLY_THE_SHAPE and not affected.isdisjoint(node.input)
            if has_subgraph or reads_affected:
                affected.update(output for output in node.output if output)
        return False

    def upstream(self, op_type: str, name: str) -> list[str]:
        """Return the values that flow into the node of that name, the nearest first.

        If no node has the name, all nodes of the operator are taken. Of a lookup only the indices are followed, since
        it is those that can be wrong.
        """
        nodes = [node for node in self.nodes if name and node.name == name]
        if not nodes:
            nodes = [node for node in self.nodes if node.op_type == op_type]
        operands = []
        for node in nodes:
            operands += node.input[1:2] if node.op_type in operators.LOOKUPS else node.input

        producers = _producers(self.nodes)
        return list(proto.reachable(operands, lambda value: producers[value].input if value in producers else ()))

    def _copies_of(self, name: str) -> Iterator[str]:
        """Yield the outputs that hold the values of `name`, in another type or layout."""
        for node, position in self.readers.get(name, ()):
            if node.op_type in operators.PASS_VALUES_ON and (position == 0 or node.op_type == "Concat"):
                yield from node.output

    def _static_values(self, stored: Collection[str]) -> set[str]:
        """Return the values that follow from stored tensors and shapes, whatever values the inputs have."""
        static = set(stored)
        for node in self._all_nodes:
            if node.op_type in operators.READ_ONLY_THE_SHAPE or all(name in static for name in node.input if name):
                static.update(node.output)
        return static


def _producers(nodes: Iterable[Node]) -> dict[str, Node]:
    return {output: node for node in nodes for output in node.output}


@dataclass(frozen=True)
class _Scope:
    """Where a node stands: in the main graph, or inside one call of a function."""

    prefix: str = ""  # This makes the names of the call's own values unique.
    arguments: Mapping[str, str] = field(default_factory=dict)  # These are the caller's names for its parameters.
    attributes: Mapping[str, Any] = field(default_factory=dict)  # These are what the caller passed.
    depth: int = 0

    def unique_names(self, names: Iterable[str]) -> list[str]:
        """An empty name stands for an operand that is left out, and stays empty."""
        return [self.arguments.get(name, self.prefix + name) if name else "" for name in names]


class _Flattener:
    def __init__(self, model: proto.ModelProto) -> None:
        self._functions = {(function.domain, function.name): function for function in model.functions}
        self._call_numbers = itertools.count()

    def flatten(self, nodes: Iterable[proto.NodeProto], scope: _Scope) -> Iterator[Node]:
        """Yield the nodes in the graph's order. The nodes of a subgraph come before the node that holds it."""
        if scope.depth >= _MOST_DEPTH:
            return
        for original in nodes:
            node = Node(
                op_type=original.op_type,
                input=scope.unique_names(original.input),
                output=scope.unique_names(original.output),
                attributes={item.name: scope.attributes.get(item.ref_attr_name, item) for item in original.attribute},
                name=original.name,
            )
            if function := self._functions.get((original.domain, original.op_type)):
                yield from self._inline(function, node, scope.depth + 1)
                continue
            for graph in proto.subgraphs(original):
                yield from self._flatten_subgraph(graph, node, scope)
            yield node

    def _inline(self, function: Any, call: Node, depth: int) -> Iterator[Node]:
        inside = _Scope(
            prefix=f"{next(self._call_numbers)}/",
            arguments=dict(zip(function.input, call.input)) | dict(zip(function.output, call.output)),
            attributes=call.attributes,
            depth=depth,
        )
        return self.flatten(function.node, inside)

    def _flatten_subgraph(self, graph: proto.GraphProto, holder: Node, scope: _Scope) -> Iterator[Node]:
        # A loop's body takes the last operands of its node under names of its own. An Identity links each two.
        own_names = scope.unique_names(item.name for item in graph.input)
        for operand, own_name in zip(reversed(holder.input), reversed(own_names)):
            yield Node("Identity", [operand], [own_name])
        yield from self.flatten(graph.node, replace(scope, depth=scope.depth + 1))
