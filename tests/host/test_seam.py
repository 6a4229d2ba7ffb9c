"""Only two folders know which system this is, and Linux can do without all that is its own."""

import ast
import re
import sys
from pathlib import Path

import models
import pytest
from project import verdicts

import pytest_ortperf

PACKAGE = Path(pytest_ortperf.__file__).parent
SEAM = (PACKAGE / "worker" / "system", PACKAGE / "host" / "system")
PLATFORM_TEST = re.compile(
    r"/proc\b|/sys/|sys\.platform|os\.name\b|platform\.system\(\) *[=!i]|psutil\.(LINUX|WINDOWS)"
)
# Each Python process notes here when anything but psutil reads /proc, and if it was left pinned.
SPY = """
    import os, sys
    def note(text):
        with open({log!r}, "a") as log:
            print(text, file=log)
    def audit(event, arguments):
        if event in ("open", "os.listdir") and str(arguments[0]).startswith("/proc"):
            if "psutil" not in sys._getframe(1).f_code.co_filename:
                note(arguments[0])
    sys.addaudithook(audit)
    if hasattr(os, "sched_getaffinity"):
        import atexit
        cpus = os.sched_getaffinity(0)
        atexit.register(lambda: os.sched_getaffinity(0) == cpus or note("pinned"))
"""
MARKED = """
    import app
    @pytest.mark.ortperf
    def test_work():
        app.work()
"""
APP = """
    import hashlib, numpy
    def work():
        hashlib.pbkdf2_hmac("sha256", b"a", b"b", 3000)
"""


def test_no_platform_test_stands_outside_the_seam():
    outside = [path for path in PACKAGE.rglob("*.py") if path.parent not in SEAM]
    assert [path for path in outside if PLATFORM_TEST.search(path.read_text(encoding="utf-8"))] == []


def test_each_system_has_only_what_the_interface_declares():
    def methods(path):
        classes = [node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ClassDef)]
        return {node.name for node in classes[0].body if isinstance(node, ast.FunctionDef) and node.name[0] != "_"}

    for folder in SEAM:
        for name in ("linux.py", "macos.py", "windows.py"):
            assert methods(folder / name) <= methods(folder / "portable.py"), name


@pytest.fixture
def uses_of_linux(tmp_path, monkeypatch, project):
    """From now on the portable system is chosen."""
    if sys.platform != "linux":
        pytest.skip("only Linux has a choice")
    log = tmp_path / "log"
    log.touch()
    project.write(tmp_path / "spy" / "sitecustomize.py", SPY.format(log=str(log)))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "spy"))
    monkeypatch.setenv("ORTPERF_PORTABLE", "1")
    return lambda: set(log.read_text().splitlines())


def test_a_model_is_gated_on_the_portable_system(project, uses_of_linux):
    project.record(models.dense(2))
    project.save(models.dense(16))
    assert verdicts(project.gate().result)["infer"] == "regressed"
    assert uses_of_linux() == set()


@pytest.mark.slow
def test_a_marked_test_is_gated_on_the_portable_system(project, uses_of_linux):
    project.write("app.py", APP)
    project.tests(MARKED)
    assert project.update().ret == 0
    assert "psutil" not in project.baseline.read_text()
    project.commit()
    project.replace("app.py", "hashlib, numpy", "numpy, hashlib")
    assert project.gate("--ortperf-base=main").result["verdict"] == "pass"
    project.replace("app.py", "3000", "30000")
    assert verdicts(project.gate("--ortperf-base=main").result)["infer"] == "regressed"
    assert uses_of_linux() == set()
