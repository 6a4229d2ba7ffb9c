"""What a graph is made of, as plain text and without its weights' values, so that two can be told apart."""

import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import proto
from .learned import LearnedValues

_MOST_VALUES = 8
# Their small float inputs steer the work. Elsewhere such a constant is a weight, which retraining changes.
_STEERED_BY_FLOATS = ("Resize", "Upsample", "Pow", "Range", "NonMaxSuppression")
_PACKED = {proto.TensorProto.INT64: "q", proto.TensorProto.FLOAT: "f"}


@dataclass(frozen=True)
class NodeOutline:
    type: str
    name: str
    attributes: tuple[tuple[str, str], ...]
    constants: tuple[tuple[str, str], ...]  # by their place among its inputs


@dataclass(frozen=True)
class Outline:
    nodes: list[NodeOutline]
    inputs: dict[str, str]  # type and shape
    weights: frozenset[str]
    outputs: list[str]
    opset: int


def outline_of(model: proto.ModelProto, folder: Path) -> Outline:
    """`folder` holds its external data. Learned values are left out, since a twin has made-up ones in their place."""
    stored = dict(proto.tensors(model))
    stored.pop("", None)
    learned = LearnedValues(model, folder)

    def attribute_text(node: proto.NodeProto, attribute: Any) -> str:
        return _attribute(attribute, shows_values=not learned.in_attribute(node, attribute))

    def constant_text(name: str, reader: str) -> str:
        tensor = stored[name]
        if math.prod(tensor.dims) > _MOST_VALUES or learned.in_tensor(name, tensor):
            return _type_and_shape(tensor)
        return _constant(tensor, reader)

    nodes = [
        NodeOutline(
            str(node.op_type),
            str(node.name),
            tuple(sorted((str(a.name), text) for a in node.attribute if (text := attribute_text(node, a)))),
            tuple(
                (f"input {at + 1}", constant_text(n, node.op_type)) for at, n in enumerate(node.input) if n in stored
            ),
        )
        for node in proto.nodes(model)
        if node.op_type != "Constant"
    ]
    inputs = {port.name: _port(port.type.tensor_type) for port in model.graph.input}
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 0)
    return Outline(nodes, inputs, frozenset(stored), [port.name for port in model.graph.output], opset)


def _attribute(attribute: Any, shows_values: bool) -> str:
    kind = attribute.AttributeType.Name(attribute.type)
    if kind in ("INTS", "FLOATS", "STRINGS"):
        values = getattr(attribute, kind.lower())
        return _listed(values) if shows_values and len(values) <= _MOST_VALUES else f"of {len(values):,} values"
    if not shows_values:
        return ""
    return _text(getattr(attribute, kind[0].lower())) if kind in ("INT", "FLOAT", "STRING") else ""


def _constant(tensor: proto.TensorProto, reader: str) -> str:
    code = _PACKED.get(tensor.data_type)  # type: ignore[call-overload]
    if code and (code == "q" or reader in _STEERED_BY_FLOATS) and len(data := tensor.raw_data) <= 8 * _MOST_VALUES:
        whole = data[: len(data) - len(data) % struct.calcsize(code)]
        values = [value for (value,) in struct.iter_unpack(f"<{code}", whole)] or tensor.int64_data or tensor.float_data
        if 0 < len(values) <= _MOST_VALUES:
            return _listed(values) if tensor.dims else _text(values[0])
    return _type_and_shape(tensor)


def _type_and_shape(tensor: proto.TensorProto) -> str:
    return f"{proto.type_name(tensor.data_type)}{_listed(tensor.dims)}"


def _port(tensor: Any) -> str:
    return proto.type_name(tensor.elem_type) + _listed(
        dim.dim_param or dim.dim_value or "?" for dim in tensor.shape.dim
    )


def _listed(values: Iterable[Any]) -> str:
    return f"[{','.join(map(_text, values))}]"


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value[:40].decode(errors="replace")
    return f"{value:g}" if isinstance(value, float) else str(value)
