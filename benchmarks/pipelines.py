"""False alarms, catches, named causes and cost of ortperf.pipeline, for a service with the default threads."""

import argparse
import itertools
import math
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import common
import onnx

SERVICE = """
import time
from pathlib import Path
import numpy as np
import onnxruntime as ort

ROUNDS = 20
def open_session():
    return ort.InferenceSession(Path(__file__).with_name("model.onnx"))

def tokenise(text):
    ids = 0
    for _ in range(ROUNDS):
        for char in text:
            ids = (ids * 31 + ord(char)) % 65521
    return ids

def finish(scores, calls):
    return scores.argmax()

class Service:
    def __init__(self):
        self.session, self.calls = open_session(), 0

    def answer(self, text):
        self.calls += 1
        features = np.full((64, 256), tokenise(text) / 65521, "f")
        return finish(self.session.run(None, {"v0": features})[0], self.calls)
"""
TESTS = """
import pytest
def service():
    from app.service import Service
    one = Service()
    return lambda: one.answer("a sentence " * 150)
def test_gate(ortperf): ortperf.pipeline(service)
def test_bench(benchmark): benchmark(service())
"""
RETURN = "    return scores.argmax()"
# The text to replace, its replacement, and what the first row of the explanation must name.
EDITS = {
    "harmless": ("ROUNDS = 20", "ROUNDS = 20  # edit {n}\nUNUSED_{n} = {n}", ""),
    "+10%": ("ROUNDS = 20", "ROUNDS = {rounds}", "tokenise"),
    "session": ("self.session.run", "open_session().run", "creating sessions"),
    "sleep": (RETURN, f"    time.sleep(0.003)\n{RETURN}", "finish"),
    "1 in 25": (RETURN, f"    if calls % 25 == 0:\n        sum(range(1_500_000))\n{RETURN}", "finish"),
    "cache": ("ROUNDS = 20", "ROUNDS = 20\nCACHE = np.ones(50 * 2**17)", "CACHE"),
    "import": ("import time", "import time\nimport app.tables", "app.tables"),
    "deeper": ("", "", "model.onnx"),
}


def prepare(folder):
    (folder / "app").mkdir(parents=True)
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "test_it.py").write_text(TESTS)
    (folder / "app/__init__.py").touch()
    (folder / "app/tables.py").write_text("TOTAL = sum(range(5_000_000))\n")
    (folder / "app/service.py").write_text(SERVICE)
    onnx.save(common.family_model("gemm", 10), folder / "app/model.onnx")
    common.gate(folder, "-k", "gate", "--ortperf-update")
    common.commit(folder)


def rounds_for_a_tenth(folder):
    """As many as add a tenth to the work of a call. That is its time if the model runs on one thread."""
    code = (
        "import timeit, app.service as s; one, options = s.Service(), s.ort.SessionOptions()\n"
        "options.intra_op_num_threads = 1; one.session = s.ort.InferenceSession('app/model.onnx', options)\n"
        "seconds = lambda f: timeit.timeit(lambda: f('a sentence ' * 150), number=1)\n"
        "print(sorted(seconds(one.answer) / seconds(s.tokenise) for _ in range(301))[150])"
    )
    return math.ceil(20 * (1 + 0.1 * float(subprocess.check_output([sys.executable, "-c", code], cwd=folder))))


def edit(folder, name, **values):
    old, new, _ = EDITS[name]
    (folder / "app/service.py").write_text(SERVICE.replace(old, new.format(**values)) if old else SERVICE)
    onnx.save(common.family_model("gemm", 16 if name == "deeper" else 10), folder / "app/model.onnx")


def error_rates(folder, given):
    counts, rounds, numbers = defaultdict(Counter), rounds_for_a_tenth(folder), itertools.count()
    for load in common.LOADS:
        with common.load(load):
            for name in given.edits:
                for _ in range(given.harmless if name == "harmless" else given.planted):
                    edit(folder, name, n=next(numbers), rounds=rounds)
                    seconds, (result,) = common.gate(folder, "-k", "gate")
                    rows = [line for line in result["explanation"] if not line.startswith(("cause:", "changed:"))]
                    first = "".join(rows[1:2])
                    counts[name].update(
                        ["runs", result["verdict"], *["named first"] * bool(first and EDITS[name][2] in first)]
                    )
                    checks = [(c["metric"], c["verdict"], c["ratio"]) for c in result["checks"]]
                    print(
                        load,
                        name,
                        f"{seconds:.1f} s",
                        result["verdict"],
                        checks,
                        first,
                        result["error"] or "",
                        flush=True,
                    )
    for name, counted in counts.items():
        print(name, dict(counted))


def cost(folder):
    def median_seconds(*runs):
        times = [[common.pytest(folder, *run)[0] for run in runs] for _ in range(7)]
        return [statistics.median(side) for side in zip(*times)]

    gate, bench = ("--ortperf", "-k", "gate", "test_it.py"), ("-k", "bench", "test_it.py")
    for title in ("unchanged", "edited"):
        if title == "edited":
            edit(folder, "harmless", n=0)
        ours, theirs = median_seconds(gate, bench)
        print(f"{title}: {ours:.2f} s / pytest-benchmark {theirs:.2f} s = {ours / theirs:.2f}", flush=True)
    (folder / "app/service.py").write_text(SERVICE)
    for index in range(20_000):
        (folder / f"docs/{index % 200}").mkdir(parents=True, exist_ok=True)
        (folder / f"docs/{index % 200}/{index}.txt").write_text(f"{index}\n" * 200)
    common.commit(folder)
    edit(folder, "harmless", n=0)
    print(f"20,000 more files add {median_seconds(gate)[0] - ours:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["errors", "cost"])
    parser.add_argument("--harmless", type=int, default=34, help="runs under each load")
    parser.add_argument("--planted", type=int, default=7, help="runs of each regression under each load")
    parser.add_argument("--edits", nargs="+", default=list(EDITS), choices=EDITS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch))
        error_rates(Path(scratch), arguments) if arguments.part == "errors" else cost(Path(scratch))
