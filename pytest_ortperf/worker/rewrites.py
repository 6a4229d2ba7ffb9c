"""Changed copies of a model, made by the runtime's and onnx's own tools. Each function is a `Rewrite.tool`."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import onnx

from . import runtime
from .messages import Feed, ModelSpec

_FIRST_WITH_CONSTANT_WEIGHTS = 4  # IR version


def drop_weights_from_inputs(spec: ModelSpec, target: str, feeds: list[Feed]) -> None:
    model = onnx.load(spec.path)
    weights = {tensor.name for tensor in model.graph.initializer} - {name for feed in feeds for name in feed}
    kept = [port for port in model.graph.input if port.name not in weights]
    model.graph.ClearField("input")
    model.graph.input.extend(kept)
    model.ir_version = max(model.ir_version, _FIRST_WITH_CONSTANT_WEIGHTS)
    _save(model, spec, target)


def save_optimised(spec: ModelSpec, target: str, feeds: list[Feed]) -> None:
    options = {**spec.options, "optimized_model_filepath": target}
    if spec.external:
        options["session.optimized_model_external_initializers_file_name"] = f"{os.path.basename(target)}.data"
    runtime.create(replace(spec, options=options), lambda taken: None)


def fuse_transformer(spec: ModelSpec, target: str, feeds: list[Feed]) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    # Level 0 leaves out the runtime's own passes, whose result would suit only this machine.
    _save(optimize_model(spec.path, opt_level=0).model, spec, target)


def quantise_products(spec: ModelSpec, target: str, feeds: list[Feed]) -> None:
    _quantise_dynamically(spec, target, "QInt8", ["MatMul", "Attention", "LSTM", "Gather"])


def quantise_convolutions_too(spec: ModelSpec, target: str, feeds: list[Feed]) -> None:
    _quantise_dynamically(spec, target, "QUInt8", None)  # ConvInteger takes no signed weights in most releases


def quantise_statically(spec: ModelSpec, target: str, feeds: list[Feed]) -> None:
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
        left = iter(feeds)

        def get_next(self) -> Feed | None:
            return next(self.left, None)

    model = onnx.load(spec.path, load_external_data=False)
    quantization.quantize_static(
        spec.path,
        target,
        Samples(),
        per_channel=any(each.version >= 13 for each in model.opset_import if each.domain in ("", "ai.onnx")),
        activation_type=quantization.QuantType.QUInt8,
        use_external_data_format=bool(spec.external),
    )


def halve(spec: ModelSpec, target: str, feeds: list[Feed]) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(spec.path))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(target, use_external_data_format=bool(spec.external))


def compute_4_bits_in_int8(spec: ModelSpec, target: str, feeds: list[Feed]) -> None:
    model = onnx.load(spec.path)
    for node in (node for node in model.graph.node if node.op_type == "MatMulNBits"):
        kept = [item for item in node.attribute if item.name != "accuracy_level"]
        node.ClearField("attribute")
        node.attribute.extend([*kept, onnx.helper.make_attribute("accuracy_level", 4)])
    _save(model, spec, target)


def _quantise_dynamically(spec: ModelSpec, target: str, weights: str, operators: list[str] | None) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(
        spec.path,
        target,
        op_types_to_quantize=operators,
        per_channel=operators is not None,
        weight_type=getattr(quantization.QuantType, weights),
        use_external_data_format=bool(spec.external),
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},  # what fused nodes give cannot be inferred
    )


def _save(model: Any, spec: ModelSpec, target: str) -> None:
    onnx.save(model, target, save_as_external_data=bool(spec.external), location=f"{os.path.basename(target)}.data")
