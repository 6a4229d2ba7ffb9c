"""Taking what a model has learned out of it. What is left is called the stripped model until it is packed as a twin."""

import hashlib
import math
from pathlib import Path

import numpy as np

from ..workload import proto, tensors
from ..workload.facts import declare_tables
from ..workload.flow import Flow
from ..workload.learned import SMALL, LearnedValues
from ..workload.model import Model, parse
from . import forests, recipes
from .archive import (
    MOST_GRAPH_BYTES,
    NoTwin,
    pack,
    require_no_compiled_code,
    require_small,
    strip_annotations,
    unpack,
)
from .attributes import make_up_attributes
from .statistics import Summariser

_READERS_OF_A_QUANTISED_BIAS = ("DequantizeLinear", "QLinearConv", "QGemm")
_TYPES_THAT_ARE_NO_WEIGHTS = ("int64", "uint32", "uint64", "bool")
_LEAST_DENORMAL_SHARE = 0.005  # A smaller share of denormal weights is no part of a twin's structure.
# A Constant node can hold one plain value, or a list of them. For each such attribute, this has its field for one
# value, and the type and the field of a tensor that holds the same.
_PLAIN_CONSTANTS = {
    "value_float": ("f", proto.TensorProto.FLOAT, "float_data"),
    "value_int": ("i", proto.TensorProto.INT64, "int64_data"),
    "value_string": ("s", proto.TensorProto.STRING, "string_data"),
}


def make_twin(model: Model, read_features: forests.FeatureReader, exact: bool = False) -> bytes:
    """Make the twin, or raise NoTwin.

    An exact twin loses only its large weights, and keeps small tensors, tables, text and attributes.
    """
    if model.signature is None:
        raise NoTwin("an .ort file cannot be taken apart")
    folder = model.path.parent
    stripped = parse(model.path)
    require_no_compiled_code(stripped)
    declare_tables(stripped)  # This is done now, since shapes are never inferred from a stored file.
    strip_annotations(stripped)
    _constants_to_tensors(stripped)

    learned = LearnedValues(stripped, folder)
    summariser = Summariser(folder)
    done = proto.MessageSet()  # These hold nothing learned any more.
    if not exact:
        _renumber_sparse_tensors(stripped, done)
        forests.replace_thresholds_by_shares(stripped, model, read_features, done)
        make_up_attributes(stripped, learned, summariser, done)
    for name, tensor in proto.tensors(stripped):
        must_go = _is_large_weight(name, tensor, learned.flow) if exact else learned.in_tensor(name, tensor)
        if must_go and tensor not in done:
            recipe = summariser.recipe_for(tensor, as_one_value=_is_channel_scales(name, tensor, learned.flow))
            recipes.write_recipe(tensor, recipe)
            tensors.clear(tensor)
        elif proto.external_info(tensor):
            _bring_inline(tensor, folder)
    _match_bias_scales(stripped, learned.flow)
    return pack(stripped)


def has_made_up_values(twin: bytes, beside: Model) -> bool:
    """Whether anything was taken out of the model. If not, the twin computes just what the model does."""
    stripped = unpack(twin, beside)
    holders = [*proto.messages(stripped, "TensorProto"), *proto.messages(stripped, "AttributeProto")]
    return any(holder.doc_string for holder in holders)


def structure(twin: bytes, beside: Model) -> str:
    """Return a digest that retraining leaves as it is, unless it changes the share of denormal weights."""
    stripped = unpack(twin, beside)
    for _, tensor in proto.tensors(stripped):
        if tensor.doc_string:
            share = recipes.read_recipe(tensor).denormal
            tensor.doc_string = f"{share:.2f}" if share >= _LEAST_DENORMAL_SHARE else ""
    for attribute in proto.messages(stripped, "AttributeProto"):
        if attribute.doc_string:  # Its values are made up, so only their number counts.
            count = len(attribute.floats) + len(attribute.ints) + len(attribute.strings)
            attribute.CopyFrom(type(attribute)(name=attribute.name, i=count))
    return hashlib.sha256(stripped.SerializeToString(deterministic=True)).hexdigest()


