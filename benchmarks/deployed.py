"""generate, callers and rate: their figures beside hand-written loops, planted regressions, and false alarms."""

import argparse
import itertools
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import common
import numpy as np
import onnx
import onnxruntime

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import models

SPINNING = "threads=2, rate=20, options={{'session.intra_op.allow_spinning': {}}}"


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def tokens_by_hand(session, tokens=32, prompt=128):
    ports = {port.name: port for port in session.get_inputs()}
    cache = {n: np.zeros((1, p.shape[1], 0, p.shape[3]), "f") for n, p in ports.items() if n.startswith("past")}
    ids, names = np.ones((1, prompt), np.int64), [port.name for port in session.get_outputs()]
    for step in range(tokens):
        if step == 1:
            began = time.perf_counter()
        feed = {"input_ids": ids, "attention_mask": np.ones((1, prompt + step), np.int64), **cache}
        feed |= {
            "position_ids": np.arange(prompt + step)[None, -ids.shape[1] :],
            "use_cache_branch": np.array([step > 0]),
        }
        outputs = dict(zip(names, session.run(None, {name: feed[name] for name in ports})))
        ids = outputs["logits"][:, -1].argmax(-1)[:, None]
        cache = {name: outputs[name.replace("past_key_values", "present")] for name in cache}
    return (tokens - 1) / (time.perf_counter() - began)


def calls_by_hand(session, callers):
    def caller():
        while time.perf_counter() < began + 0.5:
            done.append(session.run(None, feed))

    done, feed, began = [], {"v0": np.random.default_rng(0).random((64, 256), "f")}, time.perf_counter()
    threads = [threading.Thread(target=caller) for _ in range(callers)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    return len(done) / (time.perf_counter() - began)


def gated(folder, settings, *flags):
    common.write_tests(folder, settings)
    return common.gate(folder, "test_gate.py", *flags)[1][0]


def show(title, result):
    worse = [check["message"] for check in result["checks"] if check["verdict"] != "pass"]
    print(title, result["verdict"], *worse, *result["unchecked"], *result["explanation"][:2], sep="\n  ", flush=True)


def accuracy(folder, decoder):
    def beside(metric, settings, by_hand):
        ratios = [gated(folder, settings)["metrics"][metric] / by_hand() for _ in range(5)]
        print(
            f"{metric}, {settings}: {statistics.median(ratios):.3f} of a loop by hand, {np.round(ratios, 2)}",
            flush=True,
        )

    model = folder / "model.onnx"
    onnx.save(common.family_model("gemm", 20), model)
    for callers in (1, 2):
        beside("calls_per_s", f"callers={callers}", lambda callers=callers: calls_by_hand(session_of(model), callers))
    if decoder:
        model.write_bytes(decoder.read_bytes())
        session = session_of(model)
        beside("tokens_per_s", "generate=32", lambda: statistics.median(tokens_by_hand(session) for _ in range(3)))


def with_late_cost(model, repeats, start):
    """From the cache length `start`, a token makes `repeats` more products with the head."""
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.array(value, np.int64), name)
        for name, value in (("start", [start]), ("repeats", [repeats]), ("none", [0]), ("zero", [0]), ("columns", [1]))
    )
    steps = [
        ("Shape", ["present.0.key"], "length", {"start": 1, "end": 2}),
        ("GreaterOrEqual", ["length", "start"], "late", {}),
        ("Where", ["late", "repeats", "none"], "count", {}),
        ("Slice", ["head", "zero", "count", "columns"], "part", {}),
        ("Erf", ["part"], "extra", {}),
    ]
    model.graph.node.extend(onnx.helper.make_node(op, reads, [out], **more) for op, reads, out, more in steps)
    model.graph.output.append(onnx.helper.make_tensor_value_info("extra", onnx.TensorProto.FLOAT, None))
    return model


def plants(folder):
    onnx.save(common.family_model("gemm", 4), folder / "model.onnx")
    gated(folder, SPINNING.format(0), "--ortperf-update")
    show("spinning turned on", gated(folder, SPINNING.format(1)))
    onnx.save(with_late_cost(models.decoder(), 0, 128 + 24), folder / "model.onnx")
    gated(folder, "generate=32", "--ortperf-update")
    onnx.save(with_late_cost(models.decoder(), 100, 128 + 24), folder / "model.onnx")
    show("the last 8 of 32 tokens made slower", gated(folder, "generate=32"))


def false_alarms(root, runs):
    def model(settings, seed):
        made = models.decoder() if "generate" in settings else common.family_model("gemm", 10, seed)
        made.doc_string = str(seed)
        return made

    ways, counts, seeds = ("generate=32", "callers=2", "rate=20"), Counter(), itertools.count(1)
    for settings in ways:
        (root / settings).mkdir()
        onnx.save(model(settings, 0), root / settings / "model.onnx")
        print(settings, *gated(root / settings, settings, "--ortperf-update")["notes"], flush=True)
    for load in common.LOADS:
        with common.load(load):
            for settings, _ in itertools.product(ways, range(runs)):
                onnx.save(model(settings, next(seeds)), root / settings / "model.onnx")
                result = gated(root / settings, settings)
                counts[settings, result["reference"], "unchecked" if result["unchecked"] else result["verdict"]] += 1
                if result["verdict"] == "regressed":
                    counts[settings, "false alarms"] += 1
                    show(settings, result)
        print(load, "so far:", dict(counts), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["accuracy", "plants", "errors"])
    parser.add_argument("--decoder", type=Path, help="a real decoder with a cache, in one file")
    parser.add_argument("--runs", type=int, default=17, help="of each way of calling under each load")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.part == "accuracy":
            accuracy(Path(scratch), given.decoder)
        else:
            plants(Path(scratch)) if given.part == "plants" else false_alarms(Path(scratch), given.runs)
