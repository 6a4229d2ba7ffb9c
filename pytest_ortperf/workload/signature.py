"""A model's inputs and outputs, read from its graph or from the runtime's description."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from . import proto

Dim = int | str | None  # fixed, named, or free and unnamed


@dataclass(frozen=True)
class Port:
    name: str
    element: str  # the runtime's name for the type: float, int64, string
    dims: tuple[Dim, ...] | None  # None: unknown rank
    container: str = "tensor"  # or seq, map
    optional: bool = False
    key: str = ""  # of a map

    @property
    def words(self) -> str:
        return snake_case(self.name)

    @property
    def rank(self) -> int:
        return len(self.dims or ())

    @property
    def is_float(self) -> bool:
        return "float" in self.element or self.element == "double"

    @property
    def is_int(self) -> bool:
        return "int" in self.element


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    defaulted: tuple[Port, ...] = ()  # inputs that have an initializer, and need no value

    @property
    def dim_names(self) -> list[str]:
        return list(dict.fromkeys(dim for port in self.inputs for dim in port.dims or () if isinstance(dim, str)))


def snake_case(name: str) -> str:
    """`pastKeyValues.0/key:0` gives `past_key_values_0_key`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r":\d+$", "", name))
    return re.sub(r"[^a-z0-9]+", "_", spaced.lower()).strip("_")


def read_signature(graph: proto.GraphProto) -> Signature:
    stored = {tensor.name for tensor in graph.initializer} | {item.values.name for item in graph.sparse_initializer}
    inputs = [_port(item.name, item.type) for item in graph.input]
    return Signature(
        tuple(port for port in inputs if port.name not in stored),
        tuple(_port(item.name, item.type) for item in graph.output),
        tuple(port for port in inputs if port.name in stored),
    )


def from_runtime(inputs: Iterable[Any], outputs: Iterable[Any]) -> Signature:
    return Signature(tuple(_described(*item) for item in inputs), tuple(_described(*item) for item in outputs))


def _dim(value: Any) -> Dim:
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]+", value):
        value = int(value)
    if isinstance(value, int):
        return value if value >= 0 else None
    return None if value in (None, "", "?", "None") else str(value)


def _port(name: str, kind: proto.TypeProto) -> Port:
    if not isinstance(name, str):
        raise TypeError(name)
    optional = kind.HasField("optional_type")
    kind = kind.optional_type.elem_type if optional else kind
    if kind.HasField("map_type"):
        element = proto.type_name(kind.map_type.value_type.tensor_type.elem_type)
        return Port(name, element, None, "map", optional, proto.type_name(kind.map_type.key_type))
    container = "seq" if kind.HasField("sequence_type") else "tensor"
    tensor = (kind.sequence_type.elem_type if container == "seq" else kind).tensor_type
    dims = tuple(_dim(dim.dim_value if dim.HasField("dim_value") else dim.dim_param) for dim in tensor.shape.dim)
    return Port(
        name, proto.type_name(tensor.elem_type), dims if tensor.HasField("shape") else None, container, optional
    )


def _described(name: str, kind: str, shape: list[Any]) -> Port:
    words = re.findall(r"\w+", kind)
    container = next((word for word in words if word in ("seq", "map")), "tensor")
    key = words[words.index("map") + 1] if container == "map" else ""
    dims = tuple(map(_dim, shape)) if container == "tensor" else None
    return Port(name, words[-1], dims, container, "optional" in words, key)
