"""Writes mistake.onnx, a small image model that was exported badly. `ortperf tune mistake.onnx` finds out how."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

CHANNELS = 32


def model(layers=4):
    rng, nodes, weights = np.random.default_rng(0), [], {}
    for at in range(layers):
        norm = [f"{name}{at}" for name in ("scale", "shift", "mean", "variance")]
        weights |= {f"kernel{at}": rng.normal(0, 0.3, (CHANNELS, 1, 3, 3))}
        weights |= {name: rng.uniform(0.5, 1, CHANNELS) for name in norm}
        nodes += [
            helper.make_node("Conv", [f"x{at}", f"kernel{at}"], [f"c{at}"], pads=[1] * 4, group=CHANNELS),
            helper.make_node("BatchNormalization", [f"c{at}", *norm], [f"n{at}"]),
            helper.make_node("Relu", [f"n{at}"], [f"x{at + 1}"]),
        ]
    shapes = {"x0": (1, CHANNELS, 56, 56)} | {name: values.shape for name, values in weights.items()}
    inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    output = helper.make_tensor_value_info(f"x{layers}", onnx.TensorProto.FLOAT, shapes["x0"])
    stored = [numpy_helper.from_array(values.astype("f"), name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "mistake", inputs, [output], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    onnx.save(model(), "mistake.onnx")
