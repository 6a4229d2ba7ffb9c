"""Synthetic models for scaling tests. Each takes a node count; those made of pairs round it down to even."""

from collections.abc import Sequence

from .workload.proto import ModelProto, NodeProto, TensorProto

__all__ = ["dead_fanout", "matmul_add_pairs", "relu_chain", "reverse_constant_chain", "silu_chain", "wide_fanout"]

_SHAPE = (4, 4)


def relu_chain(nodes: int) -> ModelProto:
    """Each Relu reads the one before it."""
    chain = [_node("Relu", [f"v{index}"], f"v{index + 1}") for index in range(_count(nodes, 1))]
    return _model("relu_chain", chain, [f"v{nodes}"])


def silu_chain(nodes: int) -> ModelProto:
    """A chain of x * Sigmoid(x), each pair of which the runtime fuses."""
    chain = []
    for index in range(pairs := _count(nodes, 2) // 2):
        chain.append(_node("Sigmoid", [f"v{index}"], f"s{index}"))
        chain.append(_node("Mul", [f"v{index}", f"s{index}"], f"v{index + 1}"))
    return _model("silu_chain", chain, [f"v{pairs}"])


def wide_fanout(nodes: int) -> ModelProto:
    """One input, and every node an output."""
    return _model("wide_fanout", _fan(nodes), [f"y{index}" for index in range(nodes)])


def dead_fanout(nodes: int) -> ModelProto:
    """One input, and all nodes dead but one."""
    return _model("dead_fanout", _fan(nodes), ["y0"])


def matmul_add_pairs(nodes: int) -> ModelProto:
    """Independent MatMul and Add pairs, each of which the runtime fuses into a Gemm."""
    pairs = range(_count(nodes, 2) // 2)
    body = []
    for index in pairs:
        body.append(_node("MatMul", ["v0", f"w{index}"], f"m{index}"))
        body.append(_node("Add", [f"m{index}", "bias"], f"y{index}"))
    weights = [_constant("bias", 1), *(_constant(f"w{index}", index) for index in pairs)]
    return _model("matmul_add_pairs", body, [f"y{index}" for index in pairs], weights)


def reverse_constant_chain(nodes: int) -> ModelProto:
    """A chain that folds into one constant, listed against its order of dependency."""
    chain = [_node("Neg", [f"c{index}"], f"c{index + 1}") for index in range(_count(nodes, 1) - 1)]
    chain.append(_node("Add", ["v0", f"c{nodes - 1}"], "y"))
    return _model("reverse_constant_chain", chain[::-1], ["y"], [_constant("c0", 1)])


def _count(nodes: int, least: int) -> int:
    if nodes < least:
        raise ValueError(f"this graph needs at least {least} node(s), not {nodes}")
    return nodes


def _fan(nodes: int) -> list[NodeProto]:
    """The slopes differ, or the runtime would merge the nodes as duplicates."""
    fan = [_node("LeakyRelu", ["v0"], f"y{index}") for index in range(_count(nodes, 1))]
    for index, node in enumerate(fan):
        node.attribute.add(name="alpha", type="FLOAT", f=index / nodes)
    return fan


def _node(op_type: str, inputs: list[str], output: str) -> NodeProto:
    return NodeProto(op_type=op_type, input=inputs, output=[output])


def _constant(name: str, value: float) -> TensorProto:
    return TensorProto(name=name, data_type=TensorProto.FLOAT, dims=_SHAPE, float_data=[value] * 16)


def _model(name: str, nodes: list[NodeProto], outputs: list[str], weights: Sequence[TensorProto] = ()) -> ModelProto:
    model = ModelProto(ir_version=8)
    model.opset_import.add(domain="", version=17)
    model.graph.name = name
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(weights)
    for ports, names in ((model.graph.input, ["v0"]), (model.graph.output, outputs)):
        for port in names:
            tensor = ports.add(name=port).type.tensor_type
            tensor.elem_type = TensorProto.FLOAT
            for size in _SHAPE:
                tensor.shape.dim.add(dim_value=size)
    return model
