"""A model's inputs and outputs, read from its graph or from the runtime's description."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from . import proto

Dim = int | str | None  # An axis has a fixed size, or it is free. A free one may have a name.


@dataclass(frozen=True, kw_only=True)
class Port:
    """An input or an output, as the model declares it."""

    name: str
    element: str  # This is the runtime's name for the type, such as float, int64 or string.
    dims: tuple[Dim, ...] | None  # It is None if the rank is unknown.
    container: str = "tensor"  # It may also be "seq" or "map".
    optional: bool = False
    key: str = ""  # This is the type of a map's keys.

    @property
    def words(self) -> str:
        """Its name in snake case, which is what the rules search."""
        return snake_case(self.name)

    @property
    def rank(self) -> int:
        """An unknown rank counts as 0."""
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
    defaulted: tuple[Port, ...] = ()  # These inputs have an initializer, so they need no value.

    @property
    def dim_names(self) -> list[str]:
        names = [dim for port in self.inputs for dim in port.dims or () if isinstance(dim, str)]
        return list(dict.fromkeys(names))


def snake_case(name: str) -> str:
    """`pastKeyValues.0/key:0` gives `past_key_values_0_key`."""
    without_tensorflow_suffix = re.sub(r":\d+$", "", name)
    with_words_apart = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", without_tensorflow_suffix)
    return re.sub(r"[^a-z0-9]+", "_", with_words_apart.lower()).strip("_")


def shapes_fit(given: Sequence[Dim] | None, wanted: Sequence[Dim] | None) -> bool:
    """An unknown rank fits any shape, and a free axis fits any size."""
    if given is None or wanted is None:
        return True
    if len(given) != len(wanted):
        return False
    return all(one == other for one, other in zip(given, wanted) if isinstance(one, int) and isinstance(other, int))


def initializer_names(graph: proto.GraphProto) -> set[str]:
    dense = {tensor.name for tensor in graph.initializer}
    sparse = {tensor.values.name for tensor in graph.sparse_initializer}
    return dense | sparse


def read_signature(graph: proto.GraphProto) -> Signature:
    """Raises TypeError if a name is not text."""
    stored = initializer_names(graph)
    inputs = [_port_in_graph(item.name, item.type) for item in graph.input]
    return Signature(
        inputs=tuple(port for port in inputs if port.name not in stored),
        outputs=tuple(_port_in_graph(item.name, item.type) for item in graph.output),
        defaulted=tuple(port for port in inputs if port.name in stored),
    )


def from_runtime(inputs: Iterable[Any], outputs: Iterable[Any]) -> Signature:
    """Each input and output is given as the runtime lists it: its name, its type as text, and its shape."""
    return Signature(
        inputs=tuple(_port_in_runtime(*item) for item in inputs),
        outputs=tuple(_port_in_runtime(*item) for item in outputs),
    )


def _dim(value: Any) -> Dim:
    """Exporters write a free axis in many ways, such as -1, "?" and "None". Some write a fixed size as text."""
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]+", value):
        value = int(value)
    if isinstance(value, int):
        return value if value >= 0 else None
    if value in (None, "", "?", "None"):
        return None
    return str(value)


def _port_in_graph(name: str, kind: proto.TypeProto) -> Port:
    if not isinstance(name, str):
        raise TypeError(name)
    optional = kind.HasField("optional_type")
    if optional:
        kind = kind.optional_type.elem_type
    if kind.HasField("map_type"):
        key = proto.type_name(kind.map_type.key_type)
        element = proto.type_name(kind.map_type.value_type.tensor_type.elem_type)
        return Port(name=name, element=element, dims=None, container="map", optional=optional, key=key)

    container = "tensor"
    if kind.HasField("sequence_type"):
        container = "seq"
        kind = kind.sequence_type.elem_type
    tensor = kind.tensor_type
    dims = None
    if tensor.HasField("shape"):
        dims = tuple(_dim(dim.dim_value if dim.HasField("dim_value") else dim.dim_param) for dim in tensor.shape.dim)
    return Port(name=name, element=proto.type_name(tensor.elem_type), dims=dims, container=container, optional=optional)


def _port_in_runtime(name: str, kind: str, shape: list[Any]) -> Port:
    """`kind` is text such as `tensor(float)`, `optional(seq(tensor(int64)))` or `map(string,tensor(float))`."""
    words = re.findall(r"\w+", kind)
    container = next((word for word in words if word in ("seq", "map")), "tensor")
    return Port(
        name=name,
        element=words[-1],
        dims=tuple(_dim(size) for size in shape) if container == "tensor" else None,
        container=container,
        optional="optional" in words,
        key=words[words.index("map") + 1] if container == "map" else "",
    )
