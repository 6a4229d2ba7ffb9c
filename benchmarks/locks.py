"""A real move of onnxruntime in each kind of dependency file, beside a change of code. It needs uv and an index."""

import argparse
import importlib.metadata
import statistics
import subprocess
import tempfile
from pathlib import Path

import common
import onnx

PROJECT = """
[project]
name = "shop"
version = "1"
requires-python = "==3.11.*"
dependencies = ["onnxruntime=={version}"]
"""
# The command that writes each file. Afterwards pyproject.toml allows any version, so that only that file has moved.
LOCKERS = {
    "uv.lock": "uv lock -q",
    "poetry.lock": "uv tool run -q poetry lock -q",
    "requirements.txt": "uv pip compile -q pyproject.toml -o requirements.txt",
}
MARKED = """
import numpy, onnxruntime, pytest
@pytest.fixture
def session():
    return onnxruntime.InferenceSession("model.onnx")
@pytest.mark.ortperf
def test_marked(session):
    session.run(None, {"v0": numpy.ones((64, 256), "f")})
"""


def lock(folder, file, version):
    (folder / "pyproject.toml").write_text(PROJECT.format(version=version))
    subprocess.run(LOCKERS[file].split(), cwd=folder, check=True)
    (folder / "pyproject.toml").write_text(PROJECT.replace("=={version}", ""))


def prepare(folder, file, old):
    """A project whose pin has moved, and one whose model was retrained."""
    today = importlib.metadata.version("onnxruntime")
    moved, edited = folder / "moved", folder / "edited"
    for project, version in ((moved, old), (edited, today)):
        common.write_tests(project)
        (project / "test_marked.py").write_text(MARKED)
        onnx.save(common.family_model("gemm", 20), project / "model.onnx")
        lock(project, file, version)
        common.commit(project)
    lock(moved, file, today)
    onnx.save(common.family_model("gemm", 20, seed=1), edited / "model.onnx")
    return moved, edited


def compare(moved, edited, test, runs):
    flags = ("--ortperf-base=main", "--ortperf-fetch", test)
    cold, (result,) = common.gate(moved, *flags)
    times = [[common.gate(project, *flags)[0] for project in (moved, edited)] for _ in range(runs)]
    warm, of_code = (statistics.median(each) for each in zip(*times))
    found = [result["verdict"], *(check["message"] for check in result["checks"][:1]), *result["unchecked"]]
    return f"{'; '.join(found)}. At first {cold:.1f} s, then {warm:.1f} s over {of_code:.1f} s = {warm / of_code:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old", required=True, help="an earlier release of onnxruntime")
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    for name in LOCKERS:
        with tempfile.TemporaryDirectory() as scratch:
            projects = prepare(Path(scratch), name, given.old)
            for each in ("test_gate.py", "test_marked.py"):
                print(f"{name}, {each}:", compare(*projects, each, given.runs), flush=True)
