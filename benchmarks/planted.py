"""Planted changes of different kinds, each with what a true cause must say. explanations.py runs them.

Most come with a decoy: a harmless change in the same commit, which must not be named.
"""

import functools
import io
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import mistake

node = helper.make_node
rng = np.random.default_rng(0)


@dataclass(frozen=True)
class ModelChange:
    """The old model is gone when the new one is measured, so its twin stands in."""

    old: Callable[[], onnx.ModelProto]
    new: Callable[[], onnx.ModelProto]
    cause: str  # a pattern that the first line must match
    also_true: str = "^$"  # a pattern for further causes that are true
    settings: str = ""
    new_settings: str = ""


def model(nodes, shape, outputs=("y",), element=onnx.TensorProto.FLOAT, opset=17, **weights):
    stored = [numpy_helper.from_array(np.asarray(values), name) for name, values in weights.items()]
    inputs = [helper.make_tensor_value_info("x", element, shape)]
    graph = helper.make_graph(nodes, "planted", inputs, list(map(helper.make_empty_tensor_value_info, outputs)), stored)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def with_decoys(changed):
    """Add a node that costs nothing in front of the first output, and spell a default out."""
    name = changed.graph.output[0].name
    for each in changed.graph.node:
        each.output[:] = ["renamed" if output == name else output for output in each.output]
        each.input[:] = ["renamed" if source == name else source for source in each.input]
        if each.op_type == "Conv":
            each.attribute.append(helper.make_attribute("auto_pad", "NOTSET"))
    changed.graph.node.append(node("Identity", ["renamed"], [name]))
    return changed


def weight(*shape, dtype="f"):
    return (rng.standard_normal(shape) / 16).astype(dtype)


