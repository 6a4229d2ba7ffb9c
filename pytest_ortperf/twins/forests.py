"""Twins of tree ensembles, whose work is the paths that the rows take.

A twin keeps the trees' topology. In place of each threshold it has the share of the test's rows that took the true
branch there. Refilling picks other features, and thresholds that send as many rows each way.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..workload import proto
from ..workload.fills import Array
from ..workload.model import Model, parse
from .archive import invalid
from .ensembles import TRUE_FOR_HIGH_VALUES, Forest, ensembles_of, read_forest, write_thresholds

# This runs a model on the test's inputs, and returns the values with those names as rows of features.
FeatureReader = Callable[[Model, Sequence[str]], Mapping[str, Array]]

MOST_ROWS = 1024
_HOLDS_SHARES = "shares"  # This doc_string marks a node that has shares in place of its thresholds.
_SHARE_STEPS = 1024  # A share is rounded to a multiple of one over this.


def replace_thresholds_by_shares(
    stripped: proto.ModelProto, model: Model, read_features: FeatureReader, done: proto.MessageSet
) -> None:
    """The messages that then hold nothing learned are added to `done`, so that they are not replaced again."""
    for node in proto.nodes(stripped):
        for attribute in node.attribute:
            if attribute.name == "nodes_modes":  # As a tensor it would look learned, but it is part of the topology.
                done.add(attribute.t)
    nodes = ensembles_of(stripped)
    if not nodes:
        return
    features = read_features(model, [node.input[0] for node in nodes])
    for node in nodes:
        shares = _shares_of_true_branches(read_forest(node, model.path.parent), features[node.input[0]])
        done.add(write_thresholds(node, shares))
        node.doc_string = _HOLDS_SHARES


def holds_shares(stripped: proto.ModelProto) -> bool:
    return any(node.doc_string == _HOLDS_SHARES for node in ensembles_of(stripped))


def replace_shares_by_thresholds(twin: Model, read_features: FeatureReader) -> None:
    """Rewrite a refilled twin's file, so that the test's rows take paths like those that they took in the model."""
    graph = parse(twin.path)
    nodes = ensembles_of(graph)
    features = read_features(twin, [node.input[0] for node in nodes])
    for node in nodes:
        rows = features[node.input[0]]
        try:
            forest = read_forest(node, twin.path.parent)
            _choose_features(forest, rows)
            _choose_thresholds(forest, rows)
        except (LookupError, ValueError):
            raise invalid("a tree ensemble in it cannot be read") from None
        proto.attributes_of(node)["nodes_featureids"].ints[:] = forest.features.tolist()
        write_thresholds(node, forest.thresholds)
    twin.path.write_bytes(graph.SerializeToString())


def _shares_of_true_branches(forest: Forest, rows: Array) -> Array:
    """Return, for each node, the share of the rows reaching it that take its true branch."""
    visits = np.zeros(len(forest.modes))
    true_branches = np.zeros(len(forest.modes))
    for nodes, values in forest.descend(rows):
        np.add.at(visits, nodes, 1)
        np.add.at(true_branches, nodes, forest.takes_true_branch(nodes, values))
    shares = true_branches / np.maximum(visits, 1)
    return np.asarray(np.round(shares * _SHARE_STEPS) / _SHARE_STEPS)


def _choose_features(forest: Forest, rows: Array) -> None:
    """Give each node a random column. One with few different values is avoided, since it cannot be split everywhere."""
    distinct_values = np.array([len(np.unique(column)) for column in rows.T])
    usable = np.flatnonzero(distinct_values >= distinct_values.max() / 2)
    draws = np.random.PCG64(0).random_raw(len(forest.thresholds))
    forest.features = usable[draws % np.uint64(len(usable))]


def _choose_thresholds(forest: Forest, rows: Array) -> None:
    """Replace each share by the threshold that sends that share of the node's rows down its true branch."""
    shares = forest.thresholds.copy()
    for nodes, values in forest.descend(rows):
        # After this sort, the values that reach one node lie together, in rising order.
        order = np.lexsort((values, nodes))
        reached, starts, counts = np.unique(nodes[order], return_index=True, return_counts=True)
        ordered = np.append(values[order], 0)  # The extra entry keeps the index below in range for the last node.

        is_true_for_high_values = np.isin(forest.modes[reached], TRUE_FOR_HIGH_VALUES)
        share_below = np.where(is_true_for_high_values, 1 - shares[reached], shares[reached])
        count_below = np.round(share_below * counts).astype(int)
        thresholds = (ordered[starts + count_below - 1] + ordered[starts + count_below]) / 2
        thresholds[count_below == counts] = np.inf
        thresholds[count_below == 0] = -np.inf
        forest.thresholds[reached] = thresholds
