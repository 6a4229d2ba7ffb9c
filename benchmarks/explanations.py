"""Explanations of real models under load: whether their rows add up, and whether an unchanged graph shows any."""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import common
import exports
import onnx
import twins

MODELS = ("minilm", "minilm_q8", "ocr_det", "ocr_rec")
UNOPTIMISED = "--option graph_optimization_level=off"


def compare(name, folder, *candidate):
    shapes = exports.SETTINGS[name].get("shapes", {})
    flags = [f"--shape={port}={','.join(map(str, shape))}" for port, shape in shapes.items()]
    command = ["compare", exports.path_of(name), *candidate, *flags, "--min-runs=3", "--min-time=0", "--max-time=3"]
    subprocess.run([sys.executable, "-m", "pytest_ortperf", *command, "-o", folder / "r.json"], capture_output=True)
    return json.loads((folder / "r.json").read_text())["results"][0]


def candidates(name, folder):
    """A branch of a quarter of its nodes, and the same model unoptimised."""
    model = onnx.load(twins.retrained(name))
    count = sum(node.op_type != "Constant" for node in model.graph.node) // 4
    onnx.save(twins.with_a_branch(model, count), path := folder / f"{name}.onnx")
    return [(name, path), (name, "--try", UNOPTIMISED)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changed", type=int, default=50, help="explanations of a change")
    parser.add_argument("--unchanged", type=int, default=12, help="comparisons with a retrained model")
    parser.add_argument("--loads", nargs="+", default=["cpu", "bursts", "cpu"], help="used in turn")
    given = parser.parse_args()
    errors, with_rows, loads = [], 0, itertools.cycle(given.loads)
    with tempfile.TemporaryDirectory() as scratch:
        changed = itertools.cycle([each for name in MODELS for each in candidates(name, Path(scratch))])
        while len(errors) < given.changed:
            name, *candidate = next(changed)
            with common.load(next(loads)):
                result = compare(name, Path(scratch), *candidate)
            slower = [c for c in result["checks"] if (c["metric"], c["verdict"]) == ("infer", "regressed")]
            if slower:
                added = sum(row["ms_after"] - row["ms_before"] for row in result["operator_changes"])
                errors.append(abs(added / (slower[0]["value"] - slower[0]["against"]) - 1))
            print(
                name, result["verdict"], *(c["message"] for c in slower), *result["explanation"], sep="\n  ", flush=True
            )
        for name in itertools.islice(itertools.cycle(MODELS), given.unchanged):
            with common.load(next(loads)):
                with_rows += bool(compare(name, Path(scratch), twins.retrained(name))["operator_changes"])
    print(f"{sum(error <= 0.25 for error in errors)} of {len(errors)} add up to within 25%, at worst {max(errors):.0%}")
    print(f"{with_rows} of {given.unchanged} unchanged graphs show a row")
