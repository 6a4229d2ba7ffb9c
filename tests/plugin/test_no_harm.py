"""A test cannot reach the gate, and the gate changes nothing of the user's."""

import models
import pytest

PATCHING = """
    import builtins, os, subprocess, tempfile, time
    from unittest import mock

    @pytest.fixture
    def patched(monkeypatch):
        monkeypatch.setenv("PATH", "")
        for module, name in [(subprocess, "run"), (tempfile, "mkdtemp"), (os, "listdir"), (builtins, "open")]:
            monkeypatch.setattr(module, name, mock.Mock(side_effect=AssertionError(name)))
        for clock in ("time", "monotonic", "perf_counter", "thread_time", "process_time"):
            monkeypatch.setattr(time, clock, lambda: 1.0)

    def test_model(ortperf, patched): ortperf("model.onnx")
    def test_call(ortperf, patched): ortperf.call(lambda: sum(range(50_000)))
    @pytest.mark.ortperf
    def test_marked(patched): sum(range(50_000))
"""
WRITING = """
    import pathlib
    @pytest.fixture(scope="session")
    def database():
        path = pathlib.Path("ignored/orders.db")
        path.parent.mkdir(exist_ok=True)
        path.write_text("orders")
        yield path
        path.unlink()
    @pytest.mark.ortperf
    def test_first(database):
        with open("log.txt", "a") as log:
            print("ran", file=log)
    def test_later(database):
        assert database.read_text() == "orders"
"""


def test_nothing_that_a_test_patches_reaches_the_gate(project):
    project.save(models.dense(1))
    project.tests(PATCHING)
    project.commit()
    project.write("notes.txt", "a change")
    run = project.gate("--ortperf-base=main")
    assert run.ret == 0, run.text
    assert [result["metrics"]["p50_ms"] > 0.01 for result in run.results] == [True] * 3


def test_pytest_timeout_does_not_count_the_measurement(project):
    project.save(models.dense(1))
    project.tests("@pytest.mark.timeout(3)\ndef test_model(ortperf): ortperf('model.onnx', min_time=4)")
    assert project.update("-p", "pytest_timeout").ret == 0


def test_a_gated_run_leaves_the_work_tree_as_a_plain_one_does(project):
    project.tests(WRITING)
    project.write("log.txt", "")
    project.commit()
    run = project.update()
    assert run.ret == 0, run.text
    assert (project.path / "log.txt").read_text() == "ran\n"
    assert project.git("status", "--short").split() == ["M", "log.txt", "??", "ortperf-baseline.json"]


@pytest.mark.slow
def test_a_model_that_another_process_reads_is_not_recorded(project):
    project.write("conftest.py", "def pytest_runtest_call(): open('@/ignored/private.onnx').close()")
    project.replace("conftest.py", "open(", "__import__('sys').argv[0].endswith('boot.py') or open(")
    project.replace("conftest.py", "@", project.path.as_posix())
    project.write("ignored/private.onnx", "")
    project.tests("@pytest.mark.ortperf\ndef test_it(): sum(range(50_000))")
    project.commit()
    assert project.update().ret == 0
    assert "private" not in project.baseline.read_text()


def test_a_password_in_a_parameter_reaches_no_file(project):
    project.tests("""
        @pytest.mark.ortperf
        @pytest.mark.parametrize("address", ["postgres://shop:" + "hunter" * 2 + "@db/shop"])
        def test_it(address): sum(range(50_000))
        """)
    reports = [project.path / name for name in ("report.md", "report.html", "report.csv", "results.json")]
    run = project.update(*(f"--ortperf-report={path}" for path in reports[:-1]))
    assert run.result["id"] == "test_it.py::test_it[#0]"
    assert not any("hunter" in path.read_text() for path in (project.baseline, *reports))
