"""A new sleep, and a harmless edit, in tests whose work is done by other threads or processes."""

import argparse
import statistics
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import common

APP = """
import asyncio, subprocess, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import numpy as np

DATA = np.random.default_rng(0).random(400_000)
THREADS = ThreadPoolExecutor(2)
PROCESSES = ProcessPoolExecutor(2)

def native(_):
    return np.sin(DATA).sum() + np.cos(DATA).sum()
def python(_):
    return sum(each * each for each in range(100_000))
async def gathered():
    await asyncio.gather(*(asyncio.to_thread(native, each) for each in range(4)))

KINDS = {
    "threads": lambda: list(THREADS.map(native, range(4))),
    "threads_and_a_sleep": lambda: (list(THREADS.map(native, range(4))), time.sleep(0.005)),
    "threads_of_python": lambda: list(THREADS.map(python, range(4))),
    "asyncio": lambda: asyncio.run(gathered()),
    "processes": lambda: list(PROCESSES.map(native, range(4))),
    "a_command": lambda: subprocess.run("head -c 8000000 /dev/zero | md5sum", shell=True, capture_output=True),
}
def serve(kind):
    KINDS[kind]()
"""
TESTS = """
import app, pytest
@pytest.mark.ortperf
@pytest.mark.parametrize("kind", app.KINDS)
def test_serve(kind):
    app.serve(kind)
"""


def compare(folder, title, line, runs):
    verdicts = defaultdict(Counter)
    ratios = defaultdict(list)
    for run in range(runs):
        (folder / "app.py").write_text(f"UNUSED_{run} = 1{APP}    {line}\n")
        seconds, results = common.gate(folder, "--ortperf-base=main")
        print(f"{title}: {seconds:.0f} s", flush=True)
        for result in results:
            verdicts[result["id"]][result["verdict"]] += 1
            ratios[result["id"]] += [check["ratio"] for check in result["checks"] if check["metric"] == "infer"]
    for test, counts in verdicts.items():
        print(f"  {test}: {dict(counts)}, a median ratio of {statistics.median(ratios[test]):.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--load", default="cpu", choices=common.LOADS)
    parser.add_argument("--harmless", type=int, default=10, help="runs")
    parser.add_argument("--planted", type=int, default=3, help="runs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, common.load(given.load):
        project = Path(scratch)
        (project / "pytest.ini").write_text("[pytest]\n")
        (project / "app.py").write_text(APP)
        (project / "test_app.py").write_text(TESTS)
        common.commit(project)
        compare(project, "harmless", "pass", given.harmless)
        compare(project, "a sleep of 10 ms", "time.sleep(0.01)", given.planted)