def convolution(kernel=3, stride=2, group=2):
    given = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "group": group}
    return model([node("Conv", ["x", "w"], ["y"], **given)], [1, 32, 96, 96], w=weight(32, 32 // group, kernel, kernel))


def products(width=256, rows=128, dtype="f", between=(), opset=17):
    nodes = [node("MatMul", ["x", "a"], ["h0"])]
    nodes += [node(operator, [f"h{at}"], [f"h{at + 1}"]) for at, operator in enumerate(between)]
    nodes.append(node("MatMul", [f"h{len(between)}", "b"], ["y"]))
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    weights = {"a": weight(256, width, dtype=dtype), "b": weight(width, 256, dtype=dtype)}
    return model(nodes, [rows, 256], element=element, opset=opset, **weights)


def four_bits(level):
    sizes = {"K": 1024, "N": 1024, "bits": 4, "block_size": 32, "accuracy_level": level}
    product = node("MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", **sizes)
    return model([product], [64, 1024], w=rng.integers(0, 255, (1024, 32, 16), "u1"), s=weight(1024 * 32))


def upsampling(scale=2, slope=0.1):
    """The Resize itself is cheap. It is the Conv after it that takes the time."""
    nodes = [node("Resize", ["x", "", "s"], ["big"]), node("Conv", ["big", "w"], ["c"])]
    nodes.append(node("Elu", ["c"], ["y"], alpha=slope))
    return model(nodes, [1, 64, 16, 16], s=np.array([1, 1, scale, scale], "f"), w=weight(64, 64, 3, 3))


def top(k):
    return model([node("TopK", ["x", "k"], ["y", "at"])], [16, 10_000], k=[k])


def spare_output(kept):
    nodes = [node("MatMul", ["x", "w"], ["y"])]
    if kept:
        nodes += [node("Softmax", ["y"], ["s"]), node("Tan", ["s"], ["debug"])]
    return model(nodes, [256, 256], ["y", "debug"] if kept else ["y"], w=weight(256, 256))


def loop(trips, inside=False, width=256):
    weights = {f"w{at}": weight(width, width) for at in range(4)}
    nodes = [node("MatMul", [f"s{at}", f"w{at}"], [f"s{at + 1}"]) for at in range(4)]
    nodes.append(node("Identity", ["on"], ["still"]))
    types = {"i": onnx.TensorProto.INT64, "on": onnx.TensorProto.BOOL, "still": onnx.TensorProto.BOOL}
    ports = {name: helper.make_tensor_value_info(name, type, []) for name, type in types.items()}
    ports |= {name: helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ("s0", "s4")}
    inner = [numpy_helper.from_array(values, name) for name, values in weights.items() if inside]
    body = helper.make_graph(
        nodes, "body", [ports["i"], ports["on"], ports["s0"]], [ports["still"], ports["s4"]], inner
    )
    outer = {} if inside else weights
    return model([node("Loop", ["trips", "go", "x"], ["y"], body=body)], [8, width], trips=trips, go=True, **outer)


def embedding(rows, slope=0.1):
    nodes = [node("Gather", ["table", "x"], ["e"]), node("MatMul", ["e", "w"], ["m"])]
    nodes.append(node("LeakyRelu", ["m"], ["y"], alpha=slope))
    return model(nodes, [256], element=onnx.TensorProto.INT64, table=weight(rows, 256), w=weight(256, 1024))


def sound():
    found = mistake.model()
    del found.graph.input[1:]
    return found


def classical(name, **parameters):
    import skl2onnx
    from sklearn import ensemble, neighbors, svm

    features = np.random.default_rng(0).standard_normal((2000, 16)).astype("f")
    target = np.sin(features[:, :4]).sum(axis=1) + features[:, 5] * features[:, 6]
    kind = getattr(ensemble, name, None) or getattr(svm, name, None) or getattr(neighbors, name)
    fitted = kind(**parameters).fit(features, target > 0 if name.endswith("Classifier") else target)
    options = {"zipmap": False} if name.endswith("Classifier") else None
    return skl2onnx.to_onnx(fitted, features[:1], options=options, target_opset={"": 17, "ai.onnx.ml": 3})


def exported(kind, dynamo, **sizes):
    import torch
    from torch import nn

    def encoder(layers=2, hidden=256):
        layer = nn.TransformerEncoderLayer(128, 4, hidden, activation="gelu", batch_first=True)
        return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False), torch.zeros(1, 64, 128)

    def convnet(kernel=3, activation="ReLU"):
        layers = []
        for size in (3, kernel, 3):
            layers += [nn.Conv2d(16, 16, size, padding="same"), nn.BatchNorm2d(16), getattr(nn, activation)()]
        return nn.Sequential(*layers), torch.zeros(1, 16, 64, 64)

    torch.manual_seed(0)
    module, example = {"encoder": encoder, "convnet": convnet}[kind](**sizes)
    torch.backends.mha.set_fastpath_enabled(False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if dynamo:
            return torch.onnx.export(module.eval(), (example,), input_names=["x"], verbose=False).model_proto
        torch.onnx.export(module.eval(), (example,), stream := io.BytesIO(), input_names=["x"], dynamo=False)
    return onnx.load_from_string(stream.getvalue())


def change(make, old, new, cause, **more):
    """The same function makes both models."""
    return ModelChange(lambda: make(**old), lambda: with_decoys(make(**new)), cause, **more)


def retrained(name, old, new, cause, **more):
    make = functools.partial(classical, name)
    return ModelChange(lambda: make(**old), lambda: make(**new), cause, settings="shapes={'X': (256, 16)}", **more)


def exported_again(kind, dynamos, new, cause, **more):
    return ModelChange(lambda: exported(kind, dynamos[0]), lambda: exported(kind, dynamos[1], **new), cause, **more)


LEGACY, DYNAMO, SWITCH = (False, False), (True, True), (False, True)
MODELS = {
    "a larger kernel": change(convolution, {}, {"kernel": 5}, r"kernel_shape went from \[3,3\] to \[5,5\]"),
    "a smaller stride": change(convolution, {}, {"stride": 1}, r"strides went from \[2,2\] to \[1,1\]"),
    "accuracy_level": change(four_bits, {"level": 4}, {"level": 1}, "accuracy_level went from 4 to 1"),
    "a larger scale before a Conv": change(upsampling, {}, {"scale": 4, "slope": 0.2}, r"\[1,1,2,2\] to \[1,1,4,4\]"),
    "a larger k": change(top, {"k": 5}, {"k": 2000}, r"TopK.* from \[5\] to \[2000\]"),
    "more trips of a loop": change(loop, {"trips": 2}, {"trips": 6}, "Loop.* from 2 to 6"),
    "weights in a subgraph": change(
        functools.partial(loop, 2, width=1024), {}, {"inside": True}, "weights moved into a subgraph"
    ),
    "weights as inputs": ModelChange(sound, mistake.model, "weights became inputs"),
    "a larger vocabulary": change(embedding, {"rows": 8000}, {"rows": 40_000, "slope": 0.2}, r"Gather.*40000,256"),
    "wider": change(products, {}, {"width": 384, "opset": 18}, r"MatMul.*256\] to float\[.*384"),
    "a dear node and a cheap one": change(products, {}, {"between": ["Abs", "Abs", "Sinh"]}, "nodes: Sinh 0 to 1$"),
    "double precision": change(products, {}, {"dtype": "d"}, r"float\[256,256\] to double"),
    "a larger fixed input": change(products, {}, {"rows": 256}, "fed x of 256x256, and was fed 128x256"),
    "an output for debugging": change(spare_output, {"kept": False}, {"kept": True}, "more outputs: debug"),
    "optimisation off": ModelChange(
        sound,
        lambda: with_decoys(sound()),
        "graph_optimization_level",
        new_settings="options={'graph_optimization_level': 'off'}",
    ),
    "more trees": retrained(
        "RandomForestClassifier",
        {"n_estimators": 40, "max_depth": 6},
        {"n_estimators": 80, "max_depth": 6},
        "number of trees went from 40 to 80",
    ),
    "deeper trees": retrained("GradientBoostingRegressor", {"max_depth": 2}, {"max_depth": 6}, "leaves in a tree"),
    "more support vectors": retrained("SVR", {"epsilon": 1.0}, {"epsilon": 0.1}, "number of support vectors"),
    "torch, legacy: more layers": exported_again("encoder", LEGACY, {"layers": 3}, "other nodes: (MatMul|Gemm)"),
    "torch, legacy: another activation": exported_again(
        "convnet", LEGACY, {"activation": "Softplus"}, "other nodes: Softplus 0 to 3"
    ),
    "torch, dynamo: a wider layer": exported_again("encoder", DYNAMO, {"hidden": 1024}, r"MatMul.*256.* to .*1024"),
    "torch, dynamo: a larger kernel": exported_again("convnet", DYNAMO, {"kernel": 7}, r"Conv.*\[.*7,7\]"),
    "torch, legacy to dynamo with a larger kernel": exported_again(
        "convnet", SWITCH, {"kernel": 7}, r"^cause: in 1 Conv node, kernel_shape went from \[3,3\] to \[7,7\][^;]*$"
    ),
}


@dataclass(frozen=True)
class CodeChange:
    """Edits to PROJECT, as (file, old text, new text). Each comes with the edits of HARMLESS."""

    test: str
    edits: list[tuple[str, str, str]]
    cause: str
    also_true: str = "^$"
    layers: int = 10  # of today's model


PROJECT = {
    "config.py": "ROWS = 32\nVOCABULARY = 1000\nWORKERS = 1\n",
    "text.py": """import functools, re
import numpy as np
import config

WORDS = "the quick brown fox jumps over the lazy dog " * 40

@functools.cache
def load_vocabulary():
    return {f"word{index}": index for index in range(config.VOCABULARY)}

def split(text):
    pieces = re.findall(r"\\w+", text)
    return [piece.lower() for piece in pieces]

def encode(text):
    vocabulary = load_vocabulary()
    ids = [vocabulary.get(piece, 0) for piece in split(text)]
    return np.full((config.ROWS, 256), len(ids) / 1000, "f")
""",
    "app.py": """import multiprocessing, pathlib, time
import numpy as np, onnxruntime
import config, text

def session():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(pathlib.Path(__file__).with_name("model.onnx")), options)

def normalise(vectors):
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / lengths

class Embedder:
    def __init__(self):
        self.model = session()

    def embed(self, words=text.WORDS):
        feed = {"v0": text.encode(words)}
        vectors = self.model.run(None, feed)[0]
        return normalise(vectors)

def service():
    return Embedder().embed

def start_worker():
    global embedder
    embedder = Embedder()

def in_worker():
    return embedder.embed().sum()

def pool():
    workers = multiprocessing.get_context("spawn").Pool(config.WORKERS, start_worker)
    return lambda: workers.apply(in_worker)
""",
    "cli.py": "import app\n\nembedder = app.Embedder()\nfor _ in range(50):\n    embedder.embed()\n",
    "count.sh": "awk 'BEGIN { for (i = 0; i < 1000000; i++) total += i }'\n",
    "test_app.py": """import sys
import pytest
import app

@pytest.fixture
def embedder():
    return app.Embedder()

def test_pipeline(ortperf):
    ortperf.pipeline(app.service)

def test_pool(ortperf):
    ortperf.pipeline(app.pool)

@pytest.mark.ortperf
def test_marked(embedder):
    assert embedder.embed().shape[1] == 256

def test_call(ortperf, embedder):
    ortperf.call(lambda: embedder.embed("a few words " * 100))

def test_command(ortperf):
    ortperf.command([sys.executable, "cli.py"])

def test_script(ortperf):
    ortperf.command(["sh", "count.sh"])
""",
}
# A variable is renamed in a function that takes much of the time, and an option changes that costs nothing.
HARMLESS = [
    ("text.py", "pieces", "found"),
    (
        "app.py",
        "    return onnxruntime.Inf",
        "    options.use_deterministic_compute = True\n    return onnxruntime.Inf",
    ),
]
OPTION = "    options.intra_op_num_threads = 1\n"
SORTING = ("app.py", "    return vectors /", "    np.sort(np.tile(vectors, 40), axis=1)\n    return vectors /")
CODE = {
    "a larger batch": CodeChange("pipeline", [("config.py", "32", "128")], "fed v0 of 128x256, and was fed 32x256"),
    "a session for each call": CodeChange(
        "pipeline", [("app.py", "self.model.run", "session().run")], "each call creates a session, at app.py"
    ),
    "a second run": CodeChange(
        "pipeline",
        [("app.py", "        vectors =", "        self.model.run(None, feed)\n        vectors =")],
        "runs of model.onnx in a call went from 1 to 2",
    ),
    "no prepacking": CodeChange(
        "pipeline",
        [("app.py", OPTION, f"{OPTION}    options.add_session_config_entry('session.disable_prepacking', '1')\n")],
        "disable_prepacking",
    ),
    "a deeper model in a pipeline": CodeChange("pipeline", [], "model.onnx: .*MatMul 10 to 15", layers=15),
    "a lost cache": CodeChange("pipeline", [("text.py", "@functools.cache\n", "")], "load_vocabulary in text.py"),
    "a slow import": CodeChange(
        "pipeline",
        [("app.py", "import config, text", "import config, text\nimport onnx.reference")],
        "import onnx.reference",
    ),
    "a larger pool": CodeChange(
        "pool", [("config.py", "WORKERS = 1", "WORKERS = 3")], "3 processes of multiprocessing worker"
    ),
    "test: a needless sort": CodeChange("marked", [SORTING], "normalise in app.py .*np.sort"),
    "test: a sleep": CodeChange(
        "marked", [("app.py", "        feed =", "        time.sleep(0.0005)\n        feed =")], "Embedder.embed.*sleep"
    ),
    "test: native memory": CodeChange(
        "marked",
        [("app.py", "session()\n\n", "session()\n        self.index = np.ones((40_000, 256), 'f')\n\n")],
        "Embedder.__init__ in app.py .*self.index",
    ),
    "test: a larger constant": CodeChange(
        "marked", [("config.py", "VOCABULARY = 1000", "VOCABULARY = 300_000")], "config.py .*VOCABULARY"
    ),
    "test: a loop in Python": CodeChange(
        "call",
        [("app.py", "np.linalg.norm(vectors, axis=1, keepdims=True)", "[[sum(v * v for v in r)] for r in vectors]")],
        "normalise in app.py",
    ),
    "command: a needless sort": CodeChange("command", [SORTING], "normalise in app.py .*np.sort"),
    "command: a deeper model": CodeChange("command", [], "model.onnx: .*MatMul 10 to 40", layers=40),
    "command: more runs": CodeChange(
        "command", [("cli.py", "50", "400")], "runs of model.onnx in a call went from 50 to 400", also_true="cli.py"
    ),
    "command: a native program": CodeChange("script", [("count.sh", "1000000", "3000000")], "process awk takes more"),
}
