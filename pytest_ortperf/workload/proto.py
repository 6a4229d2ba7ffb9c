"""ONNX's protobuf messages, and ways to walk them.

`import onnx` can take longer than a whole measurement, nearly all of it in ml_dtypes. The generated message
module needs only protobuf, so it is loaded by itself where that yields the very classes that onnx will use.
"""

import functools
import importlib
import importlib.util
import math
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from google.protobuf.internal import api_implementation

__all__ = ["GraphProto", "ModelProto", "NodeProto", "TensorProto", "TypeProto"]


def _load_message_module() -> Any:
    package = None if "onnx" in sys.modules else importlib.util.find_spec("onnx")
    if package and package.origin and api_implementation.Type() == "upb":
        file = Path(package.origin).with_name("onnx_ml_pb2.py")
        spec = importlib.util.spec_from_file_location("_ortperf_onnx_messages", file)
        if spec and spec.loader and file.exists():
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    return importlib.import_module("onnx")


if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto
else:
    _module = _load_message_module()
    GraphProto, ModelProto, NodeProto, TensorProto, TypeProto = (getattr(_module, name) for name in __all__)

# These are the bits of the element types whose names do not tell them rightly. A string counts as a pointer.
_BITS = {"bool": 8, "float": 32, "double": 64, "string": 64, "complex64": 64, "complex128": 128}


def type_name(code: int) -> str:
    """Return the runtime's name for an element type, such as float, int64 or bfloat16."""
    if code not in TensorProto.DataType.values():
        return "undefined"
    return str(TensorProto.DataType.Name(code)).lower()


def bits_of(name: str) -> int:
    """Return the width of an element type. It is the first number in a name such as int64 or float8e4m3fn."""
    if name in _BITS:
        return _BITS[name]
    digits = re.search(r"\d+", name)
    return int(digits[0]) if digits else 8


def byte_count(name: str, shape: Iterable[int]) -> int:
    bits = math.prod(shape) * bits_of(name)
    return (bits + 7) // 8


def tensor_bytes(tensor: TensorProto) -> int:
    return byte_count(type_name(tensor.data_type), tensor.dims)


def external_info(tensor: TensorProto) -> dict[str, str] | None:
    """Return the location, offset and length of its external data as far as it gives them, or None if it has none."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return None
    return {"location": ""} | {entry.key: entry.value for entry in tensor.external_data}


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: attribute for attribute in node.attribute}


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nodes(model: ModelProto) -> Iterator[NodeProto]:
    """Yield every node, those in subgraphs and functions too."""
    return messages(model, "NodeProto")


def graphs(model: ModelProto) -> Iterator[GraphProto]:
    return messages(model, "GraphProto")


def messages(model: ModelProto, kind: str) -> Iterator[Any]:
    """Yield every message of the type with that name."""
    return (message for message, _, _ in _walk(model, kind))


def tensors(model: ModelProto) -> Iterator[tuple[str, TensorProto]]:
    """Yield every stored tensor, with the name under which nodes read it. That is empty if no node can."""
    for tensor, field, owner in _walk(model, "TensorProto"):
        if field == "indices":  # It is part of a sparse tensor.
            name = ""
        elif isinstance(owner, GraphProto):
            name = tensor.name
        elif isinstance(owner, NodeProto) and owner.op_type == "Constant" and owner.output:
            name = owner.output[0]
        else:
            name = ""
        yield name, tensor


class MessageSet:
    """A set of protobuf messages by identity, since messages cannot be hashed."""

    def __init__(self) -> None:
        # A message's Python object is made on demand. Holding it keeps its id the same, and from being reused.
        self._by_id: dict[int, Any] = {}

    def add(self, message: Any) -> None:
        self._by_id[id(message)] = message

    def __contains__(self, message: Any) -> bool:
        return id(message) in self._by_id


class _Field(NamedTuple):
    """A field of a message, as it concerns the search for messages of one type."""

    name: str
    is_repeated: bool
    is_wanted: bool  # It has that type.
    may_hold_wanted: bool  # That type can occur somewhere inside it.


def _walk(model: ModelProto, kind: str) -> Iterator[tuple[Any, str, Any]]:
    """Yield each message of that type, outermost first, with its field's name and the nearest node or graph around it.

    The walk follows protobuf's descriptors, so that no field can be forgotten, not even one that a later onnx adds.
    """
    queue: list[tuple[Any, Any]] = [(model, None)]
    for message, outer in queue:
        owner = message if isinstance(message, NodeProto | GraphProto) else outer
        for field in _fields_towards(message.DESCRIPTOR, kind):
            if field.is_repeated:
                children = getattr(message, field.name)
            elif message.HasField(field.name):
                children = [getattr(message, field.name)]
            else:
                continue
            for child in children:
                if field.is_wanted:
                    yield child, field.name, owner
                if field.may_hold_wanted:
                    queue.append((child, owner))


@functools.cache
def _fields_towards(descriptor: Any, kind: str) -> list[_Field]:
    """Return the fields of a message type that can lead to a message of the type `kind`."""
    fields = []
    for field in descriptor.fields:
        if field.message_type is None:
            continue
        is_wanted = field.message_type.name == kind
        may_hold_wanted = kind in _type_names_inside(field.message_type)
        if is_wanted or may_hold_wanted:
            fields.append(_Field(field.name, not field.has_presence, is_wanted, may_hold_wanted))
    return fields


def _type_names_inside(descriptor: Any) -> set[str]:
    """Return the names of the message types that can occur inside one, at any depth."""
    found = set()
    queue = [descriptor]
    for outer in queue:
        for field in outer.fields:
            if field.message_type and field.message_type not in found:
                found.add(field.message_type)
                queue.append(field.message_type)
    return {inner.name for inner in found}
