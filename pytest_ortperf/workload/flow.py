"""Following values through a graph, into its subgraphs and functions too."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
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

    def operand(self, position: int) -> str:
        """Return an empty name if the operand is left out."""
        return self.input[position] if position < len(self.input) else ""

    def operands(self, table: operators.Positions) -> list[str]:
        """Return the names of its operands at the positions that the table gives for its operator."""
        positions = table.get(self.op_type, ())
        return [name for position, name in enumerate(self.input) if name and position in positions]


Reader = tuple[Node, int]  # A node reads a value at this position among its inputs.


class Flow:
    """A model's nodes as one flat list, in which each call of a function is replaced by the function's nodes.

    With `function_bodies`, each function's nodes also count under their own names, so that the constants in a function
    can be asked about.
    """

    def __init__(self, model: proto.ModelProto, function_bodies: bool = False) -> None:
        self.nodes = list(itertools.islice(_flattened(model), len(model.graph.node) + _MOST_INLINED_NODES))
        self._all_nodes = list(self.nodes)
        if function_bodies:
            for function in model.functions:
                self._all_nodes += [Node(node.op_type, list(node.input), list(node.output)) for node in function.node]
        self.readers: dict[str, list[Reader]] = defaultdict(list)
        for node in self._all_nodes:
            for position, name in enumerate(node.input):
                self.readers[name].append((node, position))

    def reached_by(self, name: str) -> Iterator[Reader]:
        """Yield every reader at which the values of `name` arrive, unchanged but for their type and layout."""
        for value in proto.reachable([name], self._copies_of):
            yield from self.readers.get(value, ())

    def reaches(self, name: str, table: operators.Positions) -> bool:
        """Whether the values of `name` arrive at one of the operands that the table lists."""
        return any(position in table.get(node.op_type, ()) for node, position in self.reached_by(name))

    def steers(self, name: str) -> bool:
        """Whether the values of `name` decide shapes, control flow, or which memory is read."""
        return bool(name) and self.reaches(name, operators.STEERING_OPERANDS)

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
            can_stop_early = node.op_type == "Loop" and node.operand(1)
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


class _Scope(NamedTuple):
    """Where a node stands: in the main graph, or inside one call of a function."""

    prefix: str = ""  # This makes the names of the call's own values unique.
    arguments: Mapping[str, str] = {}  # These are the caller's names for its parameters.
    attributes: Mapping[str, Any] = {}  # These are what the caller passed.

    def unique_names(self, names: Iterable[str]) -> list[str]:
        """An empty name stands for an operand that is left out, and stays empty."""
        return [self.arguments.get(name, self.prefix + name) if name else "" for name in names]


def _flattened(model: proto.ModelProto) -> Iterator[Node]:
    """Yield the nodes in the graph's order. The nodes of a subgraph come before the node that holds it."""
    functions = {(function.domain, function.name): function for function in model.functions}
    call_numbers = itertools.count()

    def flatten(nodes: Iterable[proto.NodeProto], scope: _Scope, depth: int) -> Iterator[Node]:
        if depth >= _MOST_DEPTH:
            return
        for original in nodes:
            inputs = scope.unique_names(original.input)
            outputs = scope.unique_names(original.output)
            attributes = {item.name: scope.attributes.get(item.ref_attr_name, item) for item in original.attribute}
            if function := functions.get((original.domain, original.op_type)):
                arguments = dict(zip(function.input, inputs)) | dict(zip(function.output, outputs))
                yield from flatten(function.node, _Scope(f"{next(call_numbers)}/", arguments, attributes), depth + 1)
                continue
            for graph in proto.subgraphs(original):
                # A loop's body takes the last operands of its node under names of its own. An Identity links each two.
                own_names = scope.unique_names(item.name for item in graph.input)
                for operand, own_name in zip(reversed(inputs), reversed(own_names)):
                    yield Node("Identity", [operand], [own_name])
                yield from flatten(graph.node, scope, depth + 1)
            yield Node(original.op_type, inputs, outputs, attributes, original.name)

    return flatten(model.graph.node, _Scope(), depth=0)
