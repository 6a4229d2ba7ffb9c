"""A twin: a model's graph without its weights, as an xz-compressed ModelProto.

A tensor whose values were removed keeps its name, type and shape, and carries its recipe in its doc_string.
"""

import hashlib
import lzma
import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from google.protobuf.message import DecodeError

from ..errors import OrtPerfError
from ..units import size
from ..workload import proto
from ..workload.facts import declare_tables, gather_facts
from ..workload.fills import Array
from ..workload.flow import Flow
from ..workload.model import Model, parse
from ..workload.signature import read_signature
from . import weights
from .file import MOST_TWIN_BYTES

_KEPT_ELEMENTS = 64
MOST_GRAPH_BYTES = 64 * 2**20
MOST_NODES = 1_000_000
_LEAST_GRAPH_LIMIT = 8 * 2**20
_LEAST_WEIGHT_LIMIT = 2**30
_WEIGHT_LIMIT_FACTOR = 16  # times the weights of the model that the twin is paired with
_ALIGNMENT = 2**16  # the runtime maps external data only at such offsets
_DATA_FILE = "weights.data"
_BIAS_READERS = ("DequantizeLinear", "QLinearConv", "QGemm")


class NoTwin(OrtPerfError):
    """The reason why a model has no usable twin."""


def make_twin(model: Model) -> bytes:
    if model.signature is None:
        raise NoTwin("an .ort file cannot be taken apart")
    skeleton = parse(model.path)
    _require_plain(skeleton)
    declare_tables(skeleton)  # now, since shapes are not inferred from a stored file
    _strip_annotations(skeleton)
    _lists_to_tensors(skeleton)
    flow = Flow(skeleton, bodies=True)
    for name, tensor in proto.tensors(skeleton):
        if math.prod(tensor.dims) > _KEPT_ELEMENTS and _is_weight(name, tensor, flow):
            recipe = weights.summarise(tensor, model.path.parent, _is_channel_scales(name, tensor, flow))
            tensor.doc_string = msgspec.json.encode(recipe).decode()
            weights.clear(tensor)
        elif proto.external_info(tensor):
            _require_small(proto.tensor_bytes(tensor), MOST_GRAPH_BYTES)
            data = weights.read_external(tensor, model.path.parent, 0, proto.tensor_bytes(tensor))
            weights.clear(tensor)
            tensor.raw_data = data
    _require_small(skeleton.ByteSize(), MOST_GRAPH_BYTES)
    packed = lzma.compress(skeleton.SerializeToString(deterministic=True))
    _require_small(len(packed), MOST_TWIN_BYTES)
    return packed


def has_recipes(twin: bytes) -> bool:
    return any(tensor.doc_string for _, tensor in proto.tensors(_unpack(twin)))


def structure(twin: bytes, beside: Model) -> str:
    """A digest that retraining leaves as it is, unless it changes the share of denormal weights."""
    skeleton = _unpack(twin, _allowance(beside))
    flow = Flow(skeleton, bodies=True)
    for name, tensor in proto.tensors(skeleton):
        if _is_weight(name, tensor, flow):
            weights.clear(tensor)
            share = _recipe(tensor).denormal if tensor.doc_string else 0
            tensor.doc_string = f"{share:.2f}" if share >= 0.005 else ""
    return hashlib.sha256(skeleton.SerializeToString(deterministic=True)).hexdigest()


