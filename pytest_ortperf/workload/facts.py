"""What the graph says about its inputs: which index a table, which are shapes, which feed a convolution."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from . import proto
from .flow import GATHERS, SIZE_SLOTS, Flow, Node

_KEEP_THE_SHAPE = ("DequantizeLinear", "Cast", "CastLike", "Identity")
_POSITION_TABLE = re.compile(r"position_?embed|embed_positions|pos_emb|wpe", re.IGNORECASE)


@dataclass(frozen=True)
class Use:
    rows: int | None = None  # of the smallest table that the input indexes
    axes: tuple[tuple[str, int], ...] = ()  # of other inputs that it indexes, whose sizes are free
    is_size: bool = False
    is_condition: bool = False
    conv_shape: tuple[int, ...] = ()  # of the kernel that it meets unchanged
    features: int | None = None  # the last axis that a matrix product wants


@dataclass(frozen=True)
class Facts:
    uses: Mapping[str, Use] = field(default_factory=dict)
    max_positions: int | None = None

    def of(self, name: str) -> Use:
        return self.uses.get(name, Use())

    def within(self, other: "Facts") -> "Facts":
        """With the smaller of each two tables, so that guessed indices suit both models."""
        rows = {
            name: min(filter(None, [use.rows, other.of(name).rows]), default=None) for name, use in self.uses.items()
        }
        return replace(self, uses={name: replace(use, rows=rows[name]) for name, use in self.uses.items()})


def gather_facts(model: proto.ModelProto) -> Facts:
    shapes = {name: tuple(tensor.dims) for name, tensor in proto.tensors(model) if name}
    tables = [dims[-2] for name, dims in shapes.items() if len(dims) == 2 and _POSITION_TABLE.search(name)]
    fed = [item for item in model.graph.input if item.name not in shapes]
    for item in fed:
        shapes[item.name] = tuple(dim.dim_value for dim in item.type.tensor_type.shape.dim)
    flow, sources = Flow(model), {item.name: item.name for item in fed}
    for node in (node for node in flow.nodes if node.output):
        if node.op_type == "Constant" and "value" in node.attributes:
            shapes[node.output[0]] = tuple(node.attributes["value"].t.dims)
        elif node.op_type in _KEEP_THE_SHAPE and node.input and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
            sources |= {node.output[0]: sources[node.input[0]]} if node.input[0] in sources else {}
    return Facts({item.name: _use(item.name, flow, shapes, sources) for item in fed}, min(tables, default=None))


def _use(name: str, flow: Flow, shapes: Mapping[str, tuple[int, ...]], sources: Mapping[str, str]) -> Use:
    def operand(node: Node, slot: int) -> tuple[int, ...]:
        return shapes.get(node.input[slot], ()) if slot < len(node.input) else ()

    reached = list(flow.reached(name))
    rows: list[int] = []
    axes = []
    for node, slot in reached:
        if node.op_type in GATHERS and slot == 1:
            axis = node.number("axis", 0)
            rows += operand(node, 0)[axis:][:1]
            axes += [(sources[node.input[0]], axis)] if sources.get(node.input[0], name) != name else []
        elif node.op_type.endswith("EmbedLayerNormalization") and slot in (0, 1):
            rows += operand(node, 2 if slot == 0 else 4)[:1]
    conv_shape: tuple[int, ...] = ()
    features = None
    for node, slot in flow.readers.get(name, ()):
        weights = operand(node, 1) if slot == 0 else ()
        if node.op_type == "Conv" and len(weights) > 2:
            conv_shape = (weights[0], weights[1] * node.number("group", 1), *weights[2:])
        elif node.op_type in ("MatMul", "Gemm") and len(weights) == 2:
            features = weights[bool(node.number("transB", 0))] or None
    return Use(
        rows=min(filter(None, rows), default=None),
        axes=tuple(dict.fromkeys(axes)),
        is_size=any(slot in SIZE_SLOTS.get(node.op_type, ()) for node, slot in reached),
        is_condition=any(node.op_type == "Where" and slot == 0 for node, slot in flow.readers.get(name, ())),
        conv_shape=conv_shape,
        features=features,
    )
