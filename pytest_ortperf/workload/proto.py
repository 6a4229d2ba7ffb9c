"""ONNX's protobuf messages, and ways to walk them.

`import onnx` can take longer than a whole measurement, nearly all of it in ml_dtypes. The generated message
module needs only protobuf, so it is loaded by itself where that yields the very classes that onnx will use.
"""

import functools
import importlib
import importlib.util
import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf.internal import api_implementation

__all__ = ["GraphProto", "ModelProto", "NodeProto", "TensorProto", "TypeProto"]


def _messages() -> Any:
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
    _module = _messages()
    GraphProto, ModelProto, NodeProto, TensorProto, TypeProto = (getattr(_module, name) for name in __all__)

_BITS = {"bool": 8, "float": 32, "double": 64, "string": 64, "complex64": 64, "complex128": 128}


def type_name(code: int) -> str:
    """The runtime's name for an element type: float, int64, bfloat16."""
    known = code in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(code)).lower() if known else "undefined"


def bits_of(name: str) -> int:
    digits = name.lstrip("abcdefghijklmnopqrstuvwxyz").partition("e")[0]
    return _BITS.get(name) or (int(digits) if digits.isdigit() else 8)


def byte_count(name: str, shape: Iterable[int]) -> int:
    return -(-math.prod(shape) * bits_of(name) // 8)


def tensor_bytes(tensor: TensorProto) -> int:
    return byte_count(type_name(tensor.data_type), tensor.dims)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nodes(model: ModelProto) -> Iterator[NodeProto]:
    """Every node, wherever the format lets one stand."""
    return (node for node, _, _ in _within(model, "NodeProto"))


def graphs(model: ModelProto) -> Iterator[GraphProto]:
    return (graph for graph, _, _ in _within(model, "GraphProto"))


def messages(model: ModelProto, kind: str) -> Iterator[Any]:
    """Every message of the type with that name."""
    return (message for message, _, _ in _within(model, kind))


def tensors(model: ModelProto) -> Iterator[tuple[str, TensorProto]]:
    """Every stored tensor, with the name under which nodes read it."""
    for tensor, field, owner in _within(model, "TensorProto"):
        if isinstance(owner, NodeProto):
            name = owner.output[0] if owner.op_type == "Constant" and owner.output else ""
        else:
            name = tensor.name if isinstance(owner, GraphProto) else ""
        yield "" if field == "indices" else name, tensor


def _within(model: ModelProto, kind: str) -> Iterator[tuple[Any, str, Any]]:
    """Each message of that type, outermost first, with its field and the nearest node or graph around it.

    The walk follows the descriptors, so that no field can be forgotten, nor one that a later onnx adds.
    """
    pending: list[tuple[Any, Any]] = [(model, None)]
    for message, owner in pending:
        owner = message if isinstance(message, NodeProto | GraphProto) else owner
        for field, repeated, wanted, leads_on in _fields_towards(message.DESCRIPTOR, kind):
            if repeated or message.HasField(field):
                for item in getattr(message, field) if repeated else [getattr(message, field)]:
                    if wanted:
                        yield item, field, owner
                    if leads_on:
                        pending.append((item, owner))


@functools.cache
def _fields_towards(descriptor: Any, kind: str) -> list[tuple[str, bool, bool, bool]]:
    """Name; whether it is repeated; whether it is of that type; whether it can hold one."""

    def holds(start: Any) -> bool:
        reached = [field.message_type for field in start.fields if field.message_type]
        for each in reached:
            reached += {field.message_type for field in each.fields if field.message_type} - set(reached)
        return any(each.name == kind for each in reached)

    typed = [(field, field.message_type) for field in descriptor.fields if field.message_type]
    found = [(field.name, not field.has_presence, held.name == kind, holds(held)) for field, held in typed]
    return [each for each in found if any(each[2:])]


def external_info(tensor: TensorProto) -> dict[str, str] | None:
    if tensor.data_location != TensorProto.EXTERNAL:
        return None
    return {"location": ""} | {entry.key: entry.value for entry in tensor.external_data}
