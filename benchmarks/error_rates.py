"""False alarms and catches of `pytest --ortperf` and of pytest-benchmark, side by side, with the old model gone."""

import argparse
import itertools
import json
import statistics
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import common
import onnx
from tabulate import tabulate

# Depth when recorded, and when gated.
CHANGES = {"retrained": (20, 20), "+2%": (50, 51), "+4%": (25, 26), "+5%": (20, 21), "+7%": (14, 15), "+10%": (20, 22)}


# Row counts of a list of inputs, for the gemm family.
LISTS = {"list3": "(1, 16, 64)", "list100": "range(1, 101)"}


def model(family, depth, seed=0):
    return common.family_model("gemm" if family in LISTS else family, depth, seed, free_rows=family in LISTS)


def benchmark_median(folder):
    seconds, _ = common.pytest(folder, "test_bench.py", "--benchmark-json=bench.json")
    return seconds, json.loads((folder / "bench.json").read_text())["benchmarks"][0]["stats"]["median"]


def record(root, family, depth, given):
    folder, settings = root / f"{family}-{depth}", f"threads={given.threads}, tolerance='{given.tolerance}'"
    if family in LISTS:
        settings += f", inputs=[{{'v0': numpy.ones((n, 256), 'f')}} for n in {LISTS[family]}]"
    common.write_tests(folder, settings)
    onnx.save(model(family, depth), folder / "model.onnx")
    (result,) = common.gate(folder, "test_gate.py", "--ortperf-update")[1]
    print(family, depth, *result["notes"], flush=True)
    if given.other_class:
        common.move_to_another_machine_class(folder)
    return folder, None if family in LISTS else benchmark_median(folder)[1]


def trials(given, root):
    plan = {change: int(count) for change, count in (item.split("=") for item in given.repeats)}
    depths = {CHANGES[change][0] for change in plan}
    recorded = {key: record(root, *key, given) for key in itertools.product(given.families, depths)}
    seeds = itertools.count(1)
    for load in given.loads:
        with common.load(load):
            for family, (change, repeats) in itertools.product(given.families, plan.items()):
                folder, stored = recorded[family, CHANGES[change][0]]
                for repeat in range(repeats):
                    onnx.save(model(family, CHANGES[change][1], next(seeds)), folder / "model.onnx")
                    seconds, (result,) = common.gate(folder, "test_gate.py")
                    trial = {"change": change, "load": load, "family": family, "seconds": round(seconds, 2)}
                    trial |= {key: result[key] for key in ("verdict", "reference", "unchecked")}
                    trial["p50_ms"] = result["metrics"]["p50_ms"]
                    trial["checks"] = {
                        c["metric"]: [c["verdict"], c["ratio"], c["low"], c["high"], c["message"][-30:]]
                        for c in result["checks"]
                    }
                    if stored and repeat < given.beside:  # its rule for --benchmark-compare-fail=median:5%
                        trial["benchmark_seconds"], median = benchmark_median(folder)
                        trial["benchmark_failed"] = median > stored * 1.05
                    print(json.dumps(trial), flush=True)
                    yield trial


def summarise(done):
    by_change = defaultdict(list)
    for trial in done:
        by_change[trial["change"] + (f", {trial['family']}" if trial["family"] in LISTS else "")].append(trial)
    rows = []
    for change, group in by_change.items():
        verdicts = Counter(trial["verdict"] for trial in group)
        slower = sum(trial["checks"].get("infer", [""])[0] == "regressed" for trial in group)
        beside = [trial["benchmark_failed"] for trial in group if "benchmark_failed" in trial]
        counts = [verdicts["regressed"], slower, verdicts["inconclusive"], verdicts["error"]]
        counts.append(sum(bool(trial["unchecked"]) for trial in group))
        rows.append([change, len(group), *counts, f"{sum(beside)} of {len(beside)}"])
    head = ["change", "runs", "failed", "on time", "inconclusive", "errors", "unchecked", "pytest-benchmark failed"]
    print(tabulate(rows, head))
    timed = [t for t in done if t["load"] == "quiet" and "benchmark_seconds" in t and t["p50_ms"] <= 10]
    for changes in (["retrained"], ["+10%"], list(CHANGES)):
        if chosen := [trial for trial in timed if trial["change"] in changes]:
            ours, theirs = (
                statistics.median(trial[key] for trial in chosen) for key in ("seconds", "benchmark_seconds")
            )
            print(
                f"quiet, up to 10 ms a call, {' '.join(changes)}: {ours:.2f} s / {theirs:.2f} s = {ours / theirs:.2f}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = ["retrained=9", "+2%=1", "+5%=1", "+7%=1", "+10%=5"]
    parser.add_argument("--repeats", nargs="+", default=default, help="CHANGE=N, for each family and load")
    parser.add_argument("--beside", type=int, default=2, help="how many of those also run under pytest-benchmark")
    parser.add_argument("--families", nargs="+", default=[*common.INPUT_SHAPES, *LISTS])
    parser.add_argument("--tolerance", default="5%")
    parser.add_argument("--other-class", action="store_true", help="gate as if on another class of machine")
    parser.add_argument("--loads", nargs="+", default=common.LOADS)
    parser.add_argument("--threads", type=int, default=1)
    with tempfile.TemporaryDirectory() as root:
        summarise(list(trials(parser.parse_args(), Path(root))))


if __name__ == "__main__":
    main()
