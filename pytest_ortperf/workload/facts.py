"""What the graph says about its inputs: which index a table, which are shapes, which feed a convolution."""

import contextlib
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from . import operators, proto
from .flow import Flow, Node
from .signature import initializer_names

_LONGEST_SHAPE_OPERAND = 64  # elements
_POSITION_TABLE = re.compile(r"position_?embed|embed_positions|pos_emb|wpe", re.IGNORECASE)
# Whisper's decoder has 448 positions. Nothing else in its graph tells that it hears 30 s of speech, in 1,500 frames.
_ENCODER_FRAMES_BY_POSITIONS = {448: 1500}
# EmbedLayerNormalization takes the token ids first and the segment ids second. Their tables are at these positions.
_EMBEDDING_TABLES = {0: 2, 1: 4}
_CACHE_POSITIONS = (3, 4)  # GroupQueryAttention takes the past keys and values there.

Lookup = tuple[str, int]  # This is the name of a tensor, and the axis along which it is indexed.


@dataclass
class InputUse:
    """What the graph does with one input."""

    rows: int | None = None  # It indexes tables, and the smallest has this many rows.
    indexed_axes: Collection[Lookup] = ()  # It indexes these axes of other inputs.
    is_size: bool = False  # It gives a shape or a count.
    is_condition: bool = False  # It is the condition of a Where.
    conv_shape: tuple[int, ...] = ()  # It goes straight into a convolution with a kernel of this shape.
    features: int | None = None  # A matrix product or an attention wants its last axis to be this long.
    window: int | None = None  # It is a cache that keeps this many tokens, and drops the older ones.
    is_updated_in_place: bool = False  # It is a cache that only one attention reads, which can write into it.


@dataclass(frozen=True)
class Facts:
    uses: Mapping[str, InputUse] = field(default_factory=dict)
    max_positions: int | None = None  # This is the length of its position table.
    encoder_frames: int | None = None  # A decoder was made for an encoder's output of this length.

    def use_of(self, name: str) -> InputUse:
        return self.uses.get(name, InputUse())

    def within(self, other: "Facts") -> "Facts":
        """Return these facts with the smaller of each two tables, so that guessed indices suit both models."""
        uses = {}
        for name, use in self.uses.items():
            uses[name] = replace(use, rows=smallest_table([use.rows, other.use_of(name).rows]))
        return replace(self, uses=uses)


def smallest_table(row_counts: Iterable[int | None]) -> int | None:
    """Return the least of the counts that are known. None and 0 both stand for one that is not."""
    return min((rows for rows in row_counts if rows), default=None)


def gather_facts(model: proto.ModelProto) -> Facts:
    graph = _Graph(model)
    position_tables = [
        tensor for name, tensor in proto.tensors(model) if len(tensor.dims) == 2 and _POSITION_TABLE.search(name)
    ]
    max_positions = min((table.dims[0] for table in position_tables), default=None)
    return Facts(
        uses={name: graph.use_of(name) for name in graph.inputs},
        max_positions=max_positions,
        encoder_frames=_ENCODER_FRAMES_BY_POSITIONS.get(max_positions or 0),
    )


def declare_tables(model: proto.ModelProto) -> None:
    """Write into the graph the shapes of tables that inputs index, where operators compute those tables."""
    graph = _Graph(model)
    unknown = graph.tables_of_unknown_shape()
    if not unknown:
        return
    import onnx  # It is slow to import, and few models come this far.

    light = _without_weights(model, graph.inputs)
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        inferred = onnx.shape_inference.infer_shapes(light, data_prop=True)
        for inferred_graph, own_graph in zip(proto.graphs(inferred), proto.graphs(model)):
            own_graph.value_info.extend(item for item in inferred_graph.value_info if item.name in unknown)


