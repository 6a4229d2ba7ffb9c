"""The gate's figures and cost beside a plain script and pytest-benchmark. Linux only."""

import argparse
import functools
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import common
import onnx

PLAIN_MEMORY = """
import re, sys, numpy as np, onnxruntime as ort
def mb(key): return int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
zero = mb("VmRSS")
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession(sys.argv[1], options)
feed = {p.name: np.ones([{"batch_size": 1, "sequence_length": 128}.get(d, d) for d in p.shape],
                        "int64" if "int64" in p.type else "float32") for p in session.get_inputs()}
for _ in range(30): session.run(None, feed)
print(mb("VmHWM") - zero)
"""
BALLAST = "held = []\ndef test_before(): held.append(b'x' * 2**30)\n"


def memory(folder, given):
    models = {family: common.family_model(family, 20) for family in common.INPUT_SHAPES}
    models["minilm"] = onnx.load(common.corpus().path_of("minilm.onnx"))
    (folder / "test_before.py").write_text(BALLAST)
    for name, model in models.items():
        onnx.save(model, folder / "model.onnx")
        # The plain script's own peak depends on the length of the path, which changes glibc's heap.
        paths = [f"{folder}/{'./' * count}model.onnx" for count in range(0, 64, 8)]
        plain = sorted(float(subprocess.check_output([sys.executable, "-c", PLAIN_MEMORY, path])) for path in paths)
        ours = [
            common.gate(folder, *before, "test_gate.py")[1][0]["metrics"]["ram_mb"]
            for before in ([], ["test_before.py"])
        ]
        theirs = f"{statistics.median(plain):.1f} MB ({plain[0]:.1f} to {plain[-1]:.1f})"
        print(f"{name}: VmHWM {theirs}; ram_mb {ours[0]} alone, {ours[1]} after a test that holds 1 GB")


def call_overhead(folder, given):
    """In one process and in turns: two processes differ by more than the microsecond in question."""
    import time

    import numpy as np
    import onnxruntime

    from pytest_ortperf.worker.drivers import LoopDriver
    from pytest_ortperf.worker.messages import Run

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(common.chain_of([("Relu", None, {})], [4], "m").SerializeToString(), options)
    feed, calls, bare, reported, looped = {"v0": np.ones(4, "f")}, 2000, [], [], []
    loop = LoopDriver([functools.partial(session.run, None, feed)])
    for _ in range(100):
        start = time.perf_counter_ns()
        for _ in range(calls):
            session.run(None, feed)
        middle = time.perf_counter_ns()
        samples = loop.run(Run([0], calls, batch=10)).wall_ns
        looped.append((time.perf_counter_ns() - middle) / calls)
        bare.append((middle - start) / calls)
        reported.append(statistics.fmean(samples))
    added = [statistics.median(ours - theirs for ours, theirs in zip(side, bare)) / 1e3 for side in (reported, looped)]
    print(
        f"a bare call: {statistics.median(bare) / 1e3:.2f} us; the figure adds {added[0]:.2f}, the loop {added[1]:.2f}"
    )


def whole_run(folder, given):
    for family in common.INPUT_SHAPES:
        onnx.save(common.family_model(family, 20), folder / "model.onnx")
        common.gate(folder, "test_gate.py", "--ortperf-update")
        for change, depth, seed in (("unchanged", 20, 0), ("retrained", 20, 1), ("+10%", 22, 2)):
            onnx.save(common.family_model(family, depth, seed), folder / "model.onnx")
            times = [
                (common.pytest(folder, "--ortperf", "test_gate.py")[0], common.pytest(folder, "test_bench.py")[0])
                for _ in range(given.runs)
            ]
            ours, theirs = (statistics.median(side) for side in zip(*times))
            print(f"{family}, {change}: {ours:.2f} s / pytest-benchmark {theirs:.2f} s = {ours / theirs:.2f}")


def another_release(folder, given):
    """Each release checks a model against the baseline that it has recorded itself."""
    releases = {"ours.json": sys.executable, "theirs.json": given.beside}

    def check(baseline, *flags):
        flags = ["test_gate.py", f"--ortperf-baseline={baseline}", *flags]
        return common.gate(folder, *flags, python=releases[baseline])[0]

    for family in common.INPUT_SHAPES:
        onnx.save(common.family_model(family, 20), folder / "model.onnx")
        for baseline in releases:
            check(baseline, "--ortperf-update")
        for change, seed in (("unchanged", 0), ("retrained", 1)):
            onnx.save(common.family_model(family, 20, seed), folder / "model.onnx")
            times = [[check(baseline) for baseline in releases] for _ in range(given.runs)]
            ours, theirs = (statistics.median(side) for side in zip(*times))
            print(f"{family}, {change}: {ours:.2f} s / the other release {theirs:.2f} s = {ours / theirs:.2f}")


def marked_test(folder, given):
    """A harmless edit to an ordinary test. Then the same, with 2,000 more files to check out."""
    test = (folder / "test_bench.py").read_text()
    fixture = test.replace("def test_model(benchmark)", "import pytest\n@pytest.fixture\ndef call()")
    fixture = fixture.replace("benchmark(session.run, None, feed)", "return lambda: session.run(None, feed)")
    (folder / "test_marked.py").write_text(fixture + "@pytest.mark.ortperf\ndef test_model(call): call()\n")
    onnx.save(common.family_model("gemm", 20), folder / "model.onnx")
    for files in (0, 2000):
        for index in range(files):
            (folder / f"docs/{index % 100}").mkdir(parents=True, exist_ok=True)
            (folder / f"docs/{index % 100}/{index}.txt").write_text(f"{index}\n" * 200)
        common.commit(folder)
        common.gate(folder, "test_marked.py", "--ortperf-update")
        common.commit(folder)
        with (folder / "test_marked.py").open("a") as stream:
            stream.write("# a comment\n")
        runs = (("--ortperf", "test_marked.py"), ("test_bench.py",))
        times = [[common.pytest(folder, *run)[0] for run in runs] for _ in range(given.runs)]
        ours, theirs = (statistics.median(side) for side in zip(*times))
        print(
            f"a marked test, {files} more files: {ours:.2f} s / pytest-benchmark {theirs:.2f} s = {ours / theirs:.2f}"
        )


def suite(folder, given, count=50):
    for name, fixture in (("test_gate.py", "ortperf"), ("test_bench.py", "benchmark")):
        many = f"import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test_model(n, {fixture})"
        (folder / name).write_text((folder / name).read_text().replace(f"def test_model({fixture})", many))
    onnx.save(common.family_model("gemm", 2), folder / "model.onnx")
    common.gate(folder, "test_gate.py", "--ortperf-update", "--ortperf-no-twin")
    ours, theirs = common.pytest(folder, "--ortperf", "test_gate.py")[0], common.pytest(folder, "test_bench.py")[0]
    print(f"{count} small unchanged models: {ours:.1f} s / pytest-benchmark {theirs:.1f} s = {ours / theirs:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, call_overhead, whole_run, another_release, marked_test, suite)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--beside", metavar="PYTHON", help="for another_release: an interpreter that has it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        common.write_tests(Path(scratch))
        parts[arguments.part](Path(scratch), arguments)
