"""Time and memory of pytest's own process for large suites, large baselines and a 2.5 GB model. Linux only."""

import json
import sys
import tempfile
from pathlib import Path

import common
import numpy as np
import onnx

CONFTEST = """
import re
def pytest_unconfigure():
    open("peak", "w").write(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
SUITE = """
import pytest
@pytest.mark.parametrize("n", range({}))
def test_model(ortperf, n): ortperf("model.onnx", min_time=0)
"""


def report(title, folder, *arguments):
    seconds, results = common.gate(folder, "test_gate.py", *arguments)
    outcomes = {f"{result['verdict']} ({result['reference']})" for result in results}
    notes = {note for result in results for note in [*result["notes"], result["error"]] if note}
    print(
        f"{title}: {seconds:.1f} s, {int((folder / 'peak').read_text()) / 1024:.0f} MB, {outcomes}", *notes, flush=True
    )


def suites(folder):
    onnx.save(common.family_model("chain", 1), folder / "model.onnx")
    for count in (50, 500):
        (folder / "test_gate.py").write_text(SUITE.format(count))
        report(f"{count} measurements", folder)


def baselines(folder):
    onnx.save(common.family_model("chain", 1), folder / "model.onnx")
    common.gate(folder, "test_gate.py", "--ortperf-update")
    path = folder / "ortperf-baseline.json"
    (entry,) = json.loads(path.read_text())["entries"]
    for count in (500, 5000):
        path.write_text(
            json.dumps({"format": 1, "entries": [entry | {"name": str(n)} for n in range(count)]}, indent=2)
        )
        report(f"updating a baseline of {count} entries", folder, "--ortperf-update")


def large_model(folder):
    width, layers = 4096, 40
    with (folder / "model.data").open("wb") as data:
        for layer in range(layers):
            data.write((np.random.default_rng(layer).random((width, width), "f") - 0.5) / 18)

    def save(depth):
        steps = []
        for layer in range(depth):
            weight = onnx.TensorProto(name=f"w{layer}", data_type=1, dims=[width] * 2, data_location=1)
            for key, value in (("location", "model.data"), ("offset", layer * width**2 * 4), ("length", width**2 * 4)):
                weight.external_data.add(key=key, value=str(value))
            steps.append(("MatMul", weight, {}))
        (folder / "model.onnx").write_bytes(common.chain_of(steps, [1, width], "large").SerializeToString())

    save(layers)
    report("recording 2.5 GB", folder, "--ortperf-update")
    save(layers * 3 // 4)
    report("gating three quarters of it against the twin", folder)


for part in (suites, baselines, large_model):
    if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            common.write_tests(Path(scratch))
            Path(scratch, "conftest.py").write_text(CONFTEST)
            part(Path(scratch))
