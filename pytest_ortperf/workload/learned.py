"""Telling what a model may have learned from what only describes its graph.

Any value counts as learned unless a rule here says that it is not, so an unknown operator errs towards secrecy.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from . import proto, tensors
from .fills import Array
from .flow import Flow

SMALL = 64  # elements. No operand that gives a shape, an axis or a count is longer.
_MOST_AXES = 8
_MOST_PATTERN_BYTES = 2**25  # A larger tensor is not read to see whether it is a mask or a row of positions.

_HEAD_SIZES = [*range(2, 17), *range(24, 257, 8), 384, 512, 768, 1024]
# Architectures are written with these numbers. The runtime fuses nodes only if it finds these very values.
_CONVENTIONS = np.array(
    [
        *(digit * 10.0**power for digit in range(1, 10) for power in range(-12, 10)),
        *(2.0**power for power in range(-24, 32)),
        *(size**power for size in _HEAD_SIZES for power in (0.5, -0.5, -0.25)),  # These scale an attention.
        *range(11, 16),
        *(127, 255, 65504, 1 / 3, 1 / 6, 1 / 255, 1.5, math.pi, 2 * math.pi),
        *(0.044715, math.sqrt(2 / math.pi), 1.702),  # These approximate GELU.
    ]
)

_STANDARD_DOMAINS = ("", "ai.onnx", "com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc")
# The text of these attributes picks one of an operator's modes.
_MODES = """activation activation_type activations aggregate_function approximate auto_pad case_change_action cast_to
    coordinate_transformation_mode direction equation k_quant_type keep_aspect_ratio_policy kernel_type locale map_form
    mode nearest_mode norm padding_mode post_transform quant_type reduction v_quant_type""".split()  # noqa: SIM905
# These attributes of classical models give sizes, and the topology of trees.
_LAYOUT = """class_nodeids class_treeids inputdimensions max_map multi_class n_supports n_targets nodes_falseleafs
    nodes_falsenodeids nodes_modes nodes_nodeids nodes_treeids nodes_trueleafs nodes_truenodeids one_class
    target_nodeids target_treeids targets tree_roots vectors_per_class zeros""".split()  # noqa: SIM905
# Standard operators take what they learned as inputs, but for these attributes.
_STANDARD_BUT_LEARNED = ("pool_int64s", "ngram_indexes", "value_int", "value_ints", "value_float")
# These lists of floats set a standard operator up.
_STANDARD_FLOAT_LISTS = ("scales", "activation_alpha", "activation_beta", "activation_params")


def is_conventional(value: float, precision: float = 1e-4) -> bool:
    """Whether it is a number that people write, such as 0.5 or 1e-5, and not one that training finds."""
    size = abs(value)
    if size == 0 or not size < 1e18:  # The limits of a type, infinity and NaN mark masks and open ends.
        return True
    return bool(np.isclose(size, _CONVENTIONS, rtol=precision, atol=0).any())


class LearnedValues:
    """Tells whether a tensor or an attribute of one model holds learned values. `folder` has its external data."""

    def __init__(self, model: proto.ModelProto, folder: Path) -> None:
        self._folder = folder
        self._functions = {(function.domain, function.name): function for function in model.functions}
        self.flow = Flow(model, function_bodies=True)
        self._steering = self.flow.steering_constants({name for name, _ in proto.tensors(model)})

    def in_tensor(self, name: str, tensor: proto.TensorProto) -> bool:
        """`name` is the one under which nodes read the tensor."""
        if tensor.data_type == tensor.STRING:
            return any(tensor.string_data)
        if tensors.storage_type(tensor) is None:
            return True
        count = math.prod(tensor.dims)
        if count == 0 or (count <= SMALL and name in self._steering):
            return False
        if count > SMALL and not self._may_be_a_pattern(name, tensor):
            return True
        return _are_learned(tensor, tensors.read_numbers(tensor, self._folder))

    def in_attribute(self, node: proto.NodeProto, attribute: Any, depth: int = 0) -> bool:
        """Judge the numbers or the text in an attribute. A tensor or a graph in it must be asked about by itself."""
        if function := self._functions.get((node.domain, node.op_type)):
            return self.in_parameter(function, attribute, depth)
        return _is_learned_attribute(node, attribute)

    def in_parameter(self, function: Any, attribute: Any, depth: int = 0) -> bool:
        """Judge an attribute that is passed to a function. It is learned if any node in the function takes it so."""
        attributes = [(node, inner) for node in proto.nodes(function) for inner in node.attribute]
        uses = [(node, inner.name) for node, inner in attributes if inner.ref_attr_name == attribute.name]
        is_recursive = depth > len(self._functions)
        if not uses or is_recursive:
            return True
        for node, name_there in uses:
            passed = type(attribute)()
            passed.CopyFrom(attribute)
            passed.name = name_there
            if self.in_attribute(node, passed, depth + 1):
                return True
        return False

    def _may_be_a_pattern(self, name: str, tensor: proto.TensorProto) -> bool:
        is_index_or_mask = tensor.data_type in (tensor.INT32, tensor.INT64, tensor.BOOL) or self.flow.steers(name)
        return is_index_or_mask and proto.tensor_bytes(tensor) <= _MOST_PATTERN_BYTES


def is_uniform(values: Array) -> bool:
    """Whether all the values are the same. NaN counts as equal to itself."""
    return np.array_equal(values, np.broadcast_to(values[:1], values.shape), equal_nan=values.dtype.kind == "f")


def _are_learned(tensor: proto.TensorProto, values: Array) -> bool:
    """Judge a tensor by its values. Only one conventional number, a list of axes or a plain pattern is not learned."""
    if values.size == 0:
        return False
    if is_uniform(values):
        is_half_precision = tensor.data_type in (tensor.FLOAT16, tensor.BFLOAT16)
        return not is_conventional(float(values[0]), precision=4e-3 if is_half_precision else 1e-4)
    is_packed = values.size != math.prod(tensor.dims)
    if values.dtype.kind == "f" or is_packed:
        return True
    if tensor.data_type in (tensor.INT32, tensor.INT64) and _are_axes(values):
        return False
    return not _is_pattern(values.astype(np.int64).reshape(tensor.dims))


def _is_learned_attribute(node: proto.NodeProto, attribute: Any) -> bool:
    name = attribute.name
    is_standard = node.domain in _STANDARD_DOMAINS
    if name in _LAYOUT and node.domain == "ai.onnx.ml":
        return False
    if attribute.s or any(attribute.strings):
        return name not in _MODES
    if attribute.floats:
        return not (is_standard and name in _STANDARD_FLOAT_LISTS)
    if is_standard and name not in _STANDARD_BUT_LEARNED:
        return False
    if attribute.ints:  # A list of only zeros, or only ones, tells nothing.
        return set(attribute.ints) not in ({0}, {1})
    return not (is_conventional(attribute.f) and is_conventional(attribute.i))


def _are_axes(values: Array) -> bool:
    return values.size <= _MOST_AXES and bool((np.abs(values) <= _MOST_AXES).all())


def _is_pattern(values: Array) -> bool:
    """Positions that count up from 0 or 1, and the triangle of a causal mask, follow from their shape alone."""
    flat = values.reshape(-1)
    if flat[0] in (0, 1) and (np.diff(flat) == 1).all():
        return True
    if values.ndim < 2:
        return False
    for diagonal in (0, -1):
        triangle = np.tri(values.shape[-2], values.shape[-1], k=diagonal, dtype=np.int64)
        if (values == triangle).all() or (values == 1 - triangle).all():
            return True
    return False
