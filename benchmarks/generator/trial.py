"""One draw: the gate's verdict, and what the plain experiment shows."""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path

from .clones import Clone
from .draws import SWITCHES
from .sources import Sources

_PLAIN_RUNS = 3
_MOST_PLAIN_RUNS = 15
# A change triples a cost or leaves it alone, so a coarse oracle tells the two apart on a busy machine.
_SLOWER = 1.4
_SAME = 1.2
_LEAST_SECONDS = 0.004
_LEAST_MB = 8


@dataclass
class Trial:
    is_worse: bool  # in the plain experiment
    verdict: str  # pass, close, unchecked, red or error
    output: str

    @property
    def is_wrong(self):
        return self.verdict in (("error", "pass", "close") if self.is_worse else ("error", "red"))


def run_trial(draw, folder, index):
    verdict, output, today = gate(draw, folder, index)
    old = Sources(draw, False, index)
    files = old.files()
    if draw.is_auto:  # Both sides then run today's tests.
        todays = Sources(draw, True, index).files()
        files |= {name: todays[name] for name in todays if name.endswith(("conftest.py", "test_shop.py"))}
    before = Clone(folder / "before", draw, index)
    before.check_out(old, files)
    return Trial(_is_worse(before, today), verdict, output)


def gate(draw, folder, index, more_flags=()):
    """The verdict, what pytest printed, and the clone, which is at the later commit."""
    clone = Clone(folder / "today", draw, index)
    return *_gate(draw, clone, Sources(draw, False, index), Sources(draw, True, index), more_flags), clone


def _gate(draw, clone, old, new, more_flags):
    switches = {SWITCHES[feature]: "1" for feature in draw.without}
    flags = ["--ortperf-auto" if draw.is_auto else "--ortperf", "--ortperf-fetch", *more_flags]
    clone.check_out(old)
    clone.commit()
    if draw.reference == "baseline":
        done = clone.pytest(*flags, "--ortperf-update", **switches)
        if done.returncode:
            return "error", done.stdout + done.stderr
        clone.commit()
    else:
        flags.append("--ortperf-base=main")
    clone.run("git", "switch", "-q", "-c", "change")
    clone.check_out(new)
    clone.commit()

    report = clone.root.parent / "report.json"
    done = clone.pytest(*flags, f"--ortperf-report={report}", **switches)
    output = done.stdout + done.stderr
    results = json.loads(report.read_text())["results"] if report.exists() else []
    if changed := clone.run("git", "status", "--short").stdout:
        raise RuntimeError(f"the gate has changed the work tree:\n{changed}")
    if len(results) != 1 or results[0]["verdict"] in ("error", "stale"):
        return "error", output
    if done.returncode:
        return "red" if results[0]["verdict"] == "regressed" else "unchecked", output
    return "close" if results[0]["verdict"] in ("inconclusive", "new") else "pass", output


def _is_worse(before, after):
    """The two take turns until each phase is clearly slower or clearly not."""
    runs = []
    while len(runs) < _MOST_PLAIN_RUNS:
        runs.append((_plain_costs(before), _plain_costs(after)))
        if len(runs) < _PLAIN_RUNS:
            continue
        if statistics.median(new["memory"] - old["memory"] for old, new in runs) > _LEAST_MB:
            return True
        ratios = [[new[phase] / (old[phase] + _LEAST_SECONDS) for old, new in runs] for phase in ("start-up", "call")]
        if any(sorted(each)[len(each) // 4] > _SLOWER for each in ratios):
            return True
        if all(statistics.median(each) < _SAME for each in ratios):
            return False
    return any(statistics.median(each) > _SLOWER for each in ratios)


def _plain_costs(clone):
    costs = clone.root.parent / "costs.json"
    plugins = ["-p", "no:ortperf", "-p", "no:benchmark", "-p", "plain_pytest"]
    done = clone.pytest(*plugins, PYTHONPATH=str(Path(__file__).parent), PLAIN_COSTS=str(costs))
    if done.returncode:
        raise RuntimeError(f"the plain run failed:\n{done.stdout}{done.stderr}")
    return json.loads(costs.read_text())