def refill(twin: bytes, folder: Path, beside: Model) -> Model:
    """Write a model with random weights. Nothing in the twin decides where."""
    model_bytes = sum(file.stat().st_size for file in beside.files)
    skeleton = _unpack(twin, _allowance(beside))
    _require_plain(skeleton)
    own, stored = list(skeleton.graph.initializer), [tensor for _, tensor in proto.tensors(skeleton)]
    if any(proto.external_info(tensor) or min(tensor.dims, default=0) < 0 for tensor in stored):
        raise _invalid("it names a file, or a negative size")
    recipes = [(tensor, _recipe(tensor)) for tensor in stored if tensor.doc_string]
    total = sum(proto.tensor_bytes(tensor) for tensor, _ in recipes)
    inline = sum(proto.tensor_bytes(tensor) for tensor, recipe in recipes if recipe.field != "external")
    allowed = max(_LEAST_WEIGHT_LIMIT, _WEIGHT_LIMIT_FACTOR * model_bytes)
    if total > allowed or inline >= 2**31 - skeleton.ByteSize():
        raise NoTwin(f"its twin would expand to {size(min(total, 2**80))}, over the limit of {size(allowed)}")
    if total + _ALIGNMENT * len(recipes) > shutil.disk_usage(folder).free:
        raise NoTwin(f"its twin needs {size(total)} in the temporary folder, which has less")

    weight_bytes = sum(map(proto.tensor_bytes, stored))
    _strip_annotations(skeleton)
    try:
        described = read_signature(skeleton.graph), gather_facts(skeleton)
    except TypeError:
        raise _invalid("it has a name that is not text") from None
    node_count = sum(1 for _ in proto.nodes(skeleton))
    streamed = {id(tensor) for tensor in own}
    late = {}
    with (folder / _DATA_FILE).open("wb") as data:
        for seed, (tensor, recipe) in enumerate(recipes):
            if recipe.field == "raw_data" and id(tensor) in streamed:
                late[id(tensor)] = weights.generate(tensor, recipe, seed)
            elif recipe.field != "external":
                weights.fill_inline(tensor, recipe, seed)
            else:
                length = proto.tensor_bytes(tensor)
                offset = data.seek(-data.tell() % (_ALIGNMENT if length > 2**20 else 64), 1)
                data.writelines(chunk.data for chunk in weights.generate(tensor, recipe, seed))
                tensor.data_location = proto.TensorProto.EXTERNAL
                for key, value in (("location", _DATA_FILE), ("offset", offset), ("length", length)):
                    tensor.external_data.add(key=key, value=str(value))
    path = folder / "twin.onnx"
    _write(skeleton, [late.get(id(tensor)) for tensor in own], path)
    external = (folder / _DATA_FILE,) if any(recipe.field == "external" for _, recipe in recipes) else ()
    return Model(path, external, *described, weight_bytes, node_count)


def _write(skeleton: proto.ModelProto, raw: Sequence[Iterator[Array] | None], path: Path) -> None:
    """`raw` has each initializer's data, which goes straight to the file: protobuf would copy it several times."""
    heads = [tensor.SerializeToString() for tensor in skeleton.graph.initializer]
    lengths = [proto.tensor_bytes(tensor) if data else 0 for tensor, data in zip(skeleton.graph.initializer, raw)]
    for at, (head, data, length) in enumerate(zip(heads, raw, lengths)):
        head += weights.field_start(proto.TensorProto.RAW_DATA_FIELD_NUMBER, length) if data else b""
        heads[at] = weights.field_start(skeleton.graph.INITIALIZER_FIELD_NUMBER, len(head) + length) + head
    rest = proto.ModelProto()
    rest.CopyFrom(skeleton)
    rest.graph.ClearField("initializer")
    with path.open("wb") as stream:
        # A message that comes twice is merged.
        stream.write(rest.SerializeToString())
        stream.write(weights.field_start(rest.GRAPH_FIELD_NUMBER, sum(map(len, heads)) + sum(lengths)))
        for head, data in zip(heads, raw):
            stream.write(head)
            stream.writelines(chunk.data for chunk in data or ())


def _is_weight(name: str, tensor: proto.TensorProto, flow: Flow) -> bool:
    if tensor.data_type == proto.TensorProto.INT32:  # indices, unless it is a quantised bias
        readers = flow.readers.get(name, [])
        return bool(name and readers) and all(node.op_type in _BIAS_READERS for node, _ in readers)
    return weights.unit_of(tensor) is not None and not flow.steers(name)


