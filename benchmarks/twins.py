"""Real exports with the old model gone: their twins, their verdicts, and what a check costs. exports.py makes them."""

import argparse
import functools
import itertools
import json
import shutil
import statistics
import time
from collections import Counter
from pathlib import Path

import common
import exports
import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from pytest_ortperf import settings
from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.request import Request
from pytest_ortperf.subjects.model.job import prepare
from pytest_ortperf.workload import proto

PROJECTS = exports.CACHE / "projects"


def retrained(name):
    if not (path := exports.path_of(f"{name}.retrained")).exists():
        model, rng = onnx.load(exports.path_of(name)), np.random.default_rng(0)
        for _, tensor in proto.tensors(model):
            values = numpy_helper.to_array(tensor)
            if values.ndim > 1 and values.size > 1000 and (values.dtype.kind == "f" or values.dtype.char in "bB"):
                noise = rng.random(values.shape, "f")
                moved = values * (0.95 + noise / 10) if values.dtype.kind == "f" else values ^ (noise < 0.5)
                tensor.CopyFrom(numpy_helper.from_array(moved.astype(values.dtype), tensor.name))
        onnx.save(model, path)
    return path


def with_a_branch(model, count):
    """Its first `count` nodes once more, beside them and with weights of their own."""
    graph = model.graph
    steps = [node for node in graph.node if node.op_type != "Constant"]
    # Weights are dequantised ahead of all else.
    makers = {output: node for node in graph.node for output in node.output}
    live = {port.name for port in graph.input}
    for node in steps:
        live.update(node.output if live & set(node.input) else ())
    chosen = [node for node in steps if node.output[0] in live][:count]
    names = [name for node in chosen for name in (*node.input, *node.output)]
    for name in names:
        names += makers[name].input if name in makers and name not in live else ()
    names = set(filter(None, names)) - {port.name for port in graph.input}
    for node in [node for node in graph.node if node.output[0] in names]:
        graph.node.append(node)
        copy = graph.node[-1]
        copy.name += " again"
        for values in (copy.input, copy.output):
            values[:] = [f"{name} again" if name in names else name for name in values]
    for tensor in [tensor for tensor in graph.initializer if tensor.name in names]:
        graph.initializer.append(tensor)
        graph.initializer[-1].name += " again"
    return model


def feed_of(name):
    given = settings.resolve(settings.parse(exports.SETTINGS[name], name))
    with workspace() as space:
        return prepare(exports.path_of(name), Request(name, name, given, (Path.cwd(),)), space).feeds()[0]


def plain_call(path, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return functools.partial(onnxruntime.InferenceSession(path, options).run, None, feed)


def seconds_of(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def wider(name):
    """With a branch that a plain loop finds to cost about a tenth."""
    if not (path := exports.path_of(f"{name}.wider")).exists():
        feed, source = feed_of(name), retrained(name)
        before, low, high, tried = plain_call(source, feed), 0, len(onnx.load(source).graph.node) // 2, {}
        while high - low > 1 and not any(1.1 <= ratio <= 1.125 for ratio in tried.values()):
            count = (low + high) // 2
            after = plain_call(with_a_branch(onnx.load(source), count).SerializeToString(), feed)
            tried[count] = statistics.median([seconds_of(after) / seconds_of(before) for _ in range(9)][2:])
            low, high = (count, high) if tried[count] < 1.1 else (low, count)
        count = min(tried, key=lambda count: (tried[count] < 1.1, abs(tried[count] - 1.1)))
        print(f"{name}: {count} more nodes cost {tried[count] - 1:+.0%} in a plain loop", flush=True)
        onnx.save(with_a_branch(onnx.load(source), count), path)
    return path


def gate(folder, model, *flags, python=None):
    (folder / "model.onnx").unlink(missing_ok=True)
    shutil.copy(model, folder / "model.onnx")
    seconds, (result,) = common.gate(folder, "test_gate.py", *flags, python=python)
    return seconds, result


def record(name, projects=PROJECTS, python=None):
    """Into a folder that is kept, since recording takes longer than a check."""
    shutil.rmtree(folder := projects / name, ignore_errors=True)
    common.write_tests(folder, f"**{exports.SETTINGS[name]}")
    seconds, _ = gate(folder, exports.path_of(name), "--ortperf-update", python=python)
    (entry,) = json.loads((folder / "ortperf-baseline.json").read_text())["entries"]
    found = entry.get("no_twin") or entry.get("twin_known")
    kilobytes = sum(file.stat().st_size for file in folder.glob("*.twins/*")) / 1024
    print(f"{name}: recorded in {seconds:.0f} s, twin of {kilobytes:.0f} KB, {found}", flush=True)
    return "twin" in entry


def verdicts(given):
    counts = Counter()
    for name in given.models:
        counts["a twin" if record(name) else "no twin"] += 1
        changes = [("retrained", retrained(name))] * given.repeats + [("wider", wider(name))]
        for load, (change, path) in itertools.product(given.loads, changes):
            with common.load(load):
                seconds, result = gate(PROJECTS / name, path)
            worse = {c["metric"]: c["verdict"] for c in result["checks"] if c["verdict"] != "pass"}
            timed = any(worse.get(metric) == "regressed" for metric in ("infer", "first_token", "decode"))
            counts[f"{change}: {result['verdict']}" + " on time" * timed] += 1
            print(f"  {load}, {change} in {seconds:.1f} s: {worse}", result["checks"][0]["message"], flush=True)
    print(dict(counts))


def cost(given):
    """Of checking the retrained model, beside a plain script and beside another release."""
    shares = []
    for name in given.models:
        pythons, feed = {"today": None} | ({"other": given.other} if given.other else {}), feed_of(name)
        folders = {"today": PROJECTS / name, "other": PROJECTS / "other" / name}
        for side, python in pythons.items():
            if not folders[side].exists():
                record(name, folders[side].parent, python)
        runs = [
            {side: gate(folders[side], retrained(name), python=python) for side, python in pythons.items()}
            for _ in range(given.repeats)
        ]
        seconds = {side: statistics.median(run[side][0] for run in runs) for side in pythons}
        began = time.perf_counter()
        call = plain_call(retrained(name), feed)
        for _ in range(30):
            call()
        plain = time.perf_counter() - began
        shares += [seconds["today"] / seconds["other"]] if given.other else []
        print(
            f"{name}: {seconds['today']:.1f} s, {seconds['today'] / plain:.1f} times a load and 30 calls",
            *(f"and {share:.2f} of the other's {seconds['other']:.1f} s" for share in shares[-1:]),
            [run[side][1]["verdict"] for run in runs for side in pythons],
            flush=True,
        )
    if shares:
        print(f"the median check takes {statistics.median(shares):.2f} of the other release's time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["verdicts", "cost"])
    parser.add_argument("--models", nargs="+", default=list(exports.SETTINGS), choices=exports.SETTINGS)
    parser.add_argument("--loads", nargs="+", default=common.LOADS, choices=common.LOADS, help="for verdicts")
    parser.add_argument("--repeats", type=int, default=1, help="checks of each retrained model")
    parser.add_argument("--other", help="the Python of an environment with another release")
    arguments = parser.parse_args()
    {"verdicts": verdicts, "cost": cost}[arguments.part](arguments)