def _without_weights(model: proto.ModelProto, inputs: Sequence[str]) -> proto.ModelProto:
    """Return a copy in which large weights are inputs, since shape inference needs only their shapes."""
    from onnx.helper import make_tensor_value_info

    light = proto.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    light.graph.node.extend(model.graph.node)
    light.graph.input.extend(item for item in model.graph.input if item.name in inputs)
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) <= _LONGEST_SHAPE_OPERAND and not proto.external_info(tensor):
            light.graph.initializer.append(tensor)
        else:
            light.graph.input.append(make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return light


class _Graph:
    """A model's flow of values, with the shapes that are known without shape inference. A free axis has the size 0."""

    def __init__(self, model: proto.ModelProto) -> None:
        stored = initializer_names(model.graph)
        self.inputs = [item.name for item in model.graph.input if item.name not in stored]
        self._flow = Flow(model)
        # For an input, and for each value that is that input in another type, this has the input's name.
        self._input_behind = {name: name for name in self.inputs}
        self._shapes = self._declared_shapes(model)
        for name, tensor in proto.tensors(model):
            if name:
                self._shapes[name] = tuple(tensor.dims)
        for node in self._flow.nodes:
            self._note_output_shape(node)

    def tables_of_unknown_shape(self) -> set[str]:
        tables = {table for name in self.inputs for table, _ in self._lookups_by(name)}
        return tables - self._shapes.keys()

    def use_of(self, name: str) -> InputUse:
        lookups = self._lookups_by(name)
        tables = lookups + self._embeddings_by(name)
        of_inputs = [(self._input_behind[table], axis) for table, axis in lookups if table in self._input_behind]
        use = InputUse(
            rows=smallest_table(size_at(self._shape_of(table), axis) for table, axis in tables),
            indexed_axes={(other, axis) for other, axis in of_inputs if other != name},
            is_size=self._flow.reaches(name, operators.SIZE_OPERANDS),
        )
        readers = self._flow.readers.get(name, [])
        for node, position in readers:
            if node.op_type == "GroupQueryAttention" and position in _CACHE_POSITIONS and node.output:
                use.features = self._head_size(node)
                use.window = _sliding_window(node)
                use.is_updated_in_place = len(readers) == 1
        for node, position in readers:
            if position == 0:
                self._note_use_as_first_operand(use, node)
        return use

    def _declared_shapes(self, model: proto.ModelProto) -> dict[str, tuple[int, ...]]:
        declared = [item for graph in proto.graphs(model) for item in graph.value_info]
        declared += model.graph.input
        shapes = {item.name: tuple(dim.dim_value for dim in item.type.tensor_type.shape.dim) for item in declared}
        return {name: shape for name, shape in shapes.items() if any(shape) or name in self._input_behind}

    def _note_output_shape(self, node: Node) -> None:
        if not node.output:
            return
        source = node.operand(0)
        output = node.output[0]
        if node.op_type == "Constant" and "value" in node.attributes:
            self._shapes[output] = tuple(node.attributes["value"].t.dims)
        elif node.op_type in operators.KEEP_THE_SHAPE and source in self._shapes:
            self._shapes[output] = self._shapes[source]
            if source in self._input_behind:
                self._input_behind[output] = self._input_behind[source]

    def _shape_of(self, name: str) -> tuple[int, ...]:
        """Return an empty shape if it is not known."""
        return self._shapes.get(name, ())

    def _lookups_by(self, name: str) -> list[Lookup]:
        """Return the tensors in which the values of `name` are looked up."""
        lookups = []
        for node, position in self._flow.reached_by(name):
            if node.op_type in operators.LOOKUPS and position == 1:
                lookups.append((node.input[0], node.int_attribute("axis", 0)))
        return lookups

    def _embeddings_by(self, name: str) -> list[Lookup]:
        """Return the same for the lookups that the runtime's tools have fused with a normalisation."""
        lookups = []
        for node, position in self._flow.reached_by(name):
            if node.op_type.endswith("EmbedLayerNormalization") and position in _EMBEDDING_TABLES:
                lookups.append((node.operand(_EMBEDDING_TABLES[position]), 0))
        return lookups

    def _note_use_as_first_operand(self, use: InputUse, node: Node) -> None:
        """The weights that come second tell which sizes the input must have."""
        weights = self._shape_of(node.operand(1))
        if node.op_type == "Where":
            use.is_condition = True
        elif node.op_type == "Conv" and len(weights) > 2:
            channels = weights[1] * node.int_attribute("group", 1)
            use.conv_shape = (weights[0], channels, *weights[2:])
        elif node.op_type in ("MatMul", "Gemm") and len(weights) == 2:
            inner_size = weights[1] if node.int_attribute("transB", 0) else weights[0]
            use.features = inner_size or None

    def _head_size(self, attention: Node) -> int | None:
        """Work it out from the width of the attention's output, as that is declared or as the next product takes it."""
        output = attention.output[0]
        widths = [size_at(self._shape_of(output), -1)]
        for node, _ in self._flow.reached_by(output):
            if node.op_type in ("MatMul", "MatMulNBits"):
                widths.append(node.int_attribute("K", 0))
                widths.append(size_at(self._shape_of(node.input[-1]), 0))
        width = next((width for width in widths if width), 0)
        heads = max(attention.int_attribute("num_heads", 1), 1)
        return width // heads or None


def size_at(shape: Sequence[int], axis: int) -> int | None:
    """Return None if the shape has too few axes. A negative axis counts from the end."""
    rest = shape[axis:]
    return rest[0] if rest else None


def _sliding_window(attention: Node) -> int | None:
    if attention.int_attribute("sliding_window_cache", 0):
        return attention.int_attribute("local_window_size", 0)
    return None
