"""The last commits of a real project, each gated against its parent with --ortperf-auto and no edit.

Run it in a clean clone, in the folder where its tests are run, and give it the Python that has the project's
dependencies and this plugin. It checks out each commit there. A test that is red is timed again in a plain loop.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import common

# After each call of the function, its thread works for 15% of the CPU time that the call took.
SLOWER = """
def _planted(*arguments, _call={function}, **keywords):
    import time
    began = time.process_time()
    returned = _call(*arguments, **keywords)
    end = time.thread_time() + 0.15 * (time.process_time() - began)
    while time.thread_time() < end:
        pass
    return returned
{function} = _planted
"""
PLAIN_RUNS = 5


def git(*words):
    return subprocess.run(["git", *words], check=True, capture_output=True, text=True).stdout.strip()


def check_out(commit, given):
    git("checkout", "-q", commit)
    if given.install:
        subprocess.run(given.install, shell=True, check=True, capture_output=True)


def pytest(given, *arguments):
    began = time.perf_counter()
    done = subprocess.run([given.python, "-m", "pytest", "-q", *arguments], capture_output=True, text=True)
    return time.perf_counter() - began, done


def gate(given, title, base):
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        flags = ["--ortperf-auto", f"--ortperf-base={base}", "--ortperf-fetch", f"--ortperf-report={report}"]
        gated, done = pytest(given, *given.pytest, *flags)
        results = json.loads(report.read_text())["results"]
    verdicts = dict(Counter(result["verdict"] for result in results))
    colour = "red" if done.returncode else "green"
    print(f"{title}: {colour}, {verdicts}, {gated:.0f} s", flush=True)
    if done.returncode and title != "planted":
        print(done.stdout[-3000:])
    return results


def plain_ratio(given, test, commit):
    """Of the test's least time in a plain run, at the commit over its parent."""
    seconds = {commit: [], f"{commit}^": []}
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        for each in [*seconds] * PLAIN_RUNS:
            check_out(each, given)
            pytest(given, test, f"--junitxml={report}")
            seconds[each] += [float(case.get("time")) for case in ElementTree.parse(report).iter("testcase")]
    return min(seconds[commit]) / min(seconds[f"{commit}^"])


def replay(given):
    commits = git("rev-list", "--first-parent", "--reverse", "-n", str(given.commits), given.last).split()
    for commit in commits:
        for load in given.loads:
            check_out(commit, given)
            with common.load(load):
                results = gate(given, f"{commit[:7]}, {load}", f"{commit}^")
            for test in (result["id"] for result in results if result["verdict"] == "regressed"):
                print(f"  {test}: a plain loop gives {plain_ratio(given, test, commit):.2f}", flush=True)


def plant(given):
    check_out(given.last, given)
    name, _, functions = given.plant.partition("::")
    file = Path(name)
    source = file.read_text()
    file.write_text(source + "".join(SLOWER.format(function=function) for function in functions.split(",")))
    try:
        results = gate(given, "planted", "HEAD")
    finally:
        file.write_text(source)
    ratios = [check["ratio"] for result in results for check in result["checks"] if check["metric"] == "infer"]
    print(f"  the median ratio is {statistics.median(ratios):.2f}, and the least {min(ratios):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--last", default="HEAD", help="the last commit")
    parser.add_argument("--commits", type=int, default=10)
    parser.add_argument("--install", help="a shell command, run after each checkout")
    parser.add_argument("--plant", metavar="FILE::FUNCTION,...", help="at the end, make these 15%% slower")
    parser.add_argument("--loads", nargs="+", default=["quiet", "cpu"], choices=common.LOADS)
    parser.add_argument("--pytest", nargs=argparse.REMAINDER, default=[], help="arguments that select the tests")
    given = parser.parse_args()
    if git("status", "--porcelain", "--untracked-files=no"):
        sys.exit("The clone has changes. Commit or stash them first.")
    given.last = git("rev-parse", given.last)
    branch = git("branch", "--show-current") or git("rev-parse", "HEAD")
    try:
        replay(given)
        if given.plant:
            plant(given)
    finally:
        check_out(branch, given)


if __name__ == "__main__":
    main()
