"""Taking what a model has learned out of it."""

import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np

from ..workload import proto, tensors
from ..workload.facts import declare_tables
from ..workload.flow import Flow
from ..workload.learned import SMALL, LearnedValues
from ..workload.model import Model, parse
from . import forests, recipes
from .archive import MOST_GRAPH_BYTES, NoTwin, pack, require_plain, require_small, strip_annotations, unpack
from .attributes import make_up_attributes
from .statistics import Summariser

_BIAS_READERS = ("DequantizeLinear", "QLinearConv", "QGemm")
_NOT_WEIGHTS = ("int64", "uint32", "uint64", "bool")
# The attributes in which a Constant can hold plain values: the attribute's field, and the tensor's type and field.
_PLAIN_CONSTANTS = {
    "value_float": ("f", proto.TensorProto.FLOAT, "float_data"),
    "value_floats": ("floats", proto.TensorProto.FLOAT, "float_data"),
    "value_int": ("i", proto.TensorProto.INT64, "int64_data"),
    "value_ints": ("ints", proto.TensorProto.INT64, "int64_data"),
    "value_string": ("s", proto.TensorProto.STRING, "string_data"),
    "value_strings": ("strings", proto.TensorProto.STRING, "string_data"),
}


def make_twin(model: Model, read_features: forests.FeatureReader, exact: bool = False) -> bytes:
    """An exact twin loses only its large weights, and keeps small tensors, tables, text and attributes."""
    if model.signature is None:
        raise NoTwin("an .ort file cannot be taken apart")
    folder = model.path.parent
    skeleton = parse(model.path)
    require_plain(skeleton)
    declare_tables(skeleton)  # This is done now, since shapes are never inferred from a stored file.
    strip_annotations(skeleton)
    _constants_to_tensors(skeleton)
    learned = LearnedValues(skeleton, folder)
    summariser = Summariser(folder)
    kept: dict[int, Any] = {}  # By id. Holding each message keeps its id from being reused.
    if not exact:
        _renumber_sparse_tensors(skeleton)
        kept = forests.hide_splits(skeleton, model, read_features)
        kept |= {id(sparse.indices): sparse.indices for sparse in proto.messages(skeleton, "SparseTensorProto")}
        make_up_attributes(skeleton, learned, summariser, kept)
    for name, tensor in proto.tensors(skeleton):
        removed = _is_large_weight(name, tensor, learned.flow) if exact else learned.in_tensor(name, tensor)
        if removed and id(tensor) not in kept:
            recipe = summariser.of_tensor(tensor, as_one_value=_is_channel_scales(name, tensor, learned.flow))
            recipes.write_into(tensor, recipe)
            tensors.clear(tensor)
        elif proto.external_info(tensor):
            _bring_inline(tensor, folder)
    _match_bias_scales(skeleton, learned.flow)
    return pack(skeleton)


def has_recipes(twin: bytes, beside: Model) -> bool:
    skeleton = unpack(twin, beside)
    holders = [*proto.messages(skeleton, "TensorProto"), *proto.messages(skeleton, "AttributeProto")]
    return any(holder.doc_string for holder in holders)


def structure(twin: bytes, beside: Model) -> str:
    """A digest that retraining leaves as it is, unless it changes the share of denormal weights."""
    skeleton = unpack(twin, beside)
    for _, tensor in proto.tensors(skeleton):
        if tensor.doc_string:
            share = recipes.of_tensor(tensor).denormal
            tensor.doc_string = f"{share:.2f}" if share >= 0.005 else ""
    for attribute in proto.messages(skeleton, "AttributeProto"):
        if attribute.doc_string:
            count = len(attribute.floats) + len(attribute.ints) + len(attribute.strings)
            attribute.CopyFrom(type(attribute)(name=attribute.name, i=count))
    return hashlib.sha256(skeleton.SerializeToString(deterministic=True)).hexdigest()


def _renumber_sparse_tensors(skeleton: proto.ModelProto) -> None:
    """Which values were pruned is learned too. The indices must be in order, so they count up."""
    for sparse in proto.messages(skeleton, "SparseTensorProto"):
        count = math.prod(sparse.values.dims)
        indices = np.arange(count, dtype="<i8").tobytes()
        sparse.indices.CopyFrom(proto.TensorProto(data_type=proto.TensorProto.INT64, dims=[count], raw_data=indices))


def _is_large_weight(name: str, tensor: proto.TensorProto, flow: Flow) -> bool:
    if math.prod(tensor.dims) <= SMALL or proto.type_name(tensor.data_type) in _NOT_WEIGHTS:
        return False
    if tensor.data_type == proto.TensorProto.INT32:  # It holds indices, unless it is a quantised bias.
        readers = flow.readers.get(name, [])
        return bool(name and readers) and all(node.op_type in _BIAS_READERS for node, _ in readers)
    return tensors.storage_type(tensor) is not None and not flow.steers(name)


def _is_channel_scales(name: str, tensor: proto.TensorProto, flow: Flow) -> bool:
    readers = flow.reached_by(name) if name and len(tensor.dims) == 1 else ()
    return any(node.op_type in ("DequantizeLinear", "QuantizeLinear") and slot == 1 for node, slot in readers)


def _match_bias_scales(skeleton: proto.ModelProto, flow: Flow) -> None:
    """The runtime fuses a quantised node only if its bias's scale is the input's times the weight's."""
    stored = dict(proto.tensors(skeleton))
    scale_of = {node.output[0]: node.input[1] for node in flow.nodes if node.op_type == "DequantizeLinear"}
    for node in flow.nodes:
        scales = [stored.get(scale_of.get(name, "")) for name in node.input if name in scale_of]
        if node.op_type not in ("Conv", "ConvTranspose", "Gemm") or len(scales) != 3:
            continue
        of_input, of_weight, of_bias = scales
        if of_input is not None and of_weight is not None and of_bias is not None and of_bias.doc_string:
            recipe = recipes.of_tensor(of_bias)
            recipe.quantiles = [_first_value(of_input) * _first_value(of_weight)]
            recipes.write_into(of_bias, recipe)


def _first_value(tensor: proto.TensorProto) -> float:
    if tensor.doc_string:
        return float(recipes.of_tensor(tensor).quantiles[0])
    return float(tensors.as_numbers(tensor, tensors.read_stored(tensor, Path()))[0])


def _bring_inline(tensor: proto.TensorProto, folder: Path) -> None:
    require_small(proto.tensor_bytes(tensor), MOST_GRAPH_BYTES)
    data = tensors.read_stored(tensor, folder).tobytes()
    tensors.clear(tensor)
    tensor.raw_data = data


def _constants_to_tensors(model: proto.ModelProto) -> None:
    """Then one rule serves every constant, however it was written."""
    for node in proto.nodes(model):
        for attribute in node.attribute:
            if node.op_type != "Constant" or attribute.name not in _PLAIN_CONSTANTS or attribute.ref_attr_name:
                continue
            source, data_type, target = _PLAIN_CONSTANTS[attribute.name]
            held = getattr(attribute, source)
            tensor = proto.TensorProto(data_type=data_type)
            if attribute.name.endswith("s"):
                tensor.dims.append(len(held))
                getattr(tensor, target).extend(held)
            else:
                getattr(tensor, target).append(held)
            attribute.CopyFrom(type(attribute)(name="value", type=attribute.TENSOR, t=tensor))