def _is_channel_scales(name: str, tensor: proto.TensorProto, flow: Flow) -> bool:
    """The runtime fuses a quantised node only if its bias's scales are the input's times the weight's."""
    readers = flow.reached(name) if name and len(tensor.dims) == 1 else ()
    return any(node.op_type in ("DequantizeLinear", "QuantizeLinear") and slot == 1 for node, slot in readers)


def _lists_to_tensors(model: proto.ModelProto) -> None:
    """A Constant can hold its weights as a plain list."""
    for item in (item for node in proto.nodes(model) if node.op_type == "Constant" for item in node.attribute):
        if item.name == "value_floats" and len(item.floats) > _KEPT_ELEMENTS:
            item.t.CopyFrom(proto.TensorProto(data_type=item.t.FLOAT, dims=[len(item.floats)], float_data=item.floats))
            item.name, item.type = "value", item.TENSOR
            item.ClearField("floats")


def _strip_annotations(model: proto.ModelProto) -> None:
    """They can hold source paths, stack traces and vocabularies, and do no work."""
    graphs = list(proto.graphs(model))
    values = [item for graph in graphs for item in (*graph.input, *graph.output, *graph.value_info)]
    nodes = list(proto.nodes(model))
    parts: list[Any] = [model, *model.functions, *graphs, *values, *nodes, *(t for _, t in proto.tensors(model))]
    for part in [*parts, *(item for node in nodes for item in node.attribute)]:
        for field in ("doc_string", "metadata_props", "producer_name", "producer_version", "model_version"):
            if field in part.DESCRIPTOR.fields_by_name:
                part.ClearField(field)
    model.ClearField("training_info")
    for graph in graphs:
        graph.name = "twin"


def _require_plain(model: proto.ModelProto) -> None:
    # Such nodes hold compiled code or name files.
    if any(node.op_type in ("EPContext", "Snpe", "PyOp") for node in proto.nodes(model)):
        raise NoTwin("it holds precompiled code")


def _require_small(count: int, most: int) -> None:
    if count > most:
        raise NoTwin(f"even without its weights it is {size(count)}, over the limit of {size(most)}")


def _allowance(beside: Model) -> int:
    """Parsing can take many times a graph's size in memory, so a small model's twin may be only small."""
    return min(MOST_GRAPH_BYTES, max(_LEAST_GRAPH_LIMIT, 2 * sum(file.stat().st_size for file in beside.files)))


def _unpack(twin: bytes, most: int = MOST_GRAPH_BYTES) -> proto.ModelProto:
    skeleton = proto.ModelProto()
    try:
        unpacker = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=2 * MOST_GRAPH_BYTES)
        data = unpacker.decompress(twin, most + 1)
        if len(data) > most:
            raise NoTwin(f"its twin's graph is over the limit of {size(most)}")
        if not unpacker.eof:
            raise _invalid("it is cut short")
        skeleton.ParseFromString(data)
    except (lzma.LZMAError, DecodeError):
        raise _invalid("it is not a compressed model") from None
    if len(skeleton.graph.node) + len(skeleton.graph.initializer) > MOST_NODES:
        raise _invalid(f"it has over {MOST_NODES:,} nodes and tensors")
    return skeleton


def _recipe(tensor: proto.TensorProto) -> weights.Recipe:
    try:
        recipe = msgspec.json.decode(tensor.doc_string, type=weights.Recipe)
        for value in recipe.quantiles:
            float(value)
    except (msgspec.DecodeError, ValueError):
        raise _invalid("a tensor's recipe cannot be read") from None
    unit = weights.unit_of(tensor)
    if unit is None or {"float_data": "<f4", "double_data": "<f8"}.get(recipe.field, unit) != unit:
        raise _invalid("a tensor's recipe does not suit its type")
    return recipe


def _invalid(cause: str) -> OrtPerfError:
    return OrtPerfError(
        f"the twin is not valid: {cause}. Restore it from git, or record it again with --ortperf-update."
    )
