"""The tensors alive at the moment of highest use, from the optimised graph and a real run's order and shapes."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec.structs import replace

from ...measure.trace import Execution
from ...results import PeakTensors, Tensor
from ...worker.last_layers import reads_of
from ...workload import proto

# Their output is their input's buffer.
_VIEWS = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
# They overwrite an input that nothing reads later.
_IN_PLACE = {"Cast", "Celu", "Clip", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Sigmoid", "Softplus", "Tanh"}


_Step = tuple[proto.NodeProto, Execution]


@dataclass(eq=False)
class _Buffer:
    """The memory of an activation, which views and in-place results take over."""

    tenants: dict[int, Tensor]  # by the step from which each lives in it
    bytes: int
    last_step: int


def find_peak(
    model: proto.ModelProto, run: Sequence[Execution], fed: Mapping[str, tuple[int, ...]]
) -> PeakTensors | None:
    steps = list(_steps(model.graph, run))
    if not steps:
        return None
    buffers = _buffers(model.graph, steps)
    in_use = np.zeros(len(steps))
    for buffer in buffers:
        in_use[min(buffer.tenants) : buffer.last_step + 1] += buffer.bytes
    moment = int(in_use.argmax())
    _, fullest = steps[moment]

    tensors = _weights_and_inputs(model, fed)
    for buffer in buffers:
        so_far = [tensor for since, tensor in buffer.tenants.items() if since <= moment <= buffer.last_step]
        tensors += so_far[-1:]
    tensors.sort(key=lambda tensor: -tensor.bytes)
    whole = sum(tensor.bytes for tensor in tensors)
    weight_bytes = sum(tensor.bytes for tensor in tensors if tensor.kind == "weight")
    arenas = [execution.arena for execution in run if execution.arena]
    return PeakTensors(
        node=fullest.node,
        tensors=[replace(tensor, share=round(tensor.bytes / (whole or 1), 5)) for tensor in tensors],
        weight_bytes=weight_bytes,
        activation_bytes=whole - weight_bytes,
        arena_in_use_bytes=max((used for used, _ in arenas), default=None),
        arena_held_bytes=max((held for _, held in arenas), default=None),
    )


def _steps(graph: proto.GraphProto, run: Sequence[Execution]) -> Iterator[_Step]:
    """The profiler makes up names for unnamed nodes. The saved graph lists those in the order in which they run."""
    named = {node.name: node for node in graph.node if node.name}
    unnamed: dict[str, deque[proto.NodeProto]] = defaultdict(deque)
    for node in graph.node:
        if not node.name:
            unnamed[node.op_type].append(node)
    for execution in run:
        if execution.nested:
            continue
        if execution.node in named:
            yield named[execution.node], execution
        elif unnamed[execution.type]:
            yield unnamed[execution.type].popleft(), execution


def _buffers(graph: proto.GraphProto, steps: Sequence[_Step]) -> list[_Buffer]:
    results = {output.name for output in graph.output}
    last_read = {name: index for index, (node, _) in enumerate(steps) for name in reads_of(node)}
    last_read |= dict.fromkeys(results, len(steps))
    buffer_of: dict[str, _Buffer] = {}

    for index, (node, execution) in enumerate(steps):
        for name, (profiled_type, shape) in zip(filter(None, node.output), execution.tensors("output")):
            element = "float16" if profiled_type == "MLFloat16" else profiled_type.lower().removesuffix("_t")
            size = proto.byte_count(element, shape)
            buffer = buffer_of.get(node.input[0]) if node.input else None
            is_a_view = node.op_type in _VIEWS
            overwrites = node.op_type in _IN_PLACE and buffer and buffer.last_step == index and buffer.bytes == size
            if name in results or not (is_a_view or overwrites):
                buffer = _Buffer({}, size, last_step=index)
            if buffer is None:  # A view of a weight or of an input takes no memory of its own.
                continue
            producer = f"{execution.node} ({execution.type})"
            buffer.tenants[index] = Tensor(name, "activation", producer, shape, element, size, 0, execution.type)
            buffer.last_step = max(buffer.last_step, last_read.get(name, index))
            buffer_of[name] = buffer
    return list(dict.fromkeys(buffer_of.values()))


def _weights_and_inputs(model: proto.ModelProto, fed: Mapping[str, tuple[int, ...]]) -> list[Tensor]:
    """These are alive throughout. An input that is fed takes the place of a weight of the same name."""
    tensors = {}

    def add(kind: Literal["weight", "input"], name: str, type_code: int, shape: Sequence[int]) -> None:
        element = proto.type_name(type_code)
        tensors[name] = Tensor(name, kind, "", list(shape), element, proto.byte_count(element, shape), 0)

    for name, tensor in proto.tensors(model):
        if name:
            add("weight", name, tensor.data_type, tensor.dims)
    for port in model.graph.input:
        if port.name in fed:
            add("input", port.name, port.type.tensor_type.elem_type, fed[port.name])
    return list(tensors.values())
