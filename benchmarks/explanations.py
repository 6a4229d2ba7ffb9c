"""Whether explanations name the true cause, and whether their rows add up.

`causes` runs the changes of planted.py, some of which need scikit-learn, skl2onnx, torch and onnxscript.
`rows` compares real models with changed and with retrained copies of themselves.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import common
import onnx
import planted

REAL_MODELS = ("minilm", "minilm_q8", "ocr_det", "ocr_rec")
UNOPTIMISED = "--option graph_optimization_level=off"


def run_model_change(folder, change):
    common.write_tests(folder, change.settings)
    onnx.save(change.old(), folder / "model.onnx")
    common.gate(folder, "test_gate.py", "--ortperf-update")
    common.commit(folder)  # A model that gets no twin comes from git.
    common.write_tests(folder, change.new_settings or change.settings)
    onnx.save(change.new(), folder / "model.onnx")
    return common.gate(folder, "test_gate.py")


def run_code_change(folder, change):
    def write(files, layers):
        for name, text in files.items():
            (folder / name).write_text(text)
        onnx.save(common.family_model("gemm", layers, free_rows=True), folder / "model.onnx")

    files = dict(planted.PROJECT)
    write(files, layers=10)
    common.commit(folder)
    for name, old, new in [*planted.HARMLESS, *change.edits]:
        assert old in files[name]
        files[name] = files[name].replace(old, new)
    write(files, change.layers)
    return common.gate(folder, "--ortperf-base=main", f"test_app.py::test_{change.test}")


def causes(given):
    changes = {name: change for name, change in (planted.MODELS | planted.CODE).items() if re.search(given.only, name)}
    counts = Counter()
    for name, change in list(changes.items())[given.skip :][: given.count]:
        with tempfile.TemporaryDirectory() as scratch:
            run = run_model_change if name in planted.MODELS else run_code_change
            seconds, (result,) = run(Path(scratch), change)
        lines = result["explanation"]
        named = bool(lines and lines[0].startswith("cause: ") and re.search(change.cause, lines[0]))
        true = f"{change.cause}|{change.also_true}"
        has_false_cause = any(line.startswith("cause: ") and not re.search(true, line) for line in lines)
        counts.update(changes=1, named=named, false=has_false_cause)
        outcome = "FALSE CAUSE" if has_false_cause else "named" if named else "NOT NAMED"
        print(
            f"{name}: {result['verdict']}, {outcome}; {seconds:.1f} s",
            *lines,
            *result["notes"],
            *filter(None, [result.get("error")]),
            sep="\n  ",
            flush=True,
        )
    print(
        f"{counts['named']} of {counts['changes']} are named in the first line, and {counts['false']} get a false cause"
    )


def compare(name, folder, *candidate):
    import exports

    shapes = exports.SETTINGS[name].get("shapes", {})
    flags = [f"--shape={port}={','.join(map(str, shape))}" for port, shape in shapes.items()]
    command = ["compare", exports.path_of(name), *candidate, *flags, "--min-runs=3", "--min-time=0", "--max-time=3"]
    subprocess.run([sys.executable, "-m", "pytest_ortperf", *command, "-o", folder / "r.json"], capture_output=True)
    return json.loads((folder / "r.json").read_text())["results"][0]


def candidates(name, folder):
    """A branch of a quarter of its nodes, and the same model unoptimised."""
    import twins

    model = onnx.load(twins.retrained(name))
    count = sum(node.op_type != "Constant" for node in model.graph.node) // 4
    onnx.save(twins.with_a_branch(model, count), path := folder / f"{name}.onnx")
    return [(name, path), (name, "--try", UNOPTIMISED)]


def rows(given):
    import twins

    errors, with_rows, loads = [], 0, itertools.cycle(given.loads)
    with tempfile.TemporaryDirectory() as scratch:
        changed = itertools.cycle([each for name in REAL_MODELS for each in candidates(name, Path(scratch))])
        while len(errors) < given.changed:
            name, *candidate = next(changed)
            with common.load(next(loads)):
                result = compare(name, Path(scratch), *candidate)
            slower = [c for c in result["checks"] if (c["metric"], c["verdict"]) == ("infer", "regressed")]
            if slower:
                added = sum(row["ms_after"] - row["ms_before"] for row in result["operator_changes"])
                errors.append(abs(added / (slower[0]["value"] - slower[0]["against"]) - 1))
            messages = [check["message"] for check in slower]
            print(name, result["verdict"], *messages, *result["explanation"], sep="\n  ", flush=True)
        for name in itertools.islice(itertools.cycle(REAL_MODELS), given.unchanged):
            with common.load(next(loads)):
                with_rows += bool(compare(name, Path(scratch), twins.retrained(name))["operator_changes"])
    print(f"{sum(error <= 0.25 for error in errors)} of {len(errors)} add up to within 25%, at worst {max(errors):.0%}")
    print(f"{with_rows} of {given.unchanged} unchanged graphs show a row")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("causes")
    command.set_defaults(run=causes)
    command.add_argument("--only", default="", help="a pattern for the names of the changes to run")
    command.add_argument("--skip", type=int, default=0, help="how many changes to leave out at the start")
    command.add_argument("--count", type=int, help="how many changes to run")
    command = commands.add_parser("rows")
    command.set_defaults(run=rows)
    command.add_argument("--changed", type=int, default=50, help="explanations of a change")
    command.add_argument("--unchanged", type=int, default=12, help="comparisons with a retrained model")
    command.add_argument("--loads", nargs="+", default=["cpu", "bursts", "cpu"], help="used in turn")
    given = parser.parse_args()
    given.run(given)
