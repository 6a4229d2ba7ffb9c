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
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from google.protobuf.internal import api_implementation

__all__ = ["GraphProto", "ModelProto", "NodeProto", "TensorProto", "TypeProto"]

Item = TypeVar("Item")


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
_BITS = {"bool": 8, "float": 32, "double": 64, "string": 64}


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


def set_external(tensor: TensorProto, **info: object) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in info.items():
        tensor.external_data.add(key=key, value=str(value))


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


def messages(model: ModelProto, kind: str | None = None) -> Iterator[Any]:
    """Yield every message of the type with that name. Without a name, yield the model and all the messages in it."""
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


def _walk(model: ModelProto, kind: str | None) -> Iterator[tuple[Any, str, Any]]:
    """Yield each message of that type, outermost first, with its field's name and the nearest node or graph around it.

    The walk follows protobuf's descriptors, so that no field can be forgotten, not even one that a later onnx adds.
    """
    queue: list[tuple[Any, str, Any]] = [(model, "", None)]
    for message, field, outer in queue:
        descriptor = message.DESCRIPTOR
        if kind in (None, descriptor.name):
            yield message, field, outer
        owner = message if descriptor.name in ("NodeProto", "GraphProto") else outer
        for name, is_single in _fields_towards(descriptor, kind):
            if not is_single:
                for child in getattr(message, name):
                    queue.append((child, name, owner))
            elif message.HasField(name):
                queue.append((getattr(message, name), name, owner))


@functools.cache
def _fields_towards(descriptor: Any, kind: str | None) -> list[tuple[str, bool]]:
    """Return the fields that can lead to a message of the type `kind`, each with whether it holds just one."""
    fields = []
    for field in _message_fields(descriptor):
        below = reachable([field], lambda outer: _message_fields(outer.message_type))
        if any(kind in (None, inner.message_type.name) for inner in below):
            fields.append((field.name, field.has_presence))
    return fields


def _message_fields(descriptor: Any) -> list[Any]:
    return [field for field in descriptor.fields if field.message_type]


def reachable(starts: Iterable[Item], neighbours: Callable[[Item], Iterable[Item]]) -> Iterator[Item]:
    """Yield the starts and all that can be reached from them, each once, and the nearest first."""
    queue = list(starts)
    seen = set()
    for item in queue:
        if item not in seen:
            seen.add(item)
            yield item
            queue += neighbours(item)
