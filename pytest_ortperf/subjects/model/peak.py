"""The tensors alive at the moment of highest use, from the optimised graph and a real run's order and shapes."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from ...measure.trace import Execution
from ...results import Peak, Tensor
from ...workload import proto

# Their output is their input's buffer.
_VIEWS = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
# They overwrite an input that nothing reads later.
_IN_PLACE = {"Cast", "Celu", "Clip", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Sigmoid", "Softplus", "Tanh"}

Kind = Literal["weight", "activation", "input"]


@dataclass
class _Buffer:
    kind: Kind
    type: str
    bytes: int
    born: int
    dies: int
    holders: list[tuple[int, str, str, list[int]]]  # step, name, producer and shape of each tensor that it holds


def find_peak(model: proto.ModelProto, run: list[Execution], fed: Mapping[str, tuple[int, ...]]) -> Peak | None:
    order = list(_match(model.graph, run))
    if not order:
        return None
    buffers = _buffers(model, order, fed)
    change = [0] * (len(order) + 2)
    for buffer in buffers:
        change[buffer.born] += buffer.bytes
        change[buffer.dies + 1] -= buffer.bytes
    total = most = moment = 0
    for index in range(len(order)):
        total += change[index]
        if total > most:
            most, moment = total, index

    tensors = []
    for buffer in buffers:
        if buffer.born <= moment <= buffer.dies:
            _, name, producer, shape = [holder for holder in buffer.holders if holder[0] <= moment][-1]
            share = round(buffer.bytes / (most or 1), 5)
            tensors.append(Tensor(name, buffer.kind, producer, shape, buffer.type, buffer.bytes, share))
    tensors.sort(key=lambda tensor: -tensor.bytes)
    weights = sum(tensor.bytes for tensor in tensors if tensor.kind == "weight")
    arenas = [step.arena for step in run if step.arena]
    in_use, held = (max(figures) for figures in zip(*arenas)) if arenas else (None, None)
    return Peak(order[moment][1].node, tensors, weights, most - weights, in_use, held)


def _match(graph: proto.GraphProto, run: list[Execution]) -> Iterator[tuple[proto.NodeProto, Execution]]:
    """The profiler makes up names for unnamed nodes; the saved graph lists those in the order they run."""
    named = {node.name: node for node in graph.node if node.name}
    unnamed: dict[str, deque[proto.NodeProto]] = defaultdict(deque)
    for node in graph.node:
        if not node.name:
            unnamed[node.op_type].append(node)
    for step in run:
        if step.nested:
            continue
        if step.node in named:
            yield named[step.node], step
        elif unnamed[step.type]:
            yield unnamed[step.type].popleft(), step


def _reads(node: proto.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in proto.subgraphs(node):
        for inner in graph.node:
            yield from _reads(inner)


def _buffers(
    model: proto.ModelProto, order: list[tuple[proto.NodeProto, Execution]], fed: Mapping[str, tuple[int, ...]]
) -> list[_Buffer]:
    end = len(order)
    results = {item.name for item in model.graph.output}
    last_read = {name: index for index, (node, _) in enumerate(order) for name in _reads(node)}
    last_read |= dict.fromkeys(results, end)
    home: dict[str, _Buffer] = {}

    def keep_throughout(kind: Kind, name: str, code: int, shape: list[int]) -> None:
        element = proto.type_name(code)
        home[name] = _Buffer(kind, element, proto.byte_count(element, shape), 0, end, [(0, name, "", shape)])

    for name, tensor in proto.tensors(model):
        if name:
            keep_throughout("weight", name, tensor.data_type, list(tensor.dims))
    for item in model.graph.input:
        if item.name in fed:
            keep_throughout("input", item.name, item.type.tensor_type.elem_type, list(fed[item.name]))

    for index, (node, step) in enumerate(order):
        for name, (element, shape) in zip(filter(None, node.output), step.outputs):
            element = "float16" if element == "MLFloat16" else element.lower().removesuffix("_t")
            size = proto.byte_count(element, shape)
            source = home.get(node.input[0]) if node.input and name not in results else None
            overwritable = source and source.kind == "activation" and source.dies == index and source.bytes == size
            if not source or not (node.op_type in _VIEWS or (node.op_type in _IN_PLACE and overwritable)):
                source = _Buffer("activation", element, size, index, index, [])
            source.dies = max(source.dies, last_read.get(name, index))
            if source.kind == "activation":
                source.holders.append((index, name, f"{step.node} ({step.type})", shape))
            home[name] = source
    return list({id(buffer): buffer for buffer in home.values()}.values())
