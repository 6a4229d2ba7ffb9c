"""What the release e610315 wrote: two updates of a decoder and a pipeline, each committed."""

import json
import shutil
from pathlib import Path

import models
import pytest
from project import verdicts

from pytest_ortperf.baseline.file import dump, parse
from pytest_ortperf.baseline.history import read_history

FORMAT_2 = Path(__file__).parents[1] / "format2"
TESTS = """
def service():
    import app
    return app.call
def test_service(ortperf): ortperf.pipeline(service)
def test_decoder(ortperf): ortperf("model.onnx", generate=9, dims={"sequence_length": 8})
"""


def at_step(project, rounds):
    (project.path / "test_it.py").write_bytes(TESTS.encode())
    (project.path / "app.py").write_bytes(f"def call(): sum(range({rounds}))\n".encode())
    project.save(models.decoder())


@pytest.fixture
def released(project):
    shutil.copytree(FORMAT_2 / "ortperf-baseline.twins", project.twins)
    for name, rounds in (("first.json", 10_000), ("second.json", 20_000)):
        at_step(project, rounds)
        shutil.copy(FORMAT_2 / name, project.baseline)
        project.commit()
    return project


@pytest.mark.parametrize("name", ["first.json", "second.json"])
def test_it_opens_whole(name):
    text = (FORMAT_2 / name).read_text()
    assert json.loads(text)["format"] == 2
    assert json.loads(dump(parse(text.encode(), name).values()))["entries"] == json.loads(text)["entries"]


def test_its_history_is_read(released):
    history = read_history(released.baseline)
    assert [[step.ratios["infer"] for step in entry.steps] for entry in history.entries] == [[], [1.9047]]
    assert history.notes == []


def test_its_entries_gate_without_an_update(released):
    released.move_to_another_machine()
    assert released.gate("--ortperf-no-fail-unchecked").ret == 0
    at_step(released, 400_000)
    released.save(models.decoder(work_from=1))
    decoder, service = released.gate().results
    assert (decoder["reference"], verdicts(decoder)["decode"]) == ("twin", "regressed")
    assert (service["reference"], verdicts(service)["infer"]) == ("commit", "regressed")