def _constants_to_tensors(stripped: proto.ModelProto) -> None:
    """Have every Constant node hold a tensor, so that one rule serves them all."""
    for node in proto.nodes(stripped):
        if node.op_type != "Constant":
            continue
        for attribute in node.attribute:
            singular = attribute.name.removesuffix("s")
            if singular not in _PLAIN_CONSTANTS or attribute.ref_attr_name:
                continue
            field_of_one, data_type, tensor_field = _PLAIN_CONSTANTS[singular]
            tensor = proto.TensorProto(data_type=data_type)
            if attribute.name == singular:
                values = [getattr(attribute, field_of_one)]
            else:
                values = [*attribute.floats, *attribute.ints, *attribute.strings]
                tensor.dims.append(len(values))
            getattr(tensor, tensor_field).extend(values)
            attribute.CopyFrom(type(attribute)(name="value", type=attribute.TENSOR, t=tensor))


def _renumber_sparse_tensors(stripped: proto.ModelProto, done: proto.MessageSet) -> None:
    """Replace the indices, since which values were pruned is learned too. They must be in order, so they count up."""
    for sparse in proto.messages(stripped, "SparseTensorProto"):
        count = math.prod(sparse.values.dims)
        indices = np.arange(count, dtype="<i8").tobytes()
        sparse.indices.CopyFrom(proto.TensorProto(data_type=proto.TensorProto.INT64, dims=[count], raw_data=indices))
        done.add(sparse.indices)


def _is_large_weight(name: str, tensor: proto.TensorProto, flow: Flow) -> bool:
    if math.prod(tensor.dims) <= SMALL or proto.type_name(tensor.data_type) in _TYPES_THAT_ARE_NO_WEIGHTS:
        return False
    if tensor.data_type == proto.TensorProto.INT32:  # It holds indices, unless it is a quantised bias.
        readers = flow.readers.get(name, [])
        return bool(name and readers) and all(node.op_type in _READERS_OF_A_QUANTISED_BIAS for node, _ in readers)
    return tensors.storage_type(tensor) is not None and not flow.steers(name)


def _is_channel_scales(name: str, tensor: proto.TensorProto, flow: Flow) -> bool:
    """Whether it has a quantisation scale for each channel. In a twin these are all equal, so that biases can match."""
    if not name or len(tensor.dims) != 1:
        return False
    quantisers = ("DequantizeLinear", "QuantizeLinear")
    return any(node.op_type in quantisers and position == 1 for node, position in flow.reached_by(name))


def _match_bias_scales(stripped: proto.ModelProto, flow: Flow) -> None:
    """Make each bias's scale the input's times the weight's. The runtime fuses a quantised node only then."""
    stored = dict(proto.tensors(stripped))
    scale_names = {node.output[0]: node.input[1] for node in flow.nodes if node.op_type == "DequantizeLinear"}
    for node in flow.nodes:
        if node.op_type not in ("Conv", "ConvTranspose", "Gemm"):
            continue
        names = [scale_names[operand] for operand in node.input if operand in scale_names]
        if len(names) != 3 or not all(name in stored for name in names):
            continue
        input_scale, weight_scale, bias_scale = (stored[name] for name in names)
        if bias_scale.doc_string:
            recipe = recipes.read_recipe(bias_scale)
            recipe.quantiles = [_first_value(input_scale) * _first_value(weight_scale)]
            recipes.write_recipe(bias_scale, recipe)


def _first_value(tensor: proto.TensorProto) -> float:
    """Return the value that a tensor of the stripped model will have once it is refilled."""
    if tensor.doc_string:
        return float(recipes.read_recipe(tensor).quantiles[0])
    return float(tensors.read_numbers(tensor, Path())[0])


def _bring_inline(tensor: proto.TensorProto, folder: Path) -> None:
    """Move external data that stays into the model itself, since a twin is one file."""
    require_small(proto.tensor_bytes(tensor), MOST_GRAPH_BYTES)
    data = tensors.read_stored(tensor, folder).tobytes()
    tensors.clear(tensor)
    tensor.raw_data = data
