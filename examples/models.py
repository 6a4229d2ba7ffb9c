"""Small models, built by code so that there is nothing to download."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def export(folder, seed=0, extra_layers=0):
    """Write the three as files. Another seed gives other weights, as retraining would."""
    made = {"classifier": classifier(8 + extra_layers), "attention": attention(), "decoder": decoder()}
    for name, model in made.items():
        for weight in model.graph.initializer:
            weight.CopyFrom(numpy_helper.from_array(np.roll(numpy_helper.to_array(weight), seed), weight.name))
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())


def classifier(layers):
    nodes = [helper.make_node("Conv", ["image", "w0"], ["x0"], name="stem", pads=[1] * 4)]
    weights = [_weight("w0", 32, 3, 3, 3)]
    for layer in range(1, layers + 1):
        weights.append(_weight(f"w{layer}", 32, 32, 3, 3))
        nodes.append(helper.make_node("Conv", [f"x{layer - 1}", f"w{layer}"], [f"c{layer}"], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"c{layer}"], [f"x{layer}"]))
    nodes.append(helper.make_node("GlobalAveragePool", [f"x{layers}"], ["scores"]))
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 48, 48])
    return _model(nodes, image, "scores", weights)


def attention():
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["x"], name="embed"),
        helper.make_node("MatMul", ["x", "wq"], ["q"], name="query"),
        helper.make_node("Transpose", ["x"], ["k"], name="key", perm=[0, 2, 1]),
        helper.make_node("MatMul", ["q", "k"], ["logits"], name="logits"),
        helper.make_node("Softmax", ["logits"], ["shares"], name="softmax"),
        helper.make_node("MatMul", ["shares", "x"], ["hidden"], name="mix"),
    ]
    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "sequence_length"])
    return _model(nodes, ids, "hidden", [_weight("table", 1000, 128), _weight("wq", 128, 128)])


def decoder():
    """One attention layer with a key-value cache, named as Optimum names them."""
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["x"], name="embed"),
        helper.make_node("MatMul", ["x", "wk"], ["k"], name="key"),
        helper.make_node("Concat", ["past_key_values.0.key", "k"], ["present.0.key"], name="remember", axis=1),
        helper.make_node("Transpose", ["present.0.key"], ["keys"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["x", "keys"], ["scores"], name="attend"),
        helper.make_node("Softmax", ["scores"], ["shares"]),
        helper.make_node("MatMul", ["shares", "present.0.key"], ["hidden"], name="mix"),
        helper.make_node("MatMul", ["hidden", "head"], ["logits"], name="head"),
    ]
    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "sequence_length"])
    model = _model(
        nodes, ids, "logits", [_weight("table", 1000, 128), _weight("wk", 128, 128), _weight("head", 128, 1000)]
    )
    for ports, name in ((model.graph.input, "past_key_values.0.key"), (model.graph.output, "present.0.key")):
        ports.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", f"{name[:4]}_length", 128]))
    return model


def _weight(name, *shape):
    """Whole-number arithmetic, so that the model has the same bytes on every platform."""
    scattered = (np.arange(np.prod(shape), dtype=np.int64) * 7919 + sum(name.encode())) % 255 - 127
    return numpy_helper.from_array((scattered / 1024).astype(np.float32).reshape(shape), name)


def _model(nodes, fed, output, weights):
    result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "example", [fed], [result], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    export(Path(__file__).parent)
