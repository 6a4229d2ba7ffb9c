"""Lost parallelism and harmless edits of a pipeline with two threads or two callers, on a busy machine."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import common
import onnx

SERVICE = """
import contextlib, threading, numpy, onnxruntime
LOCK, THREADS = contextlib.nullcontext(), {threads}
def service():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session, feed = onnxruntime.InferenceSession("model.onnx", options), dict(v0=numpy.ones((256, 256), "f"))
    def call():
        with LOCK:
            session.run(None, feed)
    return call
"""
# The pipeline's threads and callers, and the edit.
CHANGES = {
    "a lock around two callers": (1, 2, "contextlib.nullcontext()", "threading.Lock()"),
    "two threads cut to one": (2, None, "(), 2", "(), 1"),
    "a model that turns half serial": (2, None, "", ""),
    "a comment, two callers": (1, 2, "def service():", "def service():  # a comment"),
    "a comment, two threads": (2, None, "def service():", "def service():  # a comment"),
}


def model(half_serial):
    """The serial half costs about as much CPU time as the products that it replaces."""
    products = [step for step in common.family_steps("gemm", 20) if step[0] == "MatMul"]
    serial = [("Sin", None, {}), ("Softsign", None, {})] * 20
    return common.chain_of(products[:10] + serial if half_serial else products, [256, 256], "products")


def verdicts(folder, name, load, runs):
    threads, callers, old, new = CHANGES[name]
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "app.py").write_text(source := SERVICE.format(threads=threads))
    test = f"import app\ndef test_app(ortperf):\n    ortperf.pipeline(app.service, callers={callers})\n"
    (folder / "test_app.py").write_text(test)
    onnx.save(model(False), folder / "model.onnx")
    common.commit(folder)
    (folder / "app.py").write_text(source.replace(old, new))
    onnx.save(model(not old), folder / "model.onnx")
    with common.load(load):
        for _ in range(runs):
            seconds, (result,) = common.gate(folder, "--ortperf-base=main")
            worse = [check["message"] for check in result["checks"] if check["verdict"] != "pass"]
            print(f"{name}, {seconds:.1f} s:", result["verdict"], *worse, *result["unchecked"], flush=True)
            yield "unchecked" if result["unchecked"] else result["verdict"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", default="cpu", choices=common.LOADS)
    parser.add_argument("--planted", type=int, default=20, help="runs of each loss")
    parser.add_argument("--harmless", type=int, default=50, help="runs of each comment")
    given, counts = parser.parse_args(), {}
    for change in CHANGES:
        with tempfile.TemporaryDirectory() as scratch:
            runs = given.harmless if "comment" in change else given.planted
            counts[change] = Counter(verdicts(Path(scratch), change, given.load, runs))
    for change, counted in counts.items():
        print(change, dict(counted))
