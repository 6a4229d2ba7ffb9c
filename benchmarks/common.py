"""What the benchmarks share: model families, background loads, and ways to run pytest."""

import compileall
import contextlib
import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# pip has compiled pytest-benchmark. Under PYTHONDONTWRITEBYTECODE, a checkout would be compiled again in every run.
compileall.compile_dir(Path(__file__).parents[1] / "pytest_ortperf", quiet=1)

# Bound by convolution, arithmetic, memory bandwidth, and the runtime's cost for each node.
INPUT_SHAPES = {"conv": [1, 32, 56, 56], "gemm": [64, 256], "weights": [1, 768], "chain": [1, 16]}
LOADS = ("quiet", "cpu", "bursts")


def corpus():
    """The tests' module that downloads public models."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    return importlib.import_module("corpus")


def layer_steps(family, layer, rng):
    """(operator, weight or None, attributes) for each node of one layer."""
    if family == "chain":
        return [(op, None, {}) for op in ("Tanh", "Sigmoid", "Abs", "Neg") * 5]
    width = INPUT_SHAPES[family][1]
    shape = (width, width, 3, 3) if family == "conv" else (width, width)
    values = (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)
    weight = numpy_helper.from_array(values, f"w{layer}")
    if family == "conv":
        return [("Conv", weight, {"pads": [1] * 4}), ("Relu", None, {})]
    return [("MatMul", weight, {}), ("Tanh", None, {})]


def family_steps(family, depth, seed=0):
    rng = np.random.default_rng(seed)
    return [step for layer in range(depth) for step in layer_steps(family, layer, rng)]


def chain_of(steps, shape, name):
    nodes = [
        helper.make_node(op, [f"v{at}", *([weight.name] if weight else [])], [f"v{at + 1}"], **attributes)
        for at, (op, weight, attributes) in enumerate(steps)
    ]
    ends = [[helper.make_tensor_value_info(f"v{at}", onnx.TensorProto.FLOAT, shape)] for at in (0, len(nodes))]
    graph = helper.make_graph(nodes, name, *ends, [weight for _, weight, _ in steps if weight])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def family_model(family, depth, seed=0, free_rows=False):
    """Its cost is proportional to `depth`. Another seed is a retrained model: new bytes, same cost."""
    shape = ["rows", *INPUT_SHAPES[family][1:]] if free_rows else INPUT_SHAPES[family]
    return chain_of(family_steps(family, depth, seed), shape, f"{family}-{seed}")


def move_to_another_machine_class(folder):
    path = folder / "ortperf-baseline.json"
    stored = json.loads(path.read_text())
    for entry in stored["entries"]:
        entry["machines"] = {f"not {name}": figures for name, figures in entry["machines"].items()}
    path.write_text(json.dumps(stored))


@contextlib.contextmanager
def load(kind):
    """Two processes that spin (cpu), or copy 64 MB again and again for up to 1.5 s at a time (bursts)."""
    command = [sys.executable, __file__, kind, str(os.getpid())]
    processes = [subprocess.Popen(command) for _ in range(0 if kind == "quiet" else 2)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def make_load(kind, parent):
    rng, source, target = np.random.default_rng(), np.ones(8_000_000), np.ones(8_000_000)
    while os.getppid() == parent:
        if kind == "cpu":
            sum(range(100_000))
            continue
        time.sleep(rng.uniform(0, 1.5))
        end = time.monotonic() + rng.uniform(0, 1.5)
        while time.monotonic() < end:
            target[:] = source


def pytest(folder, *arguments, python=None):
    """Seconds taken, and the finished process. Only the plugin under test is loaded beside pytest."""
    plugin = "pytest_ortperf.plugin" if any("--ortperf" in word for word in arguments) else "pytest_benchmark.plugin"
    command = [python or sys.executable, "-m", "pytest", "-q", "-p", plugin, "-p", "no:cacheprovider", *arguments]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return time.perf_counter() - start, done


def gate(folder, *arguments, python=None):
    """Seconds taken by `pytest --ortperf`, and its results."""
    report = folder / "report.json"
    report.unlink(missing_ok=True)
    seconds, done = pytest(folder, "--ortperf", "--ortperf-report=report.json", *arguments, python=python)
    if not report.exists():
        sys.exit(done.stdout + done.stderr)
    return seconds, json.loads(report.read_text())["results"]


def commit(folder):
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    (folder / ".gitignore").write_text("report.json\nbench.json\n__pycache__\n")
    for words in (["init", "-b", "main"], ["add", "-A"], ["commit", "--allow-empty", "-m", "step"]):
        subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def write_tests(folder, settings=""):
    """The same model.onnx under the gate (test_gate.py) and under pytest-benchmark (test_bench.py)."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pytest.ini").write_text("[pytest]\n")
    imports = "import numpy\n" if "numpy" in settings else ""
    (folder / "test_gate.py").write_text(f"{imports}def test_model(ortperf):\n    ortperf('model.onnx', {settings})\n")
    (folder / "test_bench.py").write_text(
        "import numpy as np, onnxruntime as ort\n"
        "def test_model(benchmark):\n"
        "    options = ort.SessionOptions()\n"
        "    options.intra_op_num_threads = 1\n"
        "    session = ort.InferenceSession('model.onnx', options)\n"
        "    feed = {port.name: np.random.rand(*port.shape).astype('f') for port in session.get_inputs()}\n"
        "    benchmark(session.run, None, feed)\n"
    )


if __name__ == "__main__":
    make_load(sys.argv[1], int(sys.argv[2]))
