"""Changed copies of a model, made by the runtime's and onnx's own tools. Each public function is a `Rewrite.tool`.

The model that they are given is a private copy, which they may change. `spare` is the share of the layers, counted
from the end, that keep their precision: 0 for the last one alone, and None for none.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
from onnx import numpy_helper

from .last_layers import graphs_in, last_nodes
from .messages import Feed, ModelSpec

_FIRST_WITH_CONSTANT_WEIGHTS = 4  # IR version
_FIRST_WITH_CHANNEL_SCALES = 13  # opset
_MOST_CALIBRATION_FEEDS = 64
_PRODUCTS = ["MatMul", "Attention", "LSTM"]  # The dynamic quantiser turns a Gemm into a MatMul first.
_LAYERS = ["MatMul", "Gemm", "Conv", "ConvTranspose"]


def drop_weights_from_inputs(spec: ModelSpec, target: str, feeds: list[Feed]) -> None:
    model = onnx.load(spec.path)
    weights = {tensor.name for tensor in model.graph.initializer} - {name for feed in feeds for name in feed}
    _keep_only(model.graph.input, [port for port in model.graph.input if port.name not in weights])
    model.ir_version = max(model.ir_version, _FIRST_WITH_CONSTANT_WEIGHTS)
    _save(model, spec, target)


def zero_denormal_weights(spec: ModelSpec, target: str, feeds: list[Feed]) -> None:
    model = onnx.load(spec.path)
    for graph in graphs_in(model.graph):
        constants = [item.t for node in graph.node for item in node.attribute if item.HasField("t")]
        for tensor in [*graph.initializer, *constants]:
            if tensor.data_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE):
                values = numpy_helper.to_array(tensor).copy()
                values[np.abs(values) < np.finfo(values.dtype).tiny] = 0
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    _save(model, spec, target)


def fuse_transformer(spec: ModelSpec, target: str, feeds: list[Feed]) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    # Level 0 leaves out the runtime's own passes, whose result would suit only this machine.
    fused = optimize_model(spec.path, opt_level=0)
    # Unlike onnx.save, this declares the opset of the fused nodes, which any later tool needs.
    fused.save_model_to_file(target, use_external_data_format=bool(spec.external))


def quantise_products(
    spec: ModelSpec, target: str, feeds: list[Feed], spare: float | None = None, reduce_range: bool = False
) -> None:
    # Tables of embeddings are quantised only to save room, so a milder form leaves them too.
    operators = [*_PRODUCTS, "Gather"] if spare is None else _PRODUCTS
    _quantise_dynamically(
        spec, target, spare, "QInt8", op_types_to_quantize=operators, per_channel=True, reduce_range=reduce_range
    )


def quantise_convolutions_too(spec: ModelSpec, target: str, feeds: list[Feed], spare: float | None = None) -> None:
    # In most releases, ConvInteger takes neither signed weights nor a scale for each channel.
    _quantise_dynamically(spec, target, spare, "QUInt8")


def quantise_statically(
    spec: ModelSpec, target: str, feeds: list[Feed], spare: float | None = None, layers_only: bool = False
) -> None:
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
        left = iter(feeds[:: math.ceil(len(feeds) / _MOST_CALIBRATION_FEEDS)])

        def get_next(self) -> Feed | None:
            return next(self.left, None)

    per_channel = _raise_opset(spec.path, _FIRST_WITH_CHANNEL_SCALES)
    spared = _prepare(spec.path, spare)
    quantization.quantize_static(
        spec.path,
        target,
        Samples(),
        op_types_to_quantize=_LAYERS if layers_only else None,
        per_channel=per_channel,
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_exclude=spared,
        use_external_data_format=bool(spec.external),
    )


def halve(spec: ModelSpec, target: str, feeds: list[Feed], spare: float | None = None) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    # This tool reads Constant nodes, and refuses weights of one name in two branches, which they might become.
    spared = _prepare(spec.path, spare, keep_constants=True)
    # Given a path, it infers shapes from file to file, which works over 2 GB too.
    model = OnnxModel(convert_float_to_float16(spec.path, keep_io_types=True, node_block_list=spared))
    model.remove_cascaded_cast_nodes()
    model.save_model_to_file(target, use_external_data_format=bool(spec.external))


def compute_4_bits_in_int8(spec: ModelSpec, target: str, feeds: list[Feed]) -> None:
    model = onnx.load(spec.path)
    for graph in graphs_in(model.graph):
        for node in graph.node:
            if node.op_type == "MatMulNBits":
                _keep_only(node.attribute, [item for item in node.attribute if item.name != "accuracy_level"])
                node.attribute.append(onnx.helper.make_attribute("accuracy_level", 4))
    _save(model, spec, target)


def _quantise_dynamically(spec: ModelSpec, target: str, spare: float | None, weights: str, **keywords: Any) -> None:
    from onnxruntime import quantization

    spared = _prepare(spec.path, spare)
    quantization.quantize_dynamic(
        spec.path,
        target,
        weight_type=getattr(quantization.QuantType, weights),
        nodes_to_exclude=[*spared, *(f"{name}_MatMul" for name in spared)],  # as it names what was a Gemm
        use_external_data_format=bool(spec.external),
        extra_options={
            "EnableSubgraph": True,  # A merged decoder stands wholly inside an If.
            "DefaultTensorType": onnx.TensorProto.FLOAT,  # What fused nodes give cannot be inferred.
        },
        **keywords,
    )


def _prepare(path: str, spare: float | None, keep_constants: bool = False) -> list[str]:
    """Put the model into the form that the tools expect. Returns the names of the nodes that they should leave."""
    model = onnx.load(path, load_external_data=False)
    graphs = list(graphs_in(model.graph))
    _name_every_node(graphs)
    if not keep_constants and model.ir_version >= _FIRST_WITH_CONSTANT_WEIGHTS:
        for graph in reversed(graphs):  # Changing a graph's nodes copies their bodies, so those come first.
            _turn_constants_into_weights(graph)
    onnx.save(model, path)
    return [] if spare is None else last_nodes(model.graph, spare)


def _name_every_node(graphs: list[Any]) -> None:
    nodes = [node for graph in graphs for node in graph.node]
    taken = {node.name for node in nodes}
    free_names = (name for number in itertools.count() if (name := f"node_{number}") not in taken)
    for node in nodes:
        node.name = node.name or next(free_names)


def _turn_constants_into_weights(graph: Any) -> None:
    """Some exporters, such as Paddle's, put the weights into Constant nodes, where the quantisers do not look."""
    outputs = {port.name for port in graph.output}
    kept = []
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value" and node.output[0] not in outputs:
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
        else:
            kept.append(node)
    _keep_only(graph.node, kept)


def _raise_opset(path: str, least: int) -> bool:
    """Returns whether the model has that opset now."""
    model = onnx.load(path, load_external_data=False)
    if any(each.version >= least for each in model.opset_import if each.domain in ("", "ai.onnx")):
        return True
    with contextlib.suppress(RuntimeError, onnx.version_converter.ConvertError):  # It lacks some operators.
        onnx.save(onnx.version_converter.convert_version(model, least), path)
        return True
    return False


def _keep_only(field: Any, kept: list[Any]) -> None:
    if len(kept) < len(field):
        del field[:]
        field.extend(kept)


def _save(model: Any, spec: ModelSpec, target: str) -> None:
    onnx.save(model, target, save_as_external_data=bool(spec.external), location=f"{os.path.basename(target)}.data")
