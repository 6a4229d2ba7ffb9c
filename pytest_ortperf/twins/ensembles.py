"""Reading ONNX's tree ensembles as arrays, and sending rows of features down their trees."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..workload import proto, tensors
from ..workload.fills import Array

# These are the tests that a node can make, in the order of their numbers in the TreeEnsemble operator.
_TESTS_BY_MODE: dict[bytes, np.ufunc] = {
    b"BRANCH_LEQ": np.less_equal,
    b"BRANCH_LT": np.less,
    b"BRANCH_GTE": np.greater_equal,
    b"BRANCH_GT": np.greater,
    b"BRANCH_EQ": np.equal,
    b"BRANCH_NEQ": np.not_equal,
    b"BRANCH_MEMBER": np.equal,
}
_MODE_NUMBERS = {mode: number for number, mode in enumerate(_TESTS_BY_MODE)}
TRUE_FOR_HIGH_VALUES = (_MODE_NUMBERS[b"BRANCH_GTE"], _MODE_NUMBERS[b"BRANCH_GT"])
# The thresholds are in one of these attributes, depending on the operator and its version.
_THRESHOLD_ATTRIBUTES = ("nodes_values", "nodes_values_as_tensor", "nodes_splits")
_LEAF = -1


@dataclass(kw_only=True)
class Forest:
    """The trees of one ensemble. Each array but `roots` has an entry for every node of every tree.

    A root or a child is given as a position in these arrays, or as _LEAF.
    """

    roots: Array
    if_true: Array
    if_false: Array
    modes: Array
    features: Array
    thresholds: Array

    def descend(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Yield, level by level, the node that each row has reached in each tree, and the value that this node tests.

        The caller may change the thresholds of those nodes before the rows go on.
        """
        nodes = np.repeat(self.roots, len(rows))
        row_numbers = np.tile(np.arange(len(rows)), len(self.roots))
        for _ in range(len(self.modes)):  # No path is longer than this, so a forged cycle ends.
            goes_on = nodes != _LEAF
            nodes = nodes[goes_on]
            row_numbers = row_numbers[goes_on]
            if not nodes.size:
                return
            values = rows[row_numbers, self.features[nodes]]
            yield nodes, values
            nodes = np.where(self.takes_true_branch(nodes, values), self.if_true[nodes], self.if_false[nodes])

    def takes_true_branch(self, nodes: Array, values: Array) -> Array:
        """Make the test of each node on the value at the same position."""
        thresholds = self.thresholds[nodes]
        return np.choose(self.modes[nodes], [test(values, thresholds) for test in _TESTS_BY_MODE.values()])


def ensembles_of(model: proto.ModelProto) -> list[proto.NodeProto]:
    """Return those of the main graph only, since the rows that reach a subgraph cannot be read."""
    return [node for node in model.graph.node if node.op_type.startswith("TreeEnsemble") and node.input]


def read_forest(node: proto.NodeProto, folder: Path) -> Forest:
    """`folder` holds the model's external data."""
    attributes = proto.attributes_of(node)

    def numbers(name: str) -> Array:
        attribute = attributes[name]
        if attribute.HasField("t"):
            return tensors.read_stored(attribute.t, folder).copy()
        return np.array(attribute.floats or attribute.ints)

    thresholds = numbers(_threshold_attribute(node).name).astype(float)
    if_true = numbers("nodes_truenodeids")
    if_false = numbers("nodes_falsenodeids")
    if node.op_type == "TreeEnsemble":
        roots = numbers("tree_roots")
        modes = numbers("nodes_modes")
        if_true[numbers("nodes_trueleafs") != 0] = _LEAF
        if_false[numbers("nodes_falseleafs") != 0] = _LEAF
    else:
        # The older operators list their leaves among the nodes, and number the nodes within each tree.
        trees = numbers("nodes_treeids").tolist()
        modes = np.array([_MODE_NUMBERS.get(mode, _LEAF) for mode in attributes["nodes_modes"].strings])
        tree_and_node_ids = zip(trees, numbers("nodes_nodeids").tolist())
        positions = {ids: position for position, ids in enumerate(tree_and_node_ids) if modes[position] != _LEAF}
        if_true = np.array([positions.get(ids, _LEAF) for ids in zip(trees, if_true.tolist())])
        if_false = np.array([positions.get(ids, _LEAF) for ids in zip(trees, if_false.tolist())])
        _, first_of_each_tree = np.unique(trees, return_index=True)
        roots = first_of_each_tree[modes[first_of_each_tree] != _LEAF]
    return Forest(
        roots=roots,
        if_true=if_true,
        if_false=if_false,
        modes=modes,
        features=numbers("nodes_featureids"),
        thresholds=thresholds,
    )


def write_thresholds(node: proto.NodeProto, values: Array) -> Any:
    """Return the message that now holds them: an attribute, or a tensor in one."""
    attribute = _threshold_attribute(node)
    if not attribute.HasField("t"):
        attribute.floats[:] = values.tolist()
        return attribute
    tensors.clear(attribute.t)
    attribute.t.raw_data = values.astype(np.dtype(tensors.storage_type(attribute.t))).tobytes()
    return attribute.t


def _threshold_attribute(node: proto.NodeProto) -> Any:
    attributes = proto.attributes_of(node)
    return next(attributes[name] for name in _THRESHOLD_ATTRIBUTES if name in attributes)
