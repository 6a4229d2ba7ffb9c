import socket

import models
import pytest

THREE_TESTS = """
    import os
    def test_a(ortperf): ortperf("model.onnx")
    def test_b(ortperf):
        ortperf("model.onnx")
        assert not os.environ.get("BREAK")
    @pytest.mark.parametrize("case", ["x::y", "last"])
    def test_c(ortperf, case):
        if os.environ.get("BREAK"): pytest.skip()
        ortperf("model.onnx")
"""


def test_an_unchanged_model_passes_and_its_entry_stays_byte_for_byte(project):
    assert "added test_it.py::test_model (model, cpu)" in project.record(models.tiny()).text
    text = project.baseline.read_text()
    assert str(project.path) not in text and socket.gethostname() not in text.split('"')
    run = project.gate()
    assert (run.result["verdict"], run.result["reference"]) == ("pass", "unchanged")
    assert "Nothing to change" in project.update().text
    assert project.baseline.read_text() == text
    assert not list(project.path.glob(".ortperf*"))


@pytest.mark.slow
def test_an_update_keeps_what_did_not_run_or_pass(project, monkeypatch):
    project.record(models.tiny(), THREE_TESTS)
    project.move_to_another_machine()
    before = project.entries()
    project.save(models.tiny("Tanh"))
    monkeypatch.setenv("BREAK", "1")
    run = project.update("--ortperf-prune", "-k", "not last")
    run.assert_outcomes(passed=1, failed=1, skipped=1, deselected=1)
    changed, *kept = project.entries()
    assert kept == before[1:]
    assert changed["model"] != before[0]["model"]
    assert changed["machines"]["Plan 9, mips"] == before[0]["machines"]["Plan 9, mips"]
    run.stdout.fnmatch_lines(["  changed test_it.py::test_a (model, cpu): model, twin, first figures for *"])
    assert len(list(project.twins.iterdir())) == 2


@pytest.mark.slow
def test_pruning_drops_only_what_no_longer_exists(project):
    project.save(models.tiny("Tanh"), "other.onnx")
    project.tests("def test_gone(ortperf): ortperf('other.onnx')", "test_other")
    project.record(models.tiny(), THREE_TESTS)
    before = project.baseline.read_bytes()
    project.update("--ortperf-prune", "test_it.py::test_a")
    project.tests("raise ImportError", "test_other")
    project.update("--ortperf-prune", "-k", "test_a", "--continue-on-collection-errors")
    project.update("--ortperf-prune", "--lf")
    assert project.baseline.read_bytes() == before

    (project.path / "test_other.py").unlink()
    project.tests(
        THREE_TESTS.replace('"x::y", ', "").replace(
            'a(ortperf): ortperf("model.onnx"', 'a(ortperf): ortperf("model.onnx", name="n"'
        )
    )
    run = project.update("--ortperf-prune", "-k", "test_a", "-p", "xdist.plugin", "-n1")
    assert [(entry["test"], entry["name"]) for entry in project.entries()] == [
        ("test_it.py::test_a", "n"),
        ("test_it.py::test_b", "model"),
        ("test_it.py::test_c[last]", "model"),
    ]
    assert "dropped test_other.py::test_gone" in run.text
    assert len(list(project.twins.iterdir())) == 1


def test_a_missing_entry_or_other_inputs_are_stale(project):
    project.record(models.tiny())
    project.tests("""
        def test_model(ortperf): ortperf("model.onnx", dims={"batch": 2})
        def test_new(ortperf): ortperf("model.onnx")
        def test_off(ortperf): ortperf("model.onnx", baseline=False)
    """)
    run = project.gate()
    run.assert_outcomes(failed=2, passed=1)
    assert [result["verdict"] for result in run.results] == ["stale", "stale", "pass"]
    assert "x float32[1,4] to float32[2,4]" in run.text
    assert "To record it: pytest --ortperf-update test_it.py::test_new" in run.text


def test_a_broken_baseline_is_refused_and_not_overwritten(project):
    project.tests()
    project.baseline.write_text('{"format": 1,\n<<<<<<< HEAD\n')
    run = project.update()
    assert run.ret != 0 and "ortperf-baseline.json, line 2: merge conflict markers" in run.text
    assert project.baseline.read_text().endswith("HEAD\n")


def test_retraining_keeps_the_twin(project):
    project.record(models.dense())
    (before,) = project.entries()
    project.record(models.dense(seed=1))
    (after,) = project.entries()
    assert after["model"] != before["model"] and after["twin"] == before["twin"]
