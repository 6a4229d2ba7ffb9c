"""What a graph is made of, as plain text and without its weights' values, so that two can be told apart."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from . import proto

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


def outline_of(model: proto.ModelProto) -> Outline:
    stored = dict(proto.tensors(model))
    stored.pop("", None)
    nodes = [
        NodeOutline(
            str(node.op_type),
            str(node.name),
            tuple(sorted((str(a.name), text) for a in node.attribute if (text := _attribute(a)))),
            tuple(
                (f"input {at + 1}", _constant(stored[n], node.op_type))
                for at, n in enumerate(node.input)
                if n in stored
            ),
        )
        for node in proto.nodes(model)
        if node.op_type != "Constant"
    ]
    inputs = {port.name: _port(port.type.tensor_type) for port in model.graph.input}
    opset = next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 0)
    return Outline(nodes, inputs, frozenset(stored), [port.name for port in model.graph.output], opset)


def _attribute(attribute: Any) -> str:
    kind = attribute.AttributeType.Name(attribute.type)
    if kind in ("INTS", "FLOATS", "STRINGS"):
        values = getattr(attribute, kind.lower())
        return _listed(values) if len(values) <= _MOST_VALUES else f"of {len(values):,} values"
    return _text(getattr(attribute, kind[0].lower())) if kind in ("INT", "FLOAT", "STRING") else ""


def _constant(tensor: proto.TensorProto, reader: str) -> str:
    code = _PACKED.get(tensor.data_type)  # type: ignore[call-overload]
    if code and (code == "q" or reader in _STEERED_BY_FLOATS) and len(data := tensor.raw_data) <= 8 * _MOST_VALUES:
        whole = data[: len(data) - len(data) % struct.calcsize(code)]
        values = [value for (value,) in struct.iter_unpack(f"<{code}", whole)] or tensor.int64_data or tensor.float_data
        if 0 < len(values) <= _MOST_VALUES:
            return _listed(values) if tensor.dims else _text(values[0])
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
