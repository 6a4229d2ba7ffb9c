"""What the release 9d2b603 wrote for a model and for each form of code."""

import json
import shutil
from pathlib import Path

import models
import pytest
from project import LENIENT, verdicts

from pytest_ortperf.baseline.file import dump, parse

FORMAT_4 = Path(__file__).parents[1] / "format4"
TESTS = """
import sys, numpy, onnxruntime, pytest, app
def service(times):
    return lambda: [app.call() for _ in range(times)]
def test_network(ortperf): ortperf("network.onnx")
def test_factory(ortperf): ortperf.pipeline(service, args=(2,))
def test_call(ortperf): ortperf.call(app.call)
def test_command(ortperf): ortperf.command([sys.executable, "-S", "-c", "import app; [app.call() for _ in range(50)]"])
@pytest.fixture
def session():
    return onnxruntime.InferenceSession("network.onnx")
@pytest.mark.ortperf(threads=1)
def test_marked(session):
    session.run(None, {"v0": numpy.ones((32, 256), "f")})
"""


def write_project(folder, rounds=10_000, depth=2):
    (folder / ".gitignore").write_bytes(b"*.onnx")
    (folder / "test_it.py").write_bytes(TESTS.encode())
    (folder / "app.py").write_bytes(f"def call(): sum(range({rounds}))\n".encode())
    (folder / "network.onnx").write_bytes(models.dense(depth).SerializeToString())


def test_it_opens_whole():
    data = (FORMAT_4 / "ortperf-baseline.json").read_bytes()
    assert json.loads(data)["format"] == 4
    assert json.loads(dump(parse(data, "format 4").values()))["entries"] == json.loads(data)["entries"]


@pytest.mark.slow
def test_its_entries_gate_without_an_update(project):
    write_project(project.path)
    shutil.copytree(FORMAT_4, project.path, dirs_exist_ok=True)
    project.commit()
    project.move_to_another_machine()
    assert project.gate(LENIENT).ret == 0
    write_project(project.path, rounds=200_000, depth=40)
    assert [verdicts(result)["infer"] for result in project.gate().results] == ["regressed"] * 5
