"""Twenty changes of different kinds, and whether the failure's cause names each. Old models are gone."""

import re
import sys
import tempfile
from pathlib import Path

import common
import numpy as np
import onnx
from onnx import helper, numpy_helper

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import mistake

node, rng = helper.make_node, np.random.default_rng(0)


def model(nodes, shape, outputs=("y",), element=onnx.TensorProto.FLOAT, **weights):
    stored = [numpy_helper.from_array(np.asarray(values), name) for name, values in weights.items()]
    ends = [helper.make_tensor_value_info("x", element, shape)], list(map(helper.make_empty_tensor_value_info, outputs))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(helper.make_graph(nodes, "planted", *ends, stored), opset_imports=opsets, ir_version=8)


def weight(*shape, dtype="f"):
    return (rng.standard_normal(shape) / 16).astype(dtype)


def convolution(kernel=3, stride=2, group=2):
    given = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "group": group}
    return model([node("Conv", ["x", "w"], ["y"], **given)], [1, 32, 96, 96], w=weight(32, 32 // group, kernel, kernel))


def products(width=256, rows=128, dtype="f", between=()):
    nodes = [
        node("MatMul", ["x", "a"], ["h0"]),
        *(node(op, [f"h{at}"], [f"h{at + 1}"]) for at, op in enumerate(between)),
    ]
    nodes.append(node("MatMul", [f"h{len(between)}", "b"], ["y"]))
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return model(
        nodes, [rows, 256], element=element, a=weight(256, width, dtype=dtype), b=weight(width, 256, dtype=dtype)
    )


def four_bits(level):
    sizes = {"K": 1024, "N": 1024, "bits": 4, "block_size": 32, "accuracy_level": level}
    product = node("MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", **sizes)
    return model([product], [1, 1024], w=rng.integers(0, 255, (1024, 32, 16), "u1"), s=weight(1024 * 32))


def resize(scale=2, mode="nearest"):
    return model(
        [node("Resize", ["x", "", "s"], ["y"], mode=mode)], [1, 8, 64, 64], s=np.array([1, 1, scale, scale], "f")
    )


def top(k):
    return model([node("TopK", ["x", "k"], ["y", "at"])], [16, 10_000], k=[k])


def spare_output(kept):
    nodes = [node("MatMul", ["x", "w"], ["y"]), node("Softmax", ["y"], ["s"]), node("Sin", ["s"], ["debug"])]
    return model(nodes[: 1 + 2 * kept], [256, 256], ["y", "debug"][: 1 + kept], w=weight(256, 256))


def sound():
    found = mistake.model()
    del found.graph.input[1:]
    return found


# The old model, the new one, today's settings, and what the cause must say.
MODELS = {
    "a larger kernel": (convolution(), convolution(kernel=5), "", r"kernel_shape went from \[3,3\] to \[5,5\]"),
    "a smaller stride": (convolution(), convolution(stride=1), "", r"strides went from \[2,2\] to \[1,1\]"),
    "fewer groups": (convolution(), convolution(group=1), "", "group went from 2 to 1"),
    "accuracy_level": (four_bits(4), four_bits(1), "", "accuracy_level went from 4 to 1"),
    "another way of resizing": (resize(), resize(mode="cubic"), "", "mode went from nearest to cubic"),
    "a larger scale": (resize(), resize(4), "", r"from \[1,1,2,2\] to \[1,1,4,4\]"),
    "a larger k": (top(5), top(2000), "", r"TopK.* from \[5\] to \[2000\]"),
    "weights as inputs": (sound(), mistake.model(), "", "weights became inputs"),
    "deeper": (common.family_model("gemm", 10), common.family_model("gemm", 12), "", "MatMul 10 to 12"),
    "wider": (products(), products(384), "", r"MatMul.*256\] to float\[.*384"),
    "another activation": (products(between=["Relu"]), products(between=["Softplus"]), "", "Softplus 0 to 1"),
    "double precision": (products(), products(dtype="d"), "", r"float\[256,256\] to double"),
    "a larger fixed input": (products(), products(rows=256), "", "fed x of 256x256, and was fed 128x256"),
    "an output for debugging": (spare_output(False), spare_output(True), "", "more outputs: debug"),
    "optimisation off": (sound(), sound(), "options={'graph_optimization_level': 'off'}", "graph_optimization_level"),
}
SERVICE = """import numpy, onnxruntime
KEY = "session.disable_prepacking"
def session():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession("model.onnx", options)
def service():
    model, x = session(), numpy.ones((8, 256), "f")
    return lambda: model.run(None, {"v0": x})
"""
# The edit to that service, and what the cause must say.
PIPELINES = {
    "longer inputs": ("(8, 256)", "(64, 256)", "fed v0 of 64x256, and was fed 8x256"),
    "a session for each call": ("model.run", "session().run", "each call creates a session, at app.py"),
    "a second run": ("model.run(None, {", "model.run(None, {'v0': x}) and model.run(None, {", "from 1 to 2"),
    "no prepacking": ("= 1\n", "= 1\n    options.add_session_config_entry(KEY, '1')\n", "disable_prepacking"),
    "a deeper model in a pipeline": ("", "", "model.onnx: .*MatMul 10 to 13"),
}


def of_a_model(folder, old, new, settings):
    common.write_tests(folder)
    onnx.save(old, folder / "model.onnx")
    common.gate(folder, "test_gate.py", "--ortperf-update")
    common.write_tests(folder, settings)
    onnx.save(new, folder / "model.onnx")
    return common.gate(folder, "test_gate.py")[1][0]


def of_a_pipeline(folder, old, new):
    (folder / "test_app.py").write_text("import app\ndef test_app(ortperf):\n    ortperf.pipeline(app.service)\n")
    (folder / "app.py").write_text(SERVICE)
    onnx.save(common.family_model("gemm", 10, free_rows=True), folder / "model.onnx")
    common.commit(folder)
    (folder / "app.py").write_text(SERVICE.replace(old, new))
    onnx.save(common.family_model("gemm", 10 if old else 13, free_rows=True), folder / "model.onnx")
    return common.gate(folder, "--ortperf-base=main")[1][0]


if __name__ == "__main__":
    named = 0
    for name, (*change, pattern) in (MODELS | PIPELINES).items():
        with tempfile.TemporaryDirectory() as scratch:
            result = (of_a_model if name in MODELS else of_a_pipeline)(Path(scratch), *change)
        first = next(iter(result["explanation"]), "")
        named += (right := first.startswith("cause: ") and bool(re.search(pattern, first)))
        print(f"{name}: {result['verdict']}, {'named' if right else 'NOT NAMED'}", *result["explanation"], sep="\n  ")
    print(f"{named} of {len(MODELS | PIPELINES)} are named in the first line")
