"""Writing a twin out as a model with random weights."""

import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..units import size
from ..workload import proto
from ..workload.facts import gather_facts
from ..workload.fills import Array
from ..workload.flow import Flow
from ..workload.model import Model
from ..workload.signature import read_signature
from ..workload.skeleton import field_start
from . import forests, recipes
from .archive import NoTwin, invalid, require_plain, strip_annotations, unpack
from .recipes import Recipe

_LEAST_WEIGHT_LIMIT = 2**30
_WEIGHT_LIMIT_FACTOR = 16  # A twin may expand to this many times the model that it is paired with.
_ALIGNMENT = 2**16  # The runtime maps external data only at such offsets.
_DATA_FILE = "weights.data"


def refill(twin: bytes, folder: Path, beside: Model, read_features: forests.FeatureReader) -> Model:
    """Write the model into `folder`. Nothing in the twin decides where."""
    skeleton = unpack(twin, beside)
    require_plain(skeleton)
    stored = [tensor for _, tensor in proto.tensors(skeleton)]
    if any(proto.external_info(tensor) or min(tensor.dims, default=0) < 0 for tensor in stored):
        raise invalid("it names a file, or a negative size")
    emptied = [(tensor, recipes.of_tensor(tensor)) for tensor in stored if tensor.doc_string]
    _require_room(emptied, skeleton.ByteSize(), beside, folder)

    unrouted = forests.unrouted(skeleton)
    strip_annotations(skeleton)
    try:
        signature = read_signature(skeleton.graph)
        facts = gather_facts(skeleton)
    except TypeError:
        raise invalid("it has a name that is not text") from None
    has_external_data = any(recipe.field == "external" for _, recipe in emptied)
    model = Model(
        path=folder / "twin.onnx",
        external=(folder / _DATA_FILE,) if has_external_data else (),
        signature=signature,
        facts=facts,
        weight_bytes=sum(map(proto.tensor_bytes, stored)),
        node_count=sum(1 for _ in proto.nodes(skeleton)),
    )
    _write(skeleton, _fill(skeleton, emptied, folder), model.path)
    if unrouted:
        forests.route(model, read_features)
    return model


def work_depends_on_weights(twin: bytes, beside: Model) -> bool:
    """Such a twin stands for its model only on the inputs on which the two were seen to do the same work."""
    skeleton = unpack(twin, beside)
    made_up = {name for name, tensor in proto.tensors(skeleton) if name and tensor.doc_string}
    for node in proto.nodes(skeleton):
        if any(attribute.doc_string for attribute in node.attribute):
            made_up.update(node.output)
    return bool(made_up) and Flow(skeleton, function_bodies=True).work_depends_on(made_up)


def _require_room(
    emptied: Sequence[tuple[proto.TensorProto, Recipe]], graph_bytes: int, beside: Model, folder: Path
) -> None:
    inline = graph_bytes
    external = 0
    for tensor, recipe in emptied:
        if recipe.field == "external":
            external += proto.tensor_bytes(tensor) + _ALIGNMENT
        elif recipe.field == "string_data":
            inline += math.prod(tensor.dims) * (8 + int(float(recipe.quantiles[0])))
        else:
            inline += proto.tensor_bytes(tensor)
    total = inline + external
    allowed = max(_LEAST_WEIGHT_LIMIT, _WEIGHT_LIMIT_FACTOR * beside.file_bytes)
    if total > allowed or inline >= 2**31:
        raise NoTwin(f"its twin would expand to {size(min(total, 2**80))}, over the limit of {size(allowed)}")
    if total > shutil.disk_usage(folder).free:
        raise NoTwin(f"its twin needs {size(total)} in the temporary folder, which has less")


def _fill(
    skeleton: proto.ModelProto, emptied: Sequence[tuple[proto.TensorProto, Recipe]], folder: Path
) -> list[Iterator[Array] | None]:
    """Fill the tensors. The raw data of the main graph's initializers is returned instead, still to be drawn."""
    initializers = list(skeleton.graph.initializer)
    streamed: dict[int, Iterator[Array] | None] = dict.fromkeys(map(id, initializers))
    with (folder / _DATA_FILE).open("wb") as data:
        for seed, (tensor, recipe) in enumerate(emptied):
            if recipe.field == "raw_data" and id(tensor) in streamed:
                streamed[id(tensor)] = recipes.generate(tensor, recipe, seed)
            elif recipe.field == "external":
                length = proto.tensor_bytes(tensor)
                offset = data.seek(-data.tell() % (_ALIGNMENT if length > 2**20 else 64), 1)
                data.writelines(chunk.data for chunk in recipes.generate(tensor, recipe, seed))
                tensor.data_location = proto.TensorProto.EXTERNAL
                for key, value in (("location", _DATA_FILE), ("offset", offset), ("length", length)):
                    tensor.external_data.add(key=key, value=str(value))
            else:
                recipes.fill_inline(tensor, recipe, seed)
    return list(streamed.values())


def _write(skeleton: proto.ModelProto, raw: Sequence[Iterator[Array] | None], path: Path) -> None:
    """`raw` has each initializer's data, which goes straight to the file: protobuf would copy it several times."""
    heads = [tensor.SerializeToString() for tensor in skeleton.graph.initializer]
    lengths = [proto.tensor_bytes(tensor) if data else 0 for tensor, data in zip(skeleton.graph.initializer, raw)]
    for at, (head, data, length) in enumerate(zip(heads, raw, lengths)):
        head += field_start(proto.TensorProto.RAW_DATA_FIELD_NUMBER, length) if data else b""
        heads[at] = field_start(skeleton.graph.INITIALIZER_FIELD_NUMBER, len(head) + length) + head
    rest = proto.ModelProto()
    rest.CopyFrom(skeleton)
    rest.graph.ClearField("initializer")
    with path.open("wb") as stream:
        # A message that comes twice is merged.
        stream.write(rest.SerializeToString())
        stream.write(field_start(rest.GRAPH_FIELD_NUMBER, sum(map(len, heads)) + sum(lengths)))
        for head, data in zip(heads, raw):
            stream.write(head)
            stream.writelines(chunk.data for chunk in data or ())
