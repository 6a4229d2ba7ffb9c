"""The time of using a file depends on where it lies, so the two sides of a pair must run from places that are alike."""

import json
import os
import sys

import pytest

from pytest_ortperf.host.system import HOST

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
LOGS_ITS_PLACE = """
    import json, os, pathlib
    def make():
        tree = pathlib.Path(__file__).parent
        is_fenced = "NoNewPrivs:\\t1" in open("/proc/self/status").read()
        with open(os.environ["LOG"], "a") as log:
            print(json.dumps(["old", len(tree.parts), tree.stat().st_dev, is_fenced]), file=log)
        return lambda: (tree / "ignored/data.txt").read_text()
"""
TEST = "def service():\n    import app\n    return app.make()\ndef test_service(ortperf): ortperf.pipeline(service)"


@pytest.fixture
def log(project, tmp_path, monkeypatch):
    monkeypatch.setenv("LOG", str(tmp_path / "log"))
    project.write("app.py", LOGS_ITS_PLACE)
    project.write("ignored/data.txt", "data")
    project.tests(TEST)
    project.commit()
    project.replace("app.py", '"old"', '"new"')
    return tmp_path / "log"


def use_a_deep_temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "a/b"))


@pytest.mark.parametrize("temporary", ["usual", "deep", "/dev/shm"])
def test_both_sides_lie_as_deep_on_one_file_system_and_are_fenced_alike(project, log, tmp_path, monkeypatch, temporary):
    if temporary == "deep":
        use_a_deep_temporary_folder(tmp_path, monkeypatch)
    elif os.path.isdir(temporary):
        monkeypatch.setenv("TMPDIR", temporary)
    run = project.gate("--ortperf-base=main")
    assert run.result["verdict"] == "pass", run.text
    last_places = {side: place for side, *place in map(json.loads, log.read_text().splitlines())}
    assert last_places["new"] == last_places["old"]


@pytest.mark.skipif(not HOST.has_a_fence(), reason="needs Landlock")
def test_a_large_file_is_copied_for_neither_side(project, log, tmp_path, monkeypatch):
    use_a_deep_temporary_folder(tmp_path, monkeypatch)
    project.write("data/large.txt", "x" * 2**21)
    project.replace("app.py", "is_fenced]", "(tree / 'data/large.txt').is_symlink()]")
    project.commit()
    project.replace("app.py", '"new"', '"newer"')
    assert project.gate("--ortperf-base=main").result["verdict"] == "pass"
    is_linked = {side: place[-1] for side, *place in map(json.loads, log.read_text().splitlines())}
    assert is_linked == {"new": True, "newer": True}


def test_code_finds_a_git_repository_on_each_side(project, log, tmp_path, monkeypatch):
    use_a_deep_temporary_folder(tmp_path, monkeypatch)
    project.replace("app.py", "    return lambda", "    (tree / '.git/HEAD').read_text()\n    return lambda")
    run = project.gate("--ortperf-base=main")
    assert (run.result["verdict"], run.result["reference"]) == ("pass", "commit"), run.text
