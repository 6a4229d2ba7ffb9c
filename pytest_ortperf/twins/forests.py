"""Tree ensembles, whose work is the paths that the rows take.

A twin keeps the trees' topology. In place of each threshold it has the share of the test's rows that took the true
branch there. Refilling picks other features, and thresholds that send as many rows each way.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..workload import proto, tensors
from ..workload.fills import Array
from ..workload.model import Model, parse
from .archive import invalid

# Runs a model on the test's inputs, and returns the values of those names as rows of features.
FeatureReader = Callable[[Model, Sequence[str]], Mapping[str, Array]]

MOST_ROWS = 1024
_UNROUTED = "shares"  # This doc_string marks a node whose thresholds are still shares.
_SHARE_STEPS = 1024
# In the order of their numbers in the TreeEnsemble operator.
_MODES = (b"BRANCH_LEQ", b"BRANCH_LT", b"BRANCH_GTE", b"BRANCH_GT", b"BRANCH_EQ", b"BRANCH_NEQ", b"BRANCH_MEMBER")
_TESTS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal, np.equal)
_TRUE_FOR_HIGH_VALUES = (2, 3)
_THRESHOLDS = ("nodes_values", "nodes_values_as_tensor", "nodes_splits")
_LEAF = -1


@dataclass
class Forest:
    """One entry for each node of all trees. Children and roots are positions in these arrays, or _LEAF."""

    roots: Array
    if_true: Array
    if_false: Array
    modes: Array
    features: Array
    thresholds: Array

    def descend(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Level by level, the node of every row in every tree, and the value that it tests.

        The caller may change the thresholds of those nodes before the rows go on.
        """
        nodes = np.repeat(self.roots, len(rows))
        row_numbers = np.tile(np.arange(len(rows)), len(self.roots))
        for _ in self.modes:  # No path is longer than this, so a forged cycle ends.
            going = nodes != _LEAF
            nodes = nodes[going]
            row_numbers = row_numbers[going]
            if not nodes.size:
                return
            values = rows[row_numbers, self.features[nodes]]
            yield nodes, values
            nodes = np.where(self.holds(nodes, values), self.if_true[nodes], self.if_false[nodes])

    def holds(self, nodes: Array, values: Array) -> Array:
        found = np.zeros(len(nodes), bool)
        for mode in np.unique(self.modes[nodes]):
            chosen = self.modes[nodes] == mode
            found[chosen] = _TESTS[mode](values[chosen], self.thresholds[nodes[chosen]])
        return found


def hide_splits(skeleton: proto.ModelProto, model: Model, read_features: FeatureReader) -> dict[int, Any]:
    """Put shares in place of thresholds. Returns the messages that now hold nothing learned, by their ids."""
    safe = [item.t for node in proto.nodes(skeleton) for item in node.attribute if item.name == "nodes_modes"]
    nodes = _ensembles(skeleton)
    features = read_features(model, [node.input[0] for node in nodes]) if nodes else {}
    for node in nodes:
        forest = _read(node, model.path.parent)
        visits = np.zeros(len(forest.modes))
        taken = np.zeros(len(forest.modes))
        for reached, values in forest.descend(features[node.input[0]]):
            np.add.at(visits, reached, 1)
            np.add.at(taken, reached, forest.holds(reached, values))
        shares = np.round(taken / np.maximum(visits, 1) * _SHARE_STEPS) / _SHARE_STEPS
        safe.append(_set_thresholds(node, shares))
        node.doc_string = _UNROUTED
    return {id(message): message for message in safe}


def unrouted(skeleton: proto.ModelProto) -> bool:
    return any(node.doc_string == _UNROUTED for node in _ensembles(skeleton))


