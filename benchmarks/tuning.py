"""What `ortperf tune` claims, beside a long plain loop: on planted mistakes, healthy models and real exports."""

import argparse
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common
import exports
import numpy as np
import onnx
import onnxruntime
import twins
from onnx import helper

from pytest_ortperf import settings
from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.request import Request
from pytest_ortperf.subjects.model.job import prepare
from pytest_ortperf.worker import runtime

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import mistake


def sound_convolutions():
    model = mistake.model()
    del model.graph.input[1:]
    return model


def shape_arithmetic():
    """Each layer reshapes to a shape that it has computed."""
    model = common.family_model("chain", 1, free_rows=True)
    for at, node in reversed(list(enumerate(model.graph.node))):
        steps = [("Shape", [node.input[0]]), ("Abs", [f"s{at}.0"]), ("Neg", [f"s{at}.1"]), ("Neg", [f"s{at}.2"])]
        steps.append(("Reshape", [node.input[0], f"s{at}.3"]))
        node.input[0] = f"s{at}.4"
        for index, (kind, reads) in enumerate(steps):
            model.graph.node.insert(at + index, helper.make_node(kind, reads, [f"s{at}.{index}"]))
    return model


def large_activations():
    model = common.chain_of([("Neg", None, {}), ("Abs", None, {})] * 2, [1, 10_000_000], "large")
    model.graph.node.append(helper.make_node("ReduceMax", ["v4"], ["y"]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 1]))
    return model


def narrow_products():
    model = common.family_model("gemm", 20)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 4
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 4
    return model


gemm, chain = (functools.partial(common.family_model, family, 20) for family in ("gemm", "chain"))
# The model and its keywords, then the same without the mistake, and the tuner's flags.
MISTAKES = {
    "too many threads": (gemm, {"threads": 8}, None, {"threads": 2}, ["threads"]),
    "one thread": (gemm, {"threads": 1}, None, {"threads": 2}, ["threads"]),
    "weights as inputs": (mistake.model, {}, sound_convolutions, {}, []),
    "optimisation off": (sound_convolutions, {"options": {"graph_optimization_level": "off"}}, None, {}, []),
    "basic optimisation": (sound_convolutions, {"options": {"graph_optimization_level": "basic"}}, None, {}, []),
    "parallel mode": (chain, {"options": {"execution_mode": "parallel"}}, None, {}, []),
    "no prepacking": (narrow_products, {"options": {"session.disable_prepacking": 1}}, None, {}, []),
    "no arena": (large_activations, {"options": {"enable_cpu_mem_arena": 0}}, None, {}, []),
    "free shapes": (shape_arithmetic, {}, None, {"static_shapes": True}, []),
}


def tune(path, given, *flags):
    words = [f"--option={key}={value}" for key, value in given.get("options", {}).items()]
    words += [f"--shape={name}={','.join(map(str, shape))}" for name, shape in given.get("shapes", {}).items()]
    words += [f"--{key}={given[key]}" for key in ("threads", "generate") if key in given]
    report, began = Path("report.json"), time.perf_counter()
    command = [sys.executable, "-m", "pytest_ortperf", "tune", path, "--write=tuned", f"-o={report}", *words, *flags]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began, json.loads(report.read_text())["tuning"][0]


def plain_call(path, given):
    with workspace() as space:
        job = prepare(path, Request("", "", settings.resolve(settings.parse(given, "")), (Path.cwd(),)), space)
    # A pool that spins would go on into the other side's call.
    session, _ = runtime.create(job.tuned({"session.force_spinning_stop": "1"}, {}).load().spec, lambda taken: None)
    return functools.partial(session.run, None, job.feeds()[0])


def best_of_a_loop(call):
    """A single call would find the caches as the other side left them."""
    times, end = [], time.perf_counter() + 0.03
    while len(times) < 2 or time.perf_counter() < end:
        times.append(twins.seconds_of(call))
    return min(times)


def by_loop(before, after, seconds=2):
    calls, ratios, end = [plain_call(*side) for side in (before, after)], [], time.perf_counter() + seconds
    while len(ratios) < 12 or time.perf_counter() < end:
        old, new = map(best_of_a_loop, calls)
        ratios.append(new / old)
    return statistics.median(ratios[2:])


def claim(path, given, best):
    """The plain loop's ratio for what the tuner advised, and words for it."""
    if not best:
        return 1, "no gain"
    ratio = by_loop((path, given), (best["model"] or path, given | best["settings"]))
    return ratio, f"{' + '.join(best['remedies'])} {best['ratio']:.2f}, by a plain loop {ratio:.2f}"


def mistakes(given):
    for name, (model, keywords, sound, sound_keywords, threaded) in MISTAKES.items():
        onnx.save(model(), "model.onnx")
        onnx.save((sound or model)(), "sound.onnx")
        possible = 1 - by_loop(("model.onnx", keywords), ("sound.onnx", sound_keywords))
        for load in ["quiet"] if threaded else given.loads:
            with common.load(load):
                seconds, found = tune("model.onnx", keywords, *([] if threaded else ["--skip=threads"]))
            ratio, said = claim("model.onnx", keywords, found["best"])
            print(f"{name}, {load}, {seconds:.0f} s: {said}; {(1 - ratio) / possible:.0%} of the gain", flush=True)


def healthy(given):
    claimed = 0
    runs = itertools.product(range(given.repeats), given.loads, common.INPUT_SHAPES)
    for done, (_, load, family) in enumerate(runs, 1):
        onnx.save(common.family_model(family, 10), "model.onnx")
        with common.load(load):
            best = tune("model.onnx", {}, "--skip=threads")[1]["best"]
        if best:
            claimed += 1
            print(family, load, claim("model.onnx", {}, best)[1])
        print(f"{claimed} of {done} tunings claimed a gain", flush=True)


def real(given):
    """Beside a grid that takes the best mean of 20 calls."""
    grid = [{"static_shapes": True}, {"options": {"session.set_denormal_as_zero": 1}}]
    grid += [{"options": {key: 0}} for key in ("enable_cpu_mem_arena", "enable_mem_pattern")]
    for name in given.models:
        path, keywords = exports.path_of(name), exports.SETTINGS[name]
        seconds, found = tune(path, keywords, "--skip=threads", *["--lossy"] * given.lossy)
        print(f"{name}, {seconds:.0f} s: {claim(path, keywords, found['best'])[1]}", flush=True)
        began, means = time.perf_counter(), []
        for more in [{}, *grid]:
            call = plain_call(path, keywords | more)
            means.append(np.mean([twins.seconds_of(call) for _ in range(22)][2:]))
        seconds, at = time.perf_counter() - began, int(np.argmin(means))
        best = {"remedies": [str(grid[at - 1])], "ratio": means[at] / means[0], "model": None, "settings": grid[at - 1]}
        print(f"  the grid, {seconds:.0f} s: {claim(path, keywords, best if best['ratio'] < 0.97 else None)[1]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["mistakes", "healthy", "real"])
    parser.add_argument("--loads", nargs="+", default=common.LOADS)
    parser.add_argument("--repeats", type=int, default=9, help="of each healthy model under each load")
    parser.add_argument("--models", nargs="+", default=list(exports.SETTINGS)[:9], choices=exports.SETTINGS)
    parser.add_argument("--lossy", action="store_true")
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        {"mistakes": mistakes, "healthy": healthy, "real": real}[arguments.part](arguments)
