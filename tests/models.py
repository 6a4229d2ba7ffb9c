"""Small models for the tests."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node


def value(name, dims, element="float"):
    return helper.make_tensor_value_info(name, getattr(TensorProto, element.upper()), dims)


def weight(name, *shape, seed=0):
    values = np.random.default_rng(seed).standard_normal(shape) / np.sqrt(shape[0])
    return numpy_helper.from_array(values.astype(np.float32), name)


def constant(name, values, dtype=np.int64):
    return numpy_helper.from_array(np.array(values, dtype), name)


def model(nodes, inputs, outputs, weights=(), opset=17, ir_version=8, **extra):
    outputs = [value(item, None) if isinstance(item, str) else item for item in outputs]
    opsets = [helper.make_opsetid(*pair) for pair in (("", opset), ("test", 1), ("ai.onnx.ml", 2))]
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version, **extra)


def tiny(op="Relu", dims=("batch", 4)):
    return model([node(op, ["x"], ["y"])], [value("x", dims)], ["y"])


def dense(depth=2, width=256, rows=32, seed=0):
    """Its time, and its weights, are proportional to its depth."""
    nodes = [node("MatMul", [f"v{at}", f"w{at}"], [f"v{at + 1}"], name=f"layer{at}") for at in range(depth)]
    weights = [weight(f"w{at}", width, width, seed=100 * seed + at) for at in range(depth)]
    return model(nodes, [value("v0", [rows, width])], [f"v{depth}"], weights)


def unary(*ops, size=100_000):
    nodes = [node(op, [f"v{at}"], [f"v{at + 1}"], name=f"{op.lower()}{at}") for at, op in enumerate(ops)]
    return model(nodes, [value("v0", [size])], [f"v{len(ops)}"])


def hungry(mb):
    """Holds one activation of `mb` MB."""
    nodes = [node("Expand", ["x", "shape"], ["big"], name="grow"), node("ReduceMax", ["big"], ["y"], name="shrink")]
    return model(nodes, [value("x", [1])], ["y"], [constant("shape", [mb, 2**18])])


def faulty():
    return model([node("Faulty", ["x"], ["y"], domain="test")], [value("x", [1])], [value("y", [1])])


def weight_dependent():
    """Its output's length is the sum of its weights, as a duration predictor's is."""
    values = np.ones(1000, np.float32)
    values[0] = 50_000
    nodes = [
        node("Mul", ["w", "x"], ["scaled"]),
        node("ReduceSum", ["scaled"], ["total"]),
        node("Cast", ["total"], ["count"], to=TensorProto.INT64),
        node("Expand", ["x", "count"], ["y"]),
    ]
    return model(nodes, [value("x", [1])], ["y"], [numpy_helper.from_array(values, "w")])


def attention():
    nodes = [
        node("Transpose", ["x"], ["k"], perm=[0, 2, 1]),
        node("MatMul", ["x", "k"], ["logits"]),
        node("Softmax", ["logits"], ["shares"]),
        node("MatMul", ["shares", "x"], ["y"]),
    ]
    return model(nodes, [value("x", [1, "sequence_length", 16])], ["y"])


def where():
    shape = [2, 32, 56, 56]
    inputs = [value("mask", shape, "bool"), value("a", shape), value("b", shape)]
    return model([node("Where", ["mask", "a", "b"], ["y"])], inputs, ["y"])


def decoder(work_from=None, repeats=12):
    """It fails unless its cache, mask and positions agree. From the length `work_from`, a token costs much more."""
    nodes = [
        node("Gather", ["table", "input_ids"], ["x"]),
        node("Concat", ["past_key_values.0.key", "x"], ["present.0.key"], axis=1),
        node("Shape", ["present.0.key"], ["length"], start=1, end=2),
        node("Reshape", ["attention_mask", "length"], ["mask"]),
        node("ReduceMax", ["position_ids"], ["last"], keepdims=0),
        node("Add", ["last", "one"], ["count"]),
        node("Reshape", ["mask", "count"], ["checked"]),
        node("GreaterOrEqual", ["length", "limit"], ["late"]),
        node("Where", ["late", "many", "few"], ["shape"]),
        node("Expand", ["seed", "shape"], ["wide"]),
        node("Erf", ["wide"], ["logits"]),
    ]
    inputs = [
        value("input_ids", ["batch_size", "sequence_length"], "int64"),
        value("attention_mask", ["batch_size", "past_sequence_length + 1"], "int64"),
        value("position_ids", ["batch_size", "sequence_length"], "int64"),
        value("past_key_values.0.key", ["batch_size", "past_sequence_length", 64]),
    ]
    weights = [weight("table", 50, 64), constant("one", [1]), constant("limit", [work_from or 10**6])]
    weights += [constant("many", [repeats * 50_000]), constant("few", [50_000]), constant("seed", [0.5], np.float32)]
    return model(nodes, inputs, ["logits", "present.0.key", value("checked", None, "int64")], weights)


def counter(limit=10**9):
    """It adds one to its state, and fails once that reaches `limit`."""
    nodes = [
        node("Add", ["state", "one"], ["state_out"]),
        node("Div", ["state_out", "limit"], ["beyond"]),
        node("Gather", ["x", "beyond"], ["y"]),
    ]
    outputs = ["y", value("state_out", [1], "int64")]
    return model(
        nodes,
        [value("x", [1]), value("state", [1], "int64")],
        outputs,
        [constant("one", [1]), constant("limit", [limit])],
    )


def forest(trees=20, depth=6, seed=0):
    """A classifier of full trees over four features."""
    rng = np.random.default_rng(seed)
    count, splits = 2 ** (depth + 1) - 1, 2**depth - 1
    ids = np.arange(count)
    ensemble = node(
        "TreeEnsembleClassifier",
        ["x"],
        ["label", "scores"],
        domain="ai.onnx.ml",
        classlabels_strings=["stayed", "churned", "unknown"],
        nodes_treeids=np.repeat(range(trees), count).tolist(),
        nodes_nodeids=ids.tolist() * trees,
        nodes_modes=(["BRANCH_LEQ"] * splits + ["LEAF"] * (splits + 1)) * trees,
        nodes_truenodeids=np.where(ids < splits, 2 * ids + 1, 0).tolist() * trees,
        nodes_falsenodeids=np.where(ids < splits, 2 * ids + 2, 0).tolist() * trees,
        nodes_featureids=rng.integers(0, 4, count * trees).tolist(),
        nodes_values=rng.random(count * trees).tolist(),
        class_treeids=np.repeat(range(trees), splits + 1).tolist(),
        class_nodeids=ids[splits:].tolist() * trees,
        class_ids=rng.integers(0, 3, (splits + 1) * trees).tolist(),
        class_weights=rng.random((splits + 1) * trees).tolist(),
    )
    return model([ensemble], [value("x", ["rows", 4])], [value("label", None, "string"), "scores"])
