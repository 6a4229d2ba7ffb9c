"""What the release af568e4 wrote for a network, a forest and a pipeline."""

import json
import lzma
import shutil
from pathlib import Path

import models
import pytest
from project import verdicts

from pytest_ortperf.baseline.file import dump, parse

FORMAT_3 = Path(__file__).parents[1] / "format3"
TESTS = """
def service():
    import app
    return app.call
def test_forest(ortperf): ortperf("forest.onnx", shapes={"x": (64, 4)})
def test_network(ortperf): ortperf("network.onnx")
def test_service(ortperf): ortperf.pipeline(service)
"""


def write_project(project, rounds=10_000, depth=2, trees=20):
    (project.path / "test_it.py").write_bytes(TESTS.encode())
    (project.path / "app.py").write_bytes(f"def call(): sum(range({rounds}))\n".encode())
    project.save(models.dense(depth), "network.onnx")
    project.save(models.forest(trees), "forest.onnx")


@pytest.fixture
def released(project):
    write_project(project)
    project.write(".gitignore", "*.onnx")
    shutil.copytree(FORMAT_3, project.path, dirs_exist_ok=True)
    project.commit()
    project.move_to_another_machine()
    return project


def test_it_opens_whole():
    data = (FORMAT_3 / "ortperf-baseline.json").read_bytes()
    assert json.loads(data)["format"] == 3
    assert json.loads(dump(parse(data, "format 3").values()))["entries"] == json.loads(data)["entries"]


def test_its_entries_gate_without_an_update(released):
    assert released.gate("--ortperf-no-fail-unchecked").ret == 0
    write_project(released, rounds=200_000, depth=24, trees=400)
    found = [(result["reference"], verdicts(result)["infer"]) for result in released.gate().results]
    assert found == [("twin", "regressed"), ("twin", "regressed"), ("commit", "regressed")]


def test_an_update_replaces_a_twin_that_holds_learned_values(released):
    def twins():
        return b"".join(lzma.decompress(path.read_bytes()) for path in released.twins.iterdir())

    assert b"churned" in twins()
    assert "may hold learned values" in released.gate("-k", "forest").text
    assert released.update("-k", "forest").ret == 0
    assert b"churned" not in twins()
    assert released.entries()[0]["twin_kind"] == "coarse"
