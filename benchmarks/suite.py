"""The cost and the error rates of --ortperf-auto, on 30 tests that share a fixture of 1 s and the default threads."""

import argparse
import itertools
import math
import statistics
import tempfile
from collections import Counter
from pathlib import Path

import common
import onnx

SERVICE = """
import re, time
import numpy as np
import onnxruntime as ort

TEXT = " ".join(f"word{at % 97}" for at in range(400))
MORE_WORK = None
MORE_MEMORY = None
KEPT = {}

class Service:
    def __init__(self):
        end = time.thread_time() + 1
        self.sessions = [ort.InferenceSession(f"{family}.onnx") for family in ("gemm", "conv", "weights")]
        self.feeds = [{"v0": np.ones(each.get_inputs()[0].shape, "f")} for each in self.sessions]
        while time.thread_time() < end:
            pass

    def answer(self, number):
        if number == 10:
            np.ones(200 * 2**17)
        if number == MORE_MEMORY and not KEPT:
            KEPT[number] = np.ones(30 * 2**17)
        for _ in range(23 if number == MORE_WORK else 20):
            self.step(number)
        return number

    def step(self, number):
        for _ in range(number % 5):
            counts = {}
            for word in re.findall(r"\\w+", TEXT):
                counts[word] = counts.get(word, 0) + 1
        if number % 2:
            image = np.linspace(0, 255, 3 * 128 * 128).reshape(3, 128, 128)
            ((image - image.mean()) / image.std()).transpose(1, 2, 0).astype("f")
        self.sessions[number % 3].run(None, self.feeds[number % 3])
"""
TESTS = """
import pytest, service
@pytest.fixture(scope="session")
def ready():
    return service.Service()
@pytest.mark.parametrize("number", range(30))
def test_answer(ready, number):
    assert ready.answer(number) == number
"""
BASE = ("--ortperf-auto", "--ortperf-base=main")
EDITS = itertools.count()


def prepare(folder):
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "test_service.py").write_text(TESTS)
    (folder / "service.py").write_text(SERVICE)
    for family, depth in {"gemm": 4, "conv": 1, "weights": 4}.items():
        onnx.save(common.family_model(family, depth), folder / f"{family}.onnx")
    common.commit(folder)


def edit(folder, more_work=None, more_memory=None):
    """Each edit is another, so that each run has its own luck. The arguments are the numbers of two tests."""
    source = SERVICE.replace("MORE_WORK = None", f"MORE_WORK = {more_work}")
    source = source.replace("MORE_MEMORY = None", f"MORE_MEMORY = {more_memory}")
    (folder / "service.py").write_text(f"UNUSED_{next(EDITS)} = 1{source}")


def gate(folder, load):
    """The results by the numbers of their tests."""
    with common.load(load):
        seconds, results = common.gate(folder, *BASE)
    print(f"{load}, {seconds:.0f} s", flush=True)
    return {int(result["id"].rpartition("[")[2][:-1]): result for result in results}


def report_harmless(results):
    checks = [check for result in results for check in result["checks"] if check["metric"] == "infer"]
    covered = sum(check["low"] <= 1 <= check["high"] for check in checks)
    error = math.sqrt(statistics.fmean(math.log(check["ratio"]) ** 2 for check in checks))
    verdicts = dict(Counter(result["verdict"] for result in results))
    print(f"  harmless so far: {verdicts}; {covered} of {len(checks)} intervals hold 1; a ratio is off by {error:.1%}")


def report_doubts(results):
    for result in results:
        for check in result["checks"]:
            if check["verdict"] != "pass":
                print(f"  {result['id']}: {check['verdict']}: {check['message']}")


def cost(folder, given):
    def compare(title, *flags):
        ratios = []
        for _ in range(given.runs):
            if "update" in title:
                (folder / "ortperf-baseline.json").unlink(missing_ok=True)
            plain, _ = common.pytest(folder)
            gated, results = common.gate(folder, *flags)
            assert len(results) == 30
            ratios.append((gated / plain, gated, plain))
        ratio, gated, plain = statistics.median_low(ratios)
        print(f"{title}: {gated:.1f} s over {plain:.1f} s = {ratio:.1f} (up to {max(ratios)[0]:.1f})", flush=True)

    compare("an unchanged tree", *BASE)
    compare("a first update", "--ortperf-auto", "--ortperf-update")
    common.commit(folder)
    compare("an unchanged tree, with a baseline", "--ortperf-auto")
    edit(folder)
    compare("a harmless change", *BASE)
    compare("a harmless change, with a baseline", "--ortperf-auto")


def harmless(folder, given):
    so_far = {load: [] for load in given.loads}
    for load in itertools.islice(itertools.cycle(given.loads), given.runs):
        edit(folder)
        results = gate(folder, load).values()
        so_far[load] += results
        report_doubts(results)
        report_harmless(so_far[load])


def plants(folder, given):
    """In each run one test does 15% more work, and another keeps 30 MB. That one follows the highest peak.

    A change of under 1 ms never counts, so the work goes to the tests with odd numbers, which take over 10 ms.
    """
    so_far = {load: [] for load in given.loads}
    caught = Counter()
    for run, load in zip(range(given.runs), itertools.cycle(given.loads)):
        bigger = 11 + run * 7 % 19
        slower = [number for number in range(1, 30, 2) if number != bigger][run * 3 % 14]
        edit(folder, slower, bigger)
        results = gate(folder, load)
        for name, number, metrics in (("work", slower, {"infer"}), ("memory", bigger, {"ram", "serving_ram"})):
            planted = results.pop(number)
            if any(check["verdict"] == "regressed" and check["metric"] in metrics for check in planted["checks"]):
                caught[name] += 1
            else:
                print(f"  MISSED: {name} in test {number}:", *(check["message"] for check in planted["checks"]))
        so_far[load] += results.values()
        report_doubts(results.values())
        report_harmless(so_far[load])
        print(f"  caught in {run + 1} runs: {dict(caught)}")


def start_up(folder, given):
    """Of a run's first test, whose start-up is all the imports and the fixture. That takes about 80 ms here."""
    (folder / "test_quick.py").write_text(
        "import pytest, numpy\n@pytest.mark.ortperf\ndef test_quick(): numpy.sort(numpy.arange(99_999) % 97)\n"
    )
    common.commit(folder)
    for load in given.loads:
        checks = []
        with common.load(load):
            for _ in range(given.runs):
                edit(folder)
                _, (result,) = common.gate(folder, "--ortperf-base=main", "test_quick.py")
                checks += [check for check in result["checks"] if check["metric"] == "startup"]
        mean = statistics.fmean(check["ratio"] for check in checks)
        print(f"{load}: the mean ratio is {mean:.3f};", dict(Counter(check["verdict"] for check in checks)), flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cost, harmless, plants, start_up)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--loads", nargs="+", default=common.LOADS, choices=common.LOADS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch))
        parts[arguments.part](Path(scratch), arguments)
