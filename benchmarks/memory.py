"""`ram_mb` beside the peaks of two plain scripts that run the same model. Linux only.

What glibc keeps of freed weights depends on as little as the length of a path, so each round has another.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import common
import onnx

START = """
import sys
import numpy as np
import onnxruntime

def megabytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024

zero = megabytes("VmRSS")
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
feed = {port.name: np.ones(port.shape, "f") for port in session.get_inputs()}
for _ in range(10):
    session.run(None, feed)
print(megabytes("VmHWM") - zero)
"""
# The second imports what a small program would.
SCRIPTS = {"bare script": START, "script with imports": f"import argparse, dataclasses, json, logging, pathlib{START}"}


def output_of(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True).stdout


def peaks_of(path):
    report = path.with_suffix(".json")
    output_of("-m", "pytest_ortperf", "run", path, "--min-time=0.1", "--report", report)
    (result,) = json.loads(report.read_text())["results"]
    by_scripts = {name: float(output_of("-c", script, path)) for name, script in SCRIPTS.items()}
    return {"ram_mb": result["metrics"]["ram_mb"], **by_scripts}


def compare(name, rounds, folder):
    family, depth = name.split(":")
    path = folder / "m.onnx"
    onnx.save(common.family_model(family, int(depth)), path)
    peaks = []
    for at in range(rounds):
        path = path.rename(folder / f"{'m' * (1 + 8 * at)}.onnx")
        peaks.append(peaks_of(path))
    print(name)
    for label in peaks[0]:
        found = [each[label] for each in peaks]
        print(f"  {label:20} {statistics.median(found):6.1f} MB ({min(found):.1f} to {max(found):.1f})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    models = ["weights:10", "weights:20", "weights:40", "weights:80", "gemm:200", "conv:40", "chain:40"]
    parser.add_argument("--models", nargs="+", default=models, metavar="FAMILY:DEPTH")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for model in arguments.models:
            compare(model, arguments.rounds, Path(scratch))
