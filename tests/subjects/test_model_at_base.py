"""Which model of the merge base is taken for one that has another path today."""

from dataclasses import replace

import models
import onnx
import pytest
from project import git, request

from pytest_ortperf.report.wording import say
from pytest_ortperf.subjects.model.base import model_at_base
from pytest_ortperf.subjects.protocol import Unavailable
from pytest_ortperf.workload.model import inspect


class Change:
    """A branch off a commit whose test measures v1.onnx, and that also has other.onnx."""

    def __init__(self, folder):
        self.folder = folder
        git(folder, "init", "-b", "main")
        self.save("v1.onnx", "Abs")
        self.save("other.onnx", "Neg")
        self.measure("v1.onnx")
        git(folder, "add", ".")
        git(folder, "commit", "-m", "base")
        git(folder, "checkout", "-b", "work")

    def save(self, name, operator):
        onnx.save(models.unary(operator), self.folder / name)

    def measure(self, expression):
        (self.folder / "test_it.py").write_text(f"def test_it(ortperf):\n    ortperf({expression!r})\n")

    def old_side_of(self, name, test="test_it.py::test_it"):
        asked = replace(request(), folders=(self.folder,), test=test, test_file=str(self.folder / "test_it.py"))
        return model_at_base("main", inspect(self.folder / name, name), asked)


@pytest.fixture
def change(tmp_path):
    return Change(tmp_path)


def test_a_moved_model_is_known_by_its_content(change):
    (change.folder / "v1.onnx").rename(change.folder / "moved.onnx")
    found = change.old_side_of("moved.onnx")
    assert (found.path, found.same) == ("v1.onnx", True)


def test_a_new_model_replaces_the_one_that_the_test_no_longer_names(change):
    change.save("other2.onnx", "Erf")
    change.measure("other2.onnx")
    found = change.old_side_of("other2.onnx")
    assert (found.path, found.same) == ("v1.onnx", False)
    assert "so v1.onnx was taken for it" in say(found.notes[0])


def test_a_new_model_replaces_the_one_that_was_deleted(change):
    change.save("v2.onnx", "Erf")
    (change.folder / "other.onnx").unlink()
    assert change.old_side_of("v2.onnx").path == "other.onnx"


@pytest.mark.parametrize("test", ["test_it.py::test_added", "test_it.py::test_it[v2]"])
def test_the_model_of_a_new_test_or_parameter_is_new(change, test):
    change.save("v2.onnx", "Erf")
    assert change.old_side_of("v2.onnx", test) is None


def test_an_old_test_whose_model_cannot_be_told_is_not_passed_as_new(change):
    change.save("v2.onnx", "Erf")
    with pytest.raises(Unavailable) as raised:
        change.old_side_of("v2.onnx")
    assert "may have used other.onnx, v1.onnx" in say(raised.value)


def test_a_model_that_git_ignores_has_no_old_side(change):
    change.save("v2.onnx", "Erf")
    (change.folder / ".gitignore").write_text("v2.onnx\n")
    with pytest.raises(Unavailable) as raised:
        change.old_side_of("v2.onnx")
    assert "not kept in git" in say(raised.value)


SETUP_FILES = {
    "test_it.py": "import setup\ndef test_it(ortperf, options): ortperf('v1.onnx', threads=setup.N, options=options)",
    "conftest.py": "import json\ndef options(): return json.load(open('options.json'))",
    "setup.py": "from defaults import THREADS\nN = THREADS\nLABELS = open('labels.txt').read()",
    "defaults.py": "THREADS = 1\nOTHER = 1",
    "options.json": '{"enable_mem_pattern": 1}',
    "labels.txt": "1",
}


@pytest.mark.parametrize(
    ("file", "old", "new", "counts"),
    [
        ("options.json", "1", "0", True),
        ("defaults.py", "THREADS = 1", "THREADS = 2", True),
        ("defaults.py", "OTHER = 1", "OTHER = 2", False),
        ("labels.txt", "1", "2", False),
        ("labels.txt", "1", "1", False),
    ],
)
def test_a_setup_is_followed_through_unchanged_modules_and_into_data_files(change, file, old, new, counts):
    git(change.folder, "checkout", "main")
    for name, text in SETUP_FILES.items():
        (change.folder / name).write_text(text)
    git(change.folder, "add", ".")
    git(change.folder, "commit", "-m", "setup")
    (change.folder / file).write_text(SETUP_FILES[file].replace(old, new))
    assert change.old_side_of("v1.onnx").has_another_setup == counts
