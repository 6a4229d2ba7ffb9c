"""Writing a twin out as a model with random weights."""

import math
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..units import size
from ..workload import proto
from ..workload.flow import Flow
from ..workload.model import PROTOBUF_LIMIT, Model, describe
from ..workload.skeleton import field_start
from . import forests, recipes
from .archive import NoTwin, invalid, require_no_compiled_code, strip_annotations, unpack
from .recipes import Recipe

# A twin may expand to this many bytes, or to this many times the model that it is paired with.
_ALWAYS_ALLOWED_BYTES = 2**30
_ALLOWED_FACTOR = 16
# The runtime maps a large tensor from its file only at a multiple of this offset. Small ones are read in any case.
_MAPPING_ALIGNMENT = 2**16
_LARGEST_UNMAPPED_BYTES = 2**20
_PLAIN_ALIGNMENT = 64
_DATA_FILE = "weights.data"


class _Emptied(NamedTuple):
    """A tensor whose values were removed. Its seed is its number among those tensors."""

    tensor: proto.TensorProto
    recipe: Recipe
    seed: int


def refill(twin: bytes, folder: Path, beside: Model, read_features: forests.FeatureReader) -> Model:
    """Write the model into `folder`. The twin may come from a stranger, so nothing in it decides where files go.

    `beside` is the model under test, whose size sets the limits.
    """
    stripped = unpack(twin, beside)
    require_no_compiled_code(stripped)
    stored = [tensor for _, tensor in proto.tensors(stripped)]
    if any(proto.external_info(tensor) or min(tensor.dims, default=0) < 0 for tensor in stored):
        raise invalid("it names a file, or a negative size")
    with_recipes = [tensor for tensor in stored if tensor.doc_string]
    emptied = [_Emptied(tensor, recipes.read_recipe(tensor), seed) for seed, tensor in enumerate(with_recipes)]
    _require_room(emptied, stripped.ByteSize(), beside, folder)

    needs_thresholds = forests.holds_shares(stripped)  # The mark for this is one of the annotations.
    strip_annotations(stripped)
    has_external_data = any(item.recipe.field == "external" for item in emptied)
    try:
        model = describe(stripped, folder / "twin.onnx", (folder / _DATA_FILE,) if has_external_data else ())
    except TypeError:
        raise invalid("it has a name that is not text") from None
    _fill_and_write(stripped, emptied, model.path)
    if needs_thresholds:
        forests.replace_shares_by_thresholds(model, read_features)
    return model


def work_depends_on_weights(twin: bytes, beside: Model) -> bool:
    """Whether the twin's made-up values can decide how much work it does.

    Such a twin stands for its model only on the inputs on which the two were seen to do the same work.
    """
    stripped = unpack(twin, beside)
    made_up = {name for name, tensor in proto.tensors(stripped) if name and tensor.doc_string}
    flow = Flow(stripped)
    for node in flow.nodes:  # Only these have the names that a function's values get in each call.
        if any(attribute.doc_string or attribute.t.doc_string for attribute in node.attributes.values()):
            made_up.update(node.output)
    return bool(made_up) and flow.work_depends_on(made_up)


def _require_room(emptied: Sequence[_Emptied], graph_bytes: int, beside: Model, folder: Path) -> None:
    inline = graph_bytes
    external = 0
    for tensor, recipe, _ in emptied:
        if recipe.field == "external":
            external += proto.tensor_bytes(tensor) + _MAPPING_ALIGNMENT
        elif recipe.field == "string_data":
            inline += math.prod(tensor.dims) * (recipe.string_length + 8)  # Each string has a tag and a length too.
        else:
            inline += proto.tensor_bytes(tensor)
    total = inline + external
    allowed = max(_ALWAYS_ALLOWED_BYTES, _ALLOWED_FACTOR * beside.file_bytes)
    if total > allowed or inline >= PROTOBUF_LIMIT:
        shown = min(total, 2**80)  # A forged size may be too large for a float.
        raise NoTwin(f"its twin would expand to {size(shown)}, over the limit of {size(allowed)}")
    if total > shutil.disk_usage(folder).free:
        raise NoTwin(f"its twin needs {size(total)} in the temporary folder, which has less")


def _fill_and_write(stripped: proto.ModelProto, emptied: Sequence[_Emptied], path: Path) -> None:
    """The raw data of the main graph's initializers goes straight to the file, since protobuf would copy it often."""
    initializers = list(stripped.graph.initializer)
    initializer_ids = set(map(id, initializers))
    streamed: dict[int, _Emptied] = {}
    with path.with_name(_DATA_FILE).open("wb") as data_file:
        for item in emptied:
            if item.recipe.field == "raw_data" and id(item.tensor) in initializer_ids:
                streamed[id(item.tensor)] = item
            elif item.recipe.field == "external":
                _append_external_data(item, data_file)
            else:
                recipes.fill_inline(item.tensor, item.recipe, item.seed)
    stripped.graph.ClearField("initializer")
    with path.open("wb") as stream:
        stream.write(stripped.SerializeToString())
        for tensor in initializers:
            _append_initializer(tensor, streamed.get(id(tensor)), stream)


def _append_external_data(item: _Emptied, data_file: BinaryIO) -> None:
    length = proto.tensor_bytes(item.tensor)
    alignment = _MAPPING_ALIGNMENT if length > _LARGEST_UNMAPPED_BYTES else _PLAIN_ALIGNMENT
    padding = -data_file.tell() % alignment
    offset = data_file.seek(padding, os.SEEK_CUR)
    data_file.writelines(recipes.draw(*item))
    proto.set_external(item.tensor, location=_DATA_FILE, offset=offset, length=length)


def _append_initializer(tensor: proto.TensorProto, streamed: _Emptied | None, stream: BinaryIO) -> None:
    """Write a graph that has only this initializer. protobuf merges it into the graph that the file already has."""
    head = tensor.SerializeToString()
    raw_bytes = 0
    if streamed:
        raw_bytes = proto.tensor_bytes(tensor)
        head += field_start(proto.TensorProto.RAW_DATA_FIELD_NUMBER, raw_bytes)
    for number in (proto.GraphProto.INITIALIZER_FIELD_NUMBER, proto.ModelProto.GRAPH_FIELD_NUMBER):
        head = field_start(number, len(head) + raw_bytes) + head
    stream.write(head)
    if streamed:
        stream.writelines(recipes.draw(*streamed))
