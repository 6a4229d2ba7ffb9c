"""`ortperf tune --goal throughput` beside a full plain grid. It needs a quiet machine, and waits for one."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common
import numpy as np
import onnx
import onnxruntime
import psutil

BATCHES = (1, 2, 4, 8, 16, 32, 64, 128)
THREADS = sorted({1, 2, max(1, os.cpu_count() // 2), os.cpu_count()})
CALLERS = sorted({*THREADS, 2 * os.cpu_count()})
# A point of the grid takes as many calls and seconds as `ortperf run --p95-ms` would, but never more than 3 s.
LEAST_CALLS, LEAST_SECONDS, MOST_SECONDS = 90, 0.5, 3


def minilm():
    def feed(batch):
        ones = np.ones((batch, 32), "i8")
        return {"input_ids": ones * 1000, "attention_mask": ones, "token_type_ids": ones * 0}

    return common.corpus().path_of("minilm_q8.onnx"), feed, 50, ["--batch=batch_size", "--dim=sequence_length=32"]


def ocr_rec():
    path = common.corpus().path_of("ocr_rec.onnx")
    return path, lambda batch: {"x": np.ones((batch, 3, 48, 64), "f")}, 20, ["--batch=x", "--shape=x=1,3,48,64"]


def weights():
    onnx.save(common.family_model("weights", 20, free_rows=True), "weights.onnx")
    return "weights.onnx", lambda batch: {"v0": np.ones((batch, 768), "f")}, 10, ["--batch=rows"]


MODELS = {each.__name__: each for each in (minilm, ocr_rec, weights)}


def other_cpu_seconds():
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - time.process_time()


def wait_for_quiet():
    while psutil.cpu_percent(0.5) * os.cpu_count() > 15:
        pass


def plain_point(path, feed, batch, threads, callers):
    """Items a second, the p95 in ms, and the seconds that it took. A run that other work disturbed is not counted."""
    while True:
        began, others = time.perf_counter(), other_cpu_seconds()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        rate, p95 = serve(onnxruntime.InferenceSession(str(path), options), feed(batch), callers)
        seconds = time.perf_counter() - began
        if other_cpu_seconds() - others < 0.2 * seconds:
            return batch * rate, p95, seconds
        wait_for_quiet()


def serve(session, inputs, callers):
    def caller(_):
        while (spent := time.perf_counter() - start) < MOST_SECONDS and (
            len(times) < LEAST_CALLS or spent < LEAST_SECONDS
        ):
            session.run(None, inputs)
            times.append(time.perf_counter() - start - spent)

    session.run(None, inputs)
    times, start = [], time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(caller, range(callers)))
    return len(times) / (time.perf_counter() - start), np.percentile(times, 95) * 1e3


def tuned(path, limit, flags):
    words = ["tune", str(path), "--goal=throughput", f"--p95-ms={limit}", "-o=report.json", *flags]
    while True:
        wait_for_quiet()
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "pytest_ortperf", *words], check=True, capture_output=True)
        found = json.loads(Path("report.json").read_text())["tuning"][0]["throughput"]
        if not found["unfinished"]:
            return found, time.perf_counter() - began


def compare(name):
    path, feed, limit, flags = MODELS[name]()
    found, seconds = tuned(path, limit, flags)
    chosen = tuple(found["chosen"][key] for key in ("batch", "threads", "callers"))
    print(f"{name}: the tuner chose {chosen} from {len(found['tried'])} points in {seconds:.0f} s", flush=True)
    grid = {point: plain_point(path, feed, *point) for point in itertools.product(BATCHES, THREADS, CALLERS)}
    best = max((point for point in grid if grid[point][1] <= limit), key=lambda point: grid[point][0])
    print(f"  the grid chose {best} from {len(grid)} points in {sum(each[2] for each in grid.values()):.0f} s")
    # The best of many looks better than it is, so both run again, in turn.
    runs = np.array([[plain_point(path, feed, *point)[:2] for point in (chosen, best)] for _ in range(5)])
    (ours, our_p95), (theirs, their_p95) = np.median(runs, axis=0)
    print(f"  {ours:.0f} items/s at {our_p95:.1f} ms, against {theirs:.0f} at {their_p95:.1f}: {ours / theirs:.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for each in arguments.models:
            compare(each)
