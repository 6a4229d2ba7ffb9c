"""Putting made-up values in place of learned attributes, which is where classical models keep their parameters."""

from typing import Any

from ..workload import proto
from ..workload.learned import SMALL, LearnedValues
from .recipes import made_up_strings
from .statistics import Summariser, typical_length

_MADE_UP = "made up"  # This doc_string marks an attribute whose values were replaced.


def make_up_attributes(
    stripped: proto.ModelProto, learned: LearnedValues, summariser: Summariser, done: proto.MessageSet
) -> None:
    """Replace every learned attribute, except for those in `done`, which hold nothing learned any more."""
    for function in stripped.functions:
        for default in function.attribute_proto:
            if learned.in_parameter(function, default):
                _make_up(default, summariser)
    for node in proto.nodes(stripped):
        for attribute in node.attribute:
            if attribute not in done and learned.in_attribute(node, attribute):
                _make_up(attribute, summariser)
        _suit_node_to_made_up_values(node)


def _make_up(attribute: Any, summariser: Summariser) -> None:
    attribute.doc_string = _MADE_UP
    if attribute.name == "kernel_params":  # Each of these has a meaning, and a size, of its own.
        attribute.floats[:] = [summariser.made_up_number(value) for value in attribute.floats]
    elif attribute.floats:
        attribute.floats[:] = summariser.made_up_floats(attribute.floats)
    if attribute.ints:
        attribute.ints[:] = _made_up_ids(attribute)
    if attribute.strings:
        attribute.strings[:] = made_up_strings(len(attribute.strings), typical_length(attribute.strings))
    if attribute.s:
        attribute.s = b"0" * min(len(attribute.s), SMALL)
    if attribute.f:
        attribute.f = summariser.made_up_number(attribute.f)
    if attribute.i:
        attribute.i = int(summariser.made_up_number(attribute.i))


def _made_up_ids(attribute: Any) -> list[int]:
    """Learned integers are ids. Only how many different ones there are is kept."""
    count = len(attribute.ints)
    if attribute.name.startswith("pool_"):  # The n-grams of a TfIdfVectorizer's pool must all differ.
        return list(range(count))
    distinct = len(set(attribute.ints))
    return [index % distinct for index in range(count)]


def _suit_node_to_made_up_values(node: proto.NodeProto) -> None:
    """Some operators would fail on made-up values, or take a slow path."""
    attributes = proto.attributes_of(node)
    if node.op_type == "OneHotEncoder" and "zeros" in attributes:
        # The test's inputs are not among the made-up categories, and that must be no error.
        attributes["zeros"].i = 1
    if node.op_type == "Scaler" and "offset" in attributes and "scale" in attributes:
        # Made-up offsets do not centre the features, and large features would send exp() down its slow path.
        largest_offset = max([1.0, *(abs(offset) for offset in attributes["offset"].floats)])
        attributes["scale"].floats[:] = [min(scale, 1 / largest_offset) for scale in attributes["scale"].floats]
