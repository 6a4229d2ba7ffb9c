"""What counts as a change of a test, and which vanished test a new one used to be."""

import pytest

from pytest_ortperf.judge.shared import may_change_a_build, pins_of
from pytest_ortperf.judge.tests import essence, former_self, is_part_of_the_tests, keywords_given

SOURCE = """
import app, json
SIZE = 1
@pytest.fixture
def image(): return app.blank(SIZE)
@pytest.fixture
def other(): return json.loads("1")
def test_it(image):
    found = app.detect(image, threshold=0.5, classes=["cat", "dog"])
    assert len(found) == 0
def test_other(other): pass
"""


def changed(old, new):
    return essence(SOURCE.encode(), ["test_it"]) != essence(SOURCE.replace(old, new).encode(), ["test_it[a]"])


@pytest.mark.parametrize(
    ("old", "new"),
    [("SIZE = 1", "SIZE = 9"), ("blank", "noise"), ("0.5", "0.1"), ("SIZE = 1", "SIZE = 1\napp.configure()")],
)
def test_what_a_test_reaches_in_its_file_is_part_of_it(old, new):
    assert changed(old, new)


@pytest.mark.parametrize(
    ("old", "new"), [("SIZE = 1", "SIZE = 1  # pixels"), ('"1"', '"2"'), ("test_other", "test_b"), (", json", ", os")]
)
def test_its_neighbours_and_its_layout_are_not(old, new):
    assert not changed(old, new)


def test_a_test_that_was_renamed_and_moved_is_found():
    today = SOURCE.replace("test_it", "test_detects").replace("0.5", "0.1").encode()
    found = former_self(today, ["test_detects[a]"], {"test_old.py": SOURCE.encode()}, {"test_new.py": today})
    assert found == ("test_old.py", ["test_it[a]"])


def test_a_copy_of_a_test_that_is_still_there_is_new():
    today = (SOURCE + SOURCE.replace("test_it", "test_copy")).encode()
    assert former_self(today, ["test_copy"], {"test_a.py": SOURCE.encode()}, {"test_a.py": today}) is None


def test_a_model_among_the_tests_is_no_part_of_them():
    names = ["tests/data/cat.png", "conftest.py", "tests/data/model.onnx", "app/test_time_augmentation.py"]
    assert [is_part_of_the_tests(name, {"tests/test_a.py"}) for name in names] == [True, True, False, False]


@pytest.mark.parametrize(
    ("file", "old", "new", "is_a_pin"),
    [
        ("models.dvc", "md5: 1", "md5: 2", True),
        ("models/net.onnx.sha256", "1", "2", True),
        ("fetch.sh", "curl https://host/v1/net.onnx", "curl https://host/v2/net.onnx", True),
        ("app.py", "get('net.onnx', revision='v1')", "get('net.onnx', revision='v2')", True),
        ("app.py", "load('net.onnx')", "load('net.onnx', lazy=True)", False),
        ("models.yaml", "url: https://a/net.onnx\nsha: F00D", "url: https://b/net.onnx\nsha: F00D", False),
        ("models.yaml", "url: https://a/net.onnx\nsha: 0123", "url: https://b/net.onnx\nsha: f00d", True),
        ("models.yaml", "url: https://a/net.onnx\nsha: f00d", "url: https://b/net.onnx\nsha: 0123", True),
        ("README.md", "https://host/v1/net.onnx", "https://host/v2/net.onnx", False),
    ],
)
def test_a_change_may_move_the_pin_of_an_ignored_file(file, old, new, is_a_pin):
    pins = pins_of("models/net.onnx", [file], lambda name: (old.encode(), new.encode()), sha256=lambda: "f00d")
    assert bool(pins) == is_a_pin


def test_any_file_but_prose_tests_and_python_that_ran_may_go_into_a_build():
    def may_change(name):
        return may_change_a_build([name], {"app.py"}, lambda name: name.startswith("tests/"))

    assert not any(map(may_change, ["README.md", "app.py", "tests/test_a.py"]))
    assert all(map(may_change, ["fast.c", "setup.py", "CMakeLists.txt"]))


MODEL_TEST = b"""
OPTIONS = {"level": 1}
OTHER = 1
pytestmark = pytest.mark.ortperf(threads=1)
@pytest.mark.ortperf(p95_ms=5, io_binding=False)
def test_it(ortperf):
    more = {"threads": 3}
    helper(threads=7)
    ortperf("model.onnx", options=OPTIONS, **more)
"""


@pytest.mark.parametrize(
    ("old", "new", "is_the_same"),
    [
        (b'"level": 1', b'"level": 2', False),
        (b"threads=1", b"threads=2", False),
        (b"False", b"True", False),
        (b": 3", b": 4", False),
        (b"options=OPTIONS, ", b"", False),
        (b"p95_ms=5", b"p95_ms=6", True),
        (b"OTHER = 1", b"OTHER = 2", True),
        (b"threads=7", b"threads=8", True),
        (b"model.onnx", b"other.onnx", True),
    ],
)
def test_the_setup_that_a_test_gives_is_told_from_the_rest_of_it(old, new, is_the_same):
    keywords = ("options", "threads", "io_binding")
    then, today = (keywords_given(each, ["test_it"], keywords) for each in (MODEL_TEST, MODEL_TEST.replace(old, new)))
    assert (then == today) is is_the_same
