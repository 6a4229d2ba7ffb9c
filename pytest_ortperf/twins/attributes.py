"""Putting made-up values in place of learned attributes, which is where classical models keep their parameters."""

from collections.abc import Collection
from typing import Any

from ..workload import proto
from ..workload.learned import SMALL, LearnedValues
from .recipes import made_up_strings
from .statistics import Summariser, typical_length


def make_up_attributes(
    skeleton: proto.ModelProto, learned: LearnedValues, summariser: Summariser, kept: Collection[int]
) -> None:
    """`kept` has the ids of attributes that were dealt with already."""
    for function in skeleton.functions:
        for default in function.attribute_proto:
            if learned.in_parameter(function, default):
                _make_up(default, summariser)
    for node in proto.nodes(skeleton):
        for attribute in node.attribute:
            if id(attribute) not in kept and learned.in_attribute(node, attribute):
                _make_up(attribute, summariser)
        _keep_it_working(node)


def _make_up(attribute: Any, summariser: Summariser) -> None:
    attribute.doc_string = "made up"
    if attribute.name == "kernel_params":  # Each of these has a meaning, and a size, of its own.
        attribute.floats[:] = [summariser.stand_in(value) for value in attribute.floats]
    elif attribute.floats:
        attribute.floats[:] = summariser.made_up_floats(attribute.floats)
    if count := len(attribute.ints):
        # The n-grams of a pool must all differ. Elsewhere integers are ids, of which only the number is kept.
        different = count if attribute.name.startswith("pool_") else len(set(attribute.ints))
        attribute.ints[:] = [place % different for place in range(count)]
    if attribute.strings:
        attribute.strings[:] = made_up_strings(len(attribute.strings), typical_length(attribute.strings))
    if attribute.s:
        attribute.s = b"0" * min(len(attribute.s), SMALL)
    if attribute.f:
        attribute.f = summariser.stand_in(attribute.f)
    if attribute.i:
        attribute.i = int(summariser.stand_in(attribute.i))


def _keep_it_working(node: proto.NodeProto) -> None:
    given = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type == "OneHotEncoder" and "zeros" in given:
        given["zeros"].i = 1  # The test's inputs are not among the made-up categories, which must be no error.
    if node.op_type == "Scaler" and "offset" in given and "scale" in given:
        # Made-up offsets do not centre the features. Large features would send exp() down its slow path.
        most = 1 / max([1.0, *map(abs, given["offset"].floats)])
        given["scale"].floats[:] = [min(scale, most) for scale in given["scale"].floats]
