"""What two graphs are made of, in a form in which they can be compared.

Learned values are left out: retraining changes them, and a twin has made-up ones in their place.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..judge.differences import Size, Value
from ..judge.graph_differences import NodeOutline, Outline
from ..workload import proto, tensors
from ..workload.learned import LearnedValues
from ..workload.signature import Port, read_signature

Property = tuple[str, Value]

_MOST_VALUES = 8
# Their small float inputs steer the work. Elsewhere such a constant is a weight.
_STEERED_BY_FLOATS = ("Resize", "Upsample", "Pow", "Range", "NonMaxSuppression")
# The specification gives these defaults in words, so its schemas lack them.
_DEFAULT_FOR_EACH_AXIS = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
_BYTES_OF_A_LISTED_VALUE = 8
_PARTS_OF_A_FOREST = ("nodes_", "class_", "target_", "leaf_", "tree_roots", "membership_values")
_PARTS_OF_AN_SVM = ("support_vectors", "coefficients", "vectors_per_class", "n_supports")


def outlines_of(models: Sequence[proto.ModelProto], folders: Sequence[Path]) -> list[Outline]:
    """Each folder holds its model's external data."""
    ignored = _attributes_to_ignore(models)
    return [_Outliner(model, folder, ignored).outline() for model, folder in zip(models, folders)]


def _attributes_to_ignore(models: Sequence[proto.ModelProto]) -> set[tuple[str, str, bytes]]:
    """Find the attributes that differ only in how they are written, by operator, name and content."""
    nodes = [(model, node) for model in models for node in proto.nodes(model) if node.op_type != "Constant"]
    node_counts = Counter(node.op_type for _, node in nodes)
    uses = Counter((node.op_type, attribute.name) for _, node in nodes for attribute in node.attribute)
    # A twin shortens the texts that it makes up.
    made_up = {(node.op_type, each.name) for _, node in nodes for each in node.attribute if each.s and each.doc_string}
    ignored = set()
    for model, node in nodes:
        for attribute in node.attribute:
            key = (node.op_type, attribute.name)
            is_sometimes_unset = uses[key] < node_counts[node.op_type]
            if key in made_up or (is_sometimes_unset and _is_default(model, node, attribute)):
                ignored.add((*key, attribute.SerializeToString()))
    return ignored


def _is_default(model: proto.ModelProto, node: proto.NodeProto, attribute: Any) -> bool:
    if attribute.name == "kernel_shape":  # A convolution takes it from its weights.
        return "Conv" in node.op_type
    if attribute.name in _DEFAULT_FOR_EACH_AXIS:
        return set(attribute.ints) == {_DEFAULT_FOR_EACH_AXIS[attribute.name]}
    from onnx import defs  # This import is slow, and few comparisons get here.

    domain = "" if node.domain == "ai.onnx" else node.domain
    try:
        default = defs.get_schema(node.op_type, _opset(model, domain), domain).attributes[attribute.name].default_value
    except (defs.SchemaError, KeyError):
        return False
    fields = ("type", "i", "f", "s", "ints", "floats", "strings")
    return all(getattr(default, field) == getattr(attribute, field) for field in fields)


def _opset(model: proto.ModelProto, domain: str) -> int:
    names = (domain,) if domain else ("", "ai.onnx")
    return next((int(each.version) for each in model.opset_import if each.domain in names), 0)