def route(twin: Model, read_features: FeatureReader) -> None:
    """Rewrite a refilled twin, so that the test's rows take paths like those that they took in the model."""
    graph = parse(twin.path)
    nodes = _ensembles(graph)
    features = read_features(twin, [node.input[0] for node in nodes])
    for node in nodes:
        rows = features[node.input[0]]
        try:
            forest = _read(node, twin.path.parent)
            _choose_splits(forest, rows)
        except (LookupError, ValueError):
            raise invalid("a tree ensemble in it cannot be read") from None
        _attributes(node)["nodes_featureids"].ints[:] = forest.features.tolist()
        _set_thresholds(node, forest.thresholds)
    twin.path.write_bytes(graph.SerializeToString())


def _choose_splits(forest: Forest, rows: Array) -> None:
    shares = forest.thresholds.copy()
    # A column with few different values cannot be split at every share.
    variety = np.array([len(np.unique(column)) for column in rows.T])
    usable = np.flatnonzero(variety >= variety.max() / 2)
    forest.features = usable[np.random.PCG64(0).random_raw(len(shares)) % np.uint64(len(usable))]
    for nodes, values in forest.descend(rows):
        order = np.lexsort((values, nodes))
        reached, starts, counts = np.unique(nodes[order], return_index=True, return_counts=True)
        is_high = np.isin(forest.modes[reached], _TRUE_FOR_HIGH_VALUES)
        below = np.round(np.where(is_high, 1 - shares[reached], shares[reached]) * counts).astype(int)
        ordered = np.append(values[order], 0)
        between = (ordered[starts + below - 1] + ordered[starts + below]) / 2
        forest.thresholds[reached] = np.select([below == 0, below == counts], [-np.inf, np.inf], between)


def _ensembles(model: proto.ModelProto) -> list[proto.NodeProto]:
    """Only those of the main graph, since the rows that reach a subgraph cannot be read."""
    return [node for node in model.graph.node if node.op_type.startswith("TreeEnsemble") and node.input]


def _attributes(node: proto.NodeProto) -> dict[str, Any]:
    return {attribute.name: attribute for attribute in node.attribute}


def _read(node: proto.NodeProto, folder: Path) -> Forest:
    given = _attributes(node)

    def numbers(name: str) -> Array:
        attribute = given[name]
        if attribute.HasField("t"):
            return tensors.read_stored(attribute.t, folder).copy()
        return np.array(attribute.floats or attribute.ints)

    thresholds = numbers(next(name for name in _THRESHOLDS if name in given)).astype(float)
    if_true = numbers("nodes_truenodeids")
    if_false = numbers("nodes_falsenodeids")
    if node.op_type == "TreeEnsemble":
        roots = numbers("tree_roots")
        modes = numbers("nodes_modes")
        if_true[numbers("nodes_trueleafs") != 0] = _LEAF
        if_false[numbers("nodes_falseleafs") != 0] = _LEAF
    else:
        # These operators list their leaves among the nodes, and number the nodes within each tree.
        trees = numbers("nodes_treeids").tolist()
        modes = np.array([_MODES.index(mode) if mode in _MODES else _LEAF for mode in given["nodes_modes"].strings])
        ids = zip(trees, numbers("nodes_nodeids").tolist())
        places = {key: place for place, key in enumerate(ids) if modes[place] != _LEAF}
        if_true = np.array([places.get(key, _LEAF) for key in zip(trees, if_true.tolist())])
        if_false = np.array([places.get(key, _LEAF) for key in zip(trees, if_false.tolist())])
        firsts = np.unique(trees, return_index=True)[1]
        roots = firsts[modes[firsts] != _LEAF]
    return Forest(roots, if_true, if_false, modes, numbers("nodes_featureids"), thresholds)


def _set_thresholds(node: proto.NodeProto, values: Array) -> Any:
    """Returns the message that holds them."""
    given = _attributes(node)
    attribute = next(given[name] for name in _THRESHOLDS if name in given)
    if not attribute.HasField("t"):
        attribute.floats[:] = values.tolist()
        return attribute
    tensors.clear(attribute.t)
    attribute.t.raw_data = values.astype(np.dtype(tensors.storage_type(attribute.t))).tobytes()
    return attribute.t
