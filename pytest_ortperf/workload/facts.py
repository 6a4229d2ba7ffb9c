"""What the graph says about its inputs: which index a table, which are shapes, which feed a convolution."""

import contextlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from . import proto
from .flow import GATHERS, SIZE_SLOTS, Flow, Node

_KEEP_THE_SHAPE = ("DequantizeLinear", "Cast", "CastLike", "Identity")
_SHAPE_OPERAND = 64  # elements, at most
_POSITION_TABLE = re.compile(r"position_?embed|embed_positions|pos_emb|wpe", re.IGNORECASE)
# By the length of a decoder's position table. Nothing else in its graph tells that it hears 30 s of speech.
_ENCODER_FRAMES = {448: 1500}


@dataclass(frozen=True)
class Use:
    rows: int | None = None  # of the smallest table that the input indexes
    axes: tuple[tuple[str, int], ...] = ()  # of other inputs that it indexes, whose sizes are free
    is_size: bool = False
    is_condition: bool = False
    conv_shape: tuple[int, ...] = ()  # of the kernel that it meets unchanged
    features: int | None = None  # the last axis that a matrix product or an attention wants
    window: int | None = None  # the tokens that a cache holds, if it drops the older ones
    in_place: bool = False  # a cache that its attention can update where it lies


@dataclass(frozen=True)
class Facts:
    uses: Mapping[str, Use] = field(default_factory=dict)
    max_positions: int | None = None
    encoder_frames: int | None = None  # that a decoder was made for

    def of(self, name: str) -> Use:
        return self.uses.get(name, Use())

    def within(self, other: "Facts") -> "Facts":
        """With the smaller of each two tables, so that guessed indices suit both models."""
        rows = {
            name: min(filter(None, [use.rows, other.of(name).rows]), default=None) for name, use in self.uses.items()
        }
        return replace(self, uses={name: replace(use, rows=rows[name]) for name, use in self.uses.items()})


def gather_facts(model: proto.ModelProto) -> Facts:
    flow = Flow(model)
    shapes, sources = _shapes(model, flow)
    tables = [t.dims[0] for name, t in proto.tensors(model) if len(t.dims) == 2 and _POSITION_TABLE.search(name)]
    uses = {name: _use(name, flow, shapes, sources) for name in _fed(model)}
    positions = min(tables, default=None)
    return Facts(uses, positions, _ENCODER_FRAMES.get(positions or 0))


def declare_tables(model: proto.ModelProto) -> None:
    """Writes the shapes of the tables that inputs index into the graph, where operators compute them."""
    flow = Flow(model)
    shapes, _ = _shapes(model, flow)
    lookups = (
        node for name in _fed(model) for node, slot in flow.reached(name) if node.op_type in GATHERS and slot == 1
    )
    if not (unknown := {node.input[0] for node in lookups} - shapes.keys()):
        return
    import onnx

    light = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    light.graph.node.extend(model.graph.node)
    light.graph.input.extend(item for item in model.graph.input if item.name in _fed(model))
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) <= _SHAPE_OPERAND and not proto.external_info(tensor):
            light.graph.initializer.append(tensor)
        else:
            light.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        inferred = onnx.shape_inference.infer_shapes(light, data_prop=True)
        for graph, own in zip(proto.graphs(inferred), proto.graphs(model)):
            own.value_info.extend(item for item in graph.value_info if item.name in unknown)


def _fed(model: proto.ModelProto) -> list[str]:
    stored = {tensor.name for tensor in model.graph.initializer} | {
        s.values.name for s in model.graph.sparse_initializer
    }
    return [item.name for item in model.graph.input if item.name not in stored]


def _shapes(model: proto.ModelProto, flow: Flow) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
    """Shapes, with 0 for a free axis; and for a value that is an input in another type, that input."""
    declared = [*(item for graph in proto.graphs(model) for item in graph.value_info), *model.graph.input]
    shapes = {item.name: tuple(dim.dim_value for dim in item.type.tensor_type.shape.dim) for item in declared}
    sources = {name: name for name in _fed(model)}
    shapes = {name: dims for name, dims in shapes.items() if any(dims) or name in sources}
    shapes |= {name: tuple(tensor.dims) for name, tensor in proto.tensors(model) if name}
    for node in (node for node in flow.nodes if node.output):
        if node.op_type == "Constant" and "value" in node.attributes:
            shapes[node.output[0]] = tuple(node.attributes["value"].t.dims)
        elif node.op_type in _KEEP_THE_SHAPE and node.input and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
            sources |= {node.output[0]: sources[node.input[0]]} if node.input[0] in sources else {}
    return shapes, sources


def _head_size(attention: Node, flow: Flow, shapes: Mapping[str, tuple[int, ...]]) -> int | None:
    """From the width of its output, as declared or as the next product takes it."""
    widths = list(shapes.get(attention.output[0], ())[-1:])
    for node, _ in flow.reached(attention.output[0]):
        if node.op_type in ("MatMul", "MatMulNBits"):
            widths += [node.number("K", 0), *shapes.get(node.input[-1], ())[:1]]
    return next(filter(None, widths), 0) // max(attention.number("num_heads", 1), 1) or None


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
    features, window, readers = None, None, flow.readers.get(name, ())
    attentions = [
        node for node, slot in readers if node.op_type == "GroupQueryAttention" and slot in (3, 4) and node.output
    ]
    for node in attentions:
        features = _head_size(node, flow, shapes)
        window = node.number("local_window_size", 0) if node.number("sliding_window_cache", 0) else None
    for node, slot in readers:
        weights = operand(node, 1) if slot == 0 else ()
        if node.op_type == "Conv" and len(weights) > 2:
            conv_shape = (weights[0], weights[1] * node.number("group", 1), *weights[2:])
        elif node.op_type in ("MatMul", "Gemm") and len(weights) == 2:
            features = weights[bool(node.number("transB", 0))] or None
    return Use(
        rows=min(filter(None, rows), default=None),
        axes=tuple(dict.fromkeys(axes)),
        is_size=any(slot in SIZE_SLOTS.get(node.op_type, ()) for node, slot in reached),
        is_condition=any(node.op_type == "Where" and slot == 0 for node, slot in readers),
        conv_shape=conv_shape,
        features=features,
        window=window,
        in_place=len(attentions) == len(readers) == 1,
    )
