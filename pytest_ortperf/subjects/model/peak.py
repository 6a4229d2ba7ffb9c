"""The tensors alive at the moment of highest use, from the optimised graph and a real run's order and shapes."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...measure.trace import Execution
from ...results import PeakTensors, Tensor
from ...workload import proto

# Their output is their input's buffer.
_VIEWS = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
# They overwrite an input that nothing reads later.
_IN_PLACE = {"Cast", "Celu", "Clip", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Sigmoid", "Softplus", "Tanh"}

TensorKind = Literal["weight", "activation", "input"]


class _Step(NamedTuple):
    node: proto.NodeProto
    execution: Execution


class _Tenant(NamedTuple):
    """A tensor that lives in a buffer from one step on."""

    since: int
    name: str
    producer: str
    shape: list[int]
    operator: str = ""


@dataclass(eq=False)
class _Buffer:
    kind: TensorKind
    element: str
    bytes: int
    first_step: int
    last_step: int
    tenants: list[_Tenant] = field(default_factory=list)


def find_peak(
    model: proto.ModelProto, run: Sequence[Execution], fed: Mapping[str, tuple[int, ...]]
) -> PeakTensors | None:
    steps = list(_steps(model.graph, run))
    if not steps:
        return None
    buffers = _buffers(model, steps, fed)
    in_use = _bytes_by_step(buffers, len(steps))
    most = max(in_use)
    moment = in_use.index(most)

    tensors = []
    for buffer in buffers:
        if buffer.first_step <= moment <= buffer.last_step:
            tenant = [tenant for tenant in buffer.tenants if tenant.since <= moment][-1]
            share = round(buffer.bytes / (most or 1), 5)
            tensors.append(
                Tensor(
                    tenant.name,
                    buffer.kind,
                    tenant.producer,
                    tenant.shape,
                    buffer.element,
                    buffer.bytes,
                    share,
                    tenant.operator,
                )
            )
    weight_bytes = sum(tensor.bytes for tensor in tensors if tensor.kind == "weight")
    arenas = [execution.arena for execution in run if execution.arena]
    return PeakTensors(
        node=steps[moment].execution.node,
        tensors=sorted(tensors, key=lambda tensor: -tensor.bytes),
        weight_bytes=weight_bytes,
        activation_bytes=most - weight_bytes,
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
            yield _Step(named[execution.node], execution)
        elif unnamed[execution.type]:
            yield _Step(unnamed[execution.type].popleft(), execution)


def _bytes_by_step(buffers: Sequence[_Buffer], step_count: int) -> list[int]:
    growth = [0] * (step_count + 2)
    for buffer in buffers:
        growth[buffer.first_step] += buffer.bytes
        growth[buffer.last_step + 1] -= buffer.bytes
    return list(itertools.accumulate(growth[:step_count]))


def _buffers(model: proto.ModelProto, steps: Sequence[_Step], fed: Mapping[str, tuple[int, ...]]) -> list[_Buffer]:
    results = {output.name for output in model.graph.output}
    last_read = {name: index for index, step in enumerate(steps) for name in _reads(step.node)}
    last_read |= dict.fromkeys(results, len(steps))
    buffer_of = _permanent_buffers(model, fed, len(steps))

    for index, (node, execution) in enumerate(steps):
        for name, (profiled_type, shape) in zip(filter(None, node.output), execution.outputs):
            element = "float16" if profiled_type == "MLFloat16" else profiled_type.lower().removesuffix("_t")
            size = proto.byte_count(element, shape)
            buffer = buffer_of.get(node.input[0]) if node.input else None
            if buffer is None or name in results or not _can_reuse(buffer, node.op_type, index, size):
                buffer = _Buffer("activation", element, size, first_step=index, last_step=index)
            buffer.last_step = max(buffer.last_step, last_read.get(name, index))
            if buffer.kind == "activation":
                buffer.tenants.append(
                    _Tenant(index, name, f"{execution.node} ({execution.type})", shape, execution.type)
                )
            buffer_of[name] = buffer
    return list(dict.fromkeys(buffer_of.values()))


def _permanent_buffers(
    model: proto.ModelProto, fed: Mapping[str, tuple[int, ...]], last_step: int
) -> dict[str, _Buffer]:
    """Those of the weights and the inputs, by name."""

    def permanent(kind: TensorKind, name: str, type_code: int, shape: list[int]) -> _Buffer:
        element = proto.type_name(type_code)
        return _Buffer(kind, element, proto.byte_count(element, shape), 0, last_step, [_Tenant(0, name, "", shape)])

    buffers = {}
    for name, tensor in proto.tensors(model):
        if name:
            buffers[name] = permanent("weight", name, tensor.data_type, list(tensor.dims))
    for port in model.graph.input:
        if port.name in fed:
            buffers[port.name] = permanent("input", port.name, port.type.tensor_type.elem_type, list(fed[port.name]))
    return buffers


def _can_reuse(buffer: _Buffer, operator: str, step: int, size: int) -> bool:
    """Whether an output of that size goes into the buffer of the node's first input."""
    is_free_after = buffer.kind == "activation" and buffer.last_step == step
    return operator in _VIEWS or (operator in _IN_PLACE and is_free_after and buffer.bytes == size)


def _reads(node: proto.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in proto.subgraphs(node):
        for inner in graph.node:
            yield from _reads(inner)
