"""What the graph says about its inputs: which index a table, which are shapes, which feed a convolution."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from . import proto

# Operators whose output holds the values of their first input.
_CARRIERS = {"Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_GATHERS = {"Gather", "GatherElements", "GatherBlockQuantized"}
# Operands whose values decide shapes, control flow or which memory is read.
_SIZE_SLOTS: dict[str, tuple[int, ...]]
_SIZE_SLOTS = {"ConstantOfShape": (0,), "Expand": (1,), "Tile": (1,), "TopK": (1,), "Reshape": (1,), "Loop": (0,)}
_STEERING_SLOTS = _SIZE_SLOTS | dict.fromkeys([*_GATHERS, "GatherND", "ScatterND", "ScatterElements", "Split"], (1,))
_STEERING_SLOTS |= {"Where": (0,), "If": (0,), "NonZero": (0,), "Compress": (1,), "OneHot": (0, 1), "Pad": (1,)}
_STEERING_SLOTS |= {"Resize": (1, 2, 3), "Slice": (1, 2, 3, 4), "Range": (0, 1, 2), "GridSample": (1,)}
_POSITION_TABLE = re.compile(r"position_?embed|embed_positions|pos_emb|wpe", re.IGNORECASE)


@dataclass(frozen=True)
class Use:
    rows: int | None = None  # of the smallest table that the input indexes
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


class Flow:
    """Who reads each value."""

    def __init__(self, model: proto.ModelProto) -> None:
        self.readers: dict[str, list[tuple[proto.NodeProto, int]]] = defaultdict(list)
        for node in proto.nodes(model):
            for slot, name in enumerate(node.input):
                self.readers[name].append((node, slot))

    def reached(self, name: str) -> Iterator[tuple[proto.NodeProto, int]]:
        """The operands that the values of `name` arrive at, unchanged but for type and layout."""
        pending, seen = [name], {name}
        for current in pending:
            for node, slot in self.readers.get(current, ()):
                yield node, slot
                carries = node.op_type in _CARRIERS and (slot == 0 or node.op_type == "Concat")
                if carries and node.output and node.output[0] not in seen:
                    seen.add(node.output[0])
                    pending.append(node.output[0])

    def steers(self, name: str) -> bool:
        return bool(name) and any(slot in _STEERING_SLOTS.get(node.op_type, ()) for node, slot in self.reached(name))


def gather_facts(model: proto.ModelProto) -> Facts:
    shapes = {name: tuple(tensor.dims) for name, tensor in proto.tensors(model) if name}
    tables = [dims[-2] for name, dims in shapes.items() if len(dims) == 2 and _POSITION_TABLE.search(name)]
    fed = [item for item in model.graph.input if item.name not in shapes]
    for item in fed:
        shapes[item.name] = tuple(dim.dim_value for dim in item.type.tensor_type.shape.dim)
    for node in proto.nodes(model):
        if node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input and node.input[0] in shapes:
            shapes.update(dict.fromkeys(node.output, shapes[node.input[0]]))
    flow = Flow(model)
    return Facts({item.name: _use(item.name, flow, shapes) for item in fed}, min(tables, default=None))


def _use(name: str, flow: Flow, shapes: Mapping[str, tuple[int, ...]]) -> Use:
    def operand(node: proto.NodeProto, slot: int) -> tuple[int, ...]:
        return shapes.get(node.input[slot], ()) if slot < len(node.input) else ()

    def number(node: proto.NodeProto, key: str, default: int) -> int:
        return next((int(item.i) for item in node.attribute if item.name == key), default)

    reached = list(flow.reached(name))
    rows: list[int] = []
    for node, slot in reached:
        if node.op_type in _GATHERS and slot == 1:
            rows += operand(node, 0)[number(node, "axis", 0) :][:1]
        elif node.op_type.endswith("EmbedLayerNormalization") and slot in (0, 1):
            rows += operand(node, 2 if slot == 0 else 4)[:1]
    conv_shape: tuple[int, ...] = ()
    features = None
    for node, slot in flow.readers.get(name, ()):
        weights = operand(node, 1) if slot == 0 else ()
        if node.op_type == "Conv" and len(weights) > 2:
            conv_shape = (weights[0], weights[1] * number(node, "group", 1), *weights[2:])
        elif node.op_type in ("MatMul", "Gemm") and len(weights) == 2:
            features = weights[bool(number(node, "transB", 0))] or None
    return Use(
        rows=min(filter(None, rows), default=None),
        is_size=any(slot in _SIZE_SLOTS.get(node.op_type, ()) for node, slot in reached),
        is_condition=any(node.op_type == "Where" and slot == 0 for node, slot in flow.readers.get(name, ())),
        conv_shape=conv_shape,
        features=features,
    )
