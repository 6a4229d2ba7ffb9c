"""ONNX's protobuf messages, and ways to walk them.

`import onnx` can take longer than a whole measurement, nearly all of it in ml_dtypes. The generated message
module needs only protobuf, so it is loaded by itself where that yields the very classes that onnx will use.
"""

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
    """Every node, in subgraphs and functions too."""
    pending = [model.graph.node, *(function.node for function in model.functions)]
    for group in pending:
        for node in group:
            yield node
            pending.extend(graph.node for graph in subgraphs(node))


def graphs(model: ModelProto) -> Iterator[GraphProto]:
    yield model.graph
    for node in nodes(model):
        yield from subgraphs(node)


def tensors(model: ModelProto) -> Iterator[tuple[str, TensorProto]]:
    """Every stored tensor, with the name under which nodes read it."""
    for graph in graphs(model):
        yield from ((tensor.name, tensor) for tensor in graph.initializer)
        for sparse in graph.sparse_initializer:
            yield from ((sparse.values.name, sparse.values), ("", sparse.indices))
    attributes = [("", item) for function in model.functions for item in function.attribute_proto]
    for node in nodes(model):
        name = node.output[0] if node.op_type == "Constant" and node.output else ""
        attributes.extend((name, item) for item in node.attribute)
    for name, item in attributes:
        if item.HasField("t"):
            yield name, item.t
        yield from (("", tensor) for tensor in item.tensors)
        for sparse in [item.sparse_tensor] if item.HasField("sparse_tensor") else item.sparse_tensors:
            yield from ((name, sparse.values), ("", sparse.indices))


def external_info(tensor: TensorProto) -> dict[str, str] | None:
    if tensor.data_location != TensorProto.EXTERNAL:
        return None
    return {"location": ""} | {entry.key: entry.value for entry in tensor.external_data}