class _Outliner:
    def __init__(self, model: proto.ModelProto, folder: Path, ignored: set[tuple[str, str, bytes]]) -> None:
        self._model = model
        self._folder = folder
        self._ignored = ignored
        self._learned = LearnedValues(model, folder)
        self._constants = {name: tensor for name, tensor in proto.tensors(model) if name}
        self._functions = {(function.domain, function.name): function for function in model.functions}
        self._uncounted = {name: proto.tensor_bytes(tensor) for name, tensor in self._constants.items()}

    def outline(self) -> Outline:
        signature = read_signature(self._model.graph)
        weights = dict(self._uncounted)
        subgraphs = list(proto.graphs(self._model))[1:]
        inner_names = {tensor.name for each in subgraphs for tensor in each.initializer}
        inner_names |= {name for each in subgraphs for node in each.node for name in node.output}
        nodes = [node for node in proto.nodes(self._model) if node.op_type != "Constant"]
        declared = {f"the input {port.name}": _declared(port) for port in signature.inputs}
        declared["the opset"] = str(_opset(self._model, ""))
        return Outline(
            nodes=[self._node(node, index) for index, node in enumerate(nodes)],
            declared=declared,
            outputs=[port.name for port in signature.outputs],
            weights=weights,
            input_weights=frozenset(port.name for port in signature.defaulted),
            subgraph_weights=frozenset(inner_names & weights.keys()),
        )

    def _node(self, node: proto.NodeProto, index: int) -> NodeOutline:
        run_by_it = self._nodes_run_by(node)
        constants = [self._constants[name] for name in node.input if name in self._constants]
        listed_values = sum(len(each.ints) + len(each.floats) + len(each.strings) for each in node.attribute)
        weight_bytes = sum(self._uncounted.pop(name, 0) for name in node.input)
        weight_bytes += sum(len(each.s) for each in node.attribute) + listed_values * _BYTES_OF_A_LISTED_VALUE
        return NodeOutline(
            type=str(node.op_type),
            name=str(node.name) or f"{node.op_type}_{index}",  # The profiler names it so.
            properties=(*self._attributes(node), *self._constant_inputs(node)),
            inputs=tuple(name for each in run_by_it for name in each.input if name),
            outputs=tuple(node.output),
            weight_bytes=weight_bytes,
            weight_types=frozenset(proto.type_name(tensor.data_type) for tensor in constants),
            types_within=frozenset(each.op_type for each in run_by_it),
        )

    def _nodes_run_by(self, node: proto.NodeProto) -> list[proto.NodeProto]:
        """Itself, and the nodes in its subgraphs and in the functions that it calls."""
        found = [node]
        not_yet_called = dict(self._functions)
        for each in found:
            for graph in proto.subgraphs(each):
                found += graph.node
            if function := not_yet_called.pop((each.domain, each.op_type), None):
                found += function.node
        return found

    def _attributes(self, node: proto.NodeProto) -> Iterator[Property]:
        attributes = {str(each.name): each for each in node.attribute}
        summed_up: tuple[str, ...] = ()
        if node.op_type.startswith("TreeEnsemble"):
            yield from _forest(attributes)
            summed_up = _PARTS_OF_A_FOREST
        if "support_vectors" in attributes:
            yield "the number of support vectors", Size(_support_vectors(attributes))
            summed_up = _PARTS_OF_AN_SVM
        for name, attribute in sorted(attributes.items()):
            if name.startswith(summed_up) or (node.op_type, name, attribute.SerializeToString()) in self._ignored:
                continue
            if value := _value(attribute, is_learned=self._learned.in_attribute(node, attribute)):
                yield name, value

    def _constant_inputs(self, node: proto.NodeProto) -> Iterator[Property]:
        """Those that steer the work are given by their values, and the weights by their types and shapes."""
        weights = []
        for position, name in enumerate(node.input, 1):
            if name not in self._constants:
                continue
            tensor = self._constants[name]
            element = proto.type_name(tensor.data_type)
            may_steer = element == "int64" or (element == "float" and node.op_type in _STEERED_BY_FLOATS)
            if may_steer and 0 < math.prod(tensor.dims) <= _MOST_VALUES and not self._learned.in_tensor(name, tensor):
                values = tensors.read_stored(tensor, self._folder).tolist()
                yield f"input {position}", _listed(values) if tensor.dims else _text(values[0])
            else:
                weights.append(element + _listed(tensor.dims))
        if weights:
            yield "the weights", " ".join(weights)


def _forest(attributes: dict[str, Any]) -> Iterator[Property]:
    """Describe a tree ensemble as its author thinks of it, and not by the lengths of its arrays."""
    if "tree_roots" in attributes:  # From opset 5 only the branches are listed as nodes.
        trees = len(attributes["tree_roots"].ints)
        branches = len(attributes["nodes_featureids"].ints)
    else:
        trees = len(set(attributes["nodes_treeids"].ints))
        branches = sum(mode != b"LEAF" for mode in attributes["nodes_modes"].strings)
    yield "the number of trees", Size(trees)
    if trees:
        yield "the number of leaves in a tree", Size(round(branches / trees) + 1)


def _support_vectors(attributes: dict[str, Any]) -> int:
    if "vectors_per_class" in attributes:
        return sum(attributes["vectors_per_class"].ints)
    return attributes["n_supports"].i if "n_supports" in attributes else 0


def _value(attribute: Any, is_learned: bool) -> Value:
    """None for a tensor or a graph, and for a single number that was learned."""
    kind = attribute.AttributeType.Name(attribute.type)
    if kind in ("INTS", "FLOATS", "STRINGS"):
        values = getattr(attribute, kind.lower())
        if is_learned or len(values) > _MOST_VALUES:
            return Size(len(values), "value")
        return _listed(values)
    if kind == "STRING":
        return Size(len(attribute.s), "byte") if is_learned else _text(attribute.s)
    if kind in ("INT", "FLOAT") and not is_learned:
        return _text(attribute.i if kind == "INT" else attribute.f)
    return None


def _declared(port: Port) -> str:
    return port.element + _listed(dim or "?" for dim in port.dims or ())


def _listed(values: Iterable[Any]) -> str:
    return f"[{','.join(map(_text, values))}]"


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value[:40].decode(errors="replace")
    return f"{value:g}" if isinstance(value, float) else str(value)
