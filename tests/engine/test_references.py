"""Each row of the reference table, with the old model's file gone."""

import shutil
import subprocess
import sys
from dataclasses import replace

import models
import msgspec
import pytest
from project import ONE_TEST, measure, request, verdicts

from pytest_ortperf.cli import main
from pytest_ortperf.engine import comparison
from pytest_ortperf.engine.gate import judged
from pytest_ortperf.host.machine import Machine
from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.measure import measurement
from pytest_ortperf.metrics import Metrics
from pytest_ortperf.report.wording import worded
from pytest_ortperf.samples import SteadyRam
from pytest_ortperf.subjects.model.explanation import explained
from pytest_ortperf.subjects.model.job import prepare


def test_the_twin_judges_on_a_machine_that_never_saw_the_baseline(project):
    project.record(models.dense(2, 768, 8))
    project.move_to_another_machine()
    assert project.gate("--ortperf-strict", "--ortperf-no-fail-unchecked").result["verdict"] == "pass"

    project.save(models.dense(2, 768, 8, seed=1))
    run = project.gate()
    assert (run.ret, run.result["reference"]) == (0, "twin")

    project.save(models.dense(12, 768, 8))
    run = project.gate()
    assert verdicts(run.result)["infer"] == verdicts(run.result)["ram"] == "regressed"
    run.stdout.fnmatch_lines(
        [
            "model is * slower than its baseline (* to * ms)",
            "  cause: the graph has other nodes: MatMul 2 to 12",
            "  MatMul * ms * ms*+* ms  2 to 12 nodes",
            "  memory grew in *",
            "  changed: weights 4.5 MB to 27.0 MB",
            "  measured (time): 95% interval*tolerance 80%; twin, * time, * pairs",
            "If this is intended: pytest --ortperf-update test_it.py::test_model",
        ]
    )


def test_a_gain_suggests_an_update(project):
    project.record(models.unary(*["Tanh"] * 20))
    project.save(models.unary("Tanh"))
    run = project.gate()
    assert (run.ret, run.result["verdict"]) == (0, "improved")
    assert "To protect the gain: pytest --ortperf-update" in run.text


def test_changed_options_are_paired_with_the_recorded_ones(project):
    nodes = [models.node("MatMul", ["w", "w"], ["ww"]), models.node("MatMul", ["x", "ww"], ["y"])]
    project.record(models.model(nodes, [models.value("x", [1, 256])], ["y"], [models.weight("w", 256, 256)]))
    project.tests("def test_model(ortperf): ortperf('model.onnx', options={'graph_optimization_level': 'off'})")
    run = project.gate()
    assert (run.result["verdict"], run.result["reference"]) == ("regressed", "twin")
    assert "cause: the setup changed: graph_optimization_level default to ORT_DISABLE_ALL" in run.text


@pytest.mark.slow
def test_without_a_twin_stored_figures_judge_and_explain(project):
    project.ini(twin=False, stored_tolerance="200%")
    project.record(models.unary("Abs"))
    assert not project.twins.exists()
    project.save(models.unary("Abs", *["Erf"] * 50))
    run = project.gate()
    assert (run.result["verdict"], run.result["reference"]) == ("regressed", "stored")
    run.stdout.fnmatch_lines(["*nothing could be paired with it: there is no twin*", "  Erf * 0 to 50 nodes"])
    assert "stored p50" in project.gate("--ortperf-compare=stored").text

    project.move_to_another_machine()
    run = project.gate("-W", "error", "--ortperf-no-fail-unchecked")
    run.assert_outcomes(passed=1, warnings=1)
    assert run.result["verdict"] == "inconclusive"
    project.gate("--ortperf-strict", "--ortperf-no-fail-unchecked").assert_outcomes(failed=1)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.slow
def test_a_missing_twin_falls_back_to_git_and_a_damaged_one_is_an_error(project):
    project.save(models.dense(1), save_as_external_data=True, location="weights.bin")
    project.tests()
    project.update()
    for words in (["init"], ["add", "model.onnx", "weights.bin"], ["commit", "-m", "step"]):
        project.git(*words)
    (twin,) = project.twins.iterdir()
    twin.write_bytes(twin.read_bytes().replace(b"7", b"\r\n7"))
    run = project.gate()
    assert run.ret == 1 and f"the twin {twin.name} is damaged" in run.text
    assert "restored the twin" in project.update().text

    twin.unlink()
    project.save(models.dense(10))
    run = project.gate()
    assert (run.result["verdict"], run.result["reference"]) == ("regressed", "model")
    assert "compared with the old model from git" in run.text


def test_an_unfaithful_twin_is_not_kept(project):
    run = project.record(models.weight_dependent(), ONE_TEST.replace("')", "', inputs={'x': [1]})"))
    assert "no twin was stored" in run.text and not project.twins.exists()
    assert "outputs have other shapes" in project.entries()[0]["no_twin"]


@pytest.mark.slow
def test_a_changed_runtime_names_the_flags_and_only_a_known_one_is_fetched(project):
    project.record(models.tiny())
    project.edit(lambda entry: entry["runtime"].update(version="1.0.0 --index-url=x"))
    run = project.gate()
    assert (run.ret, run.result["reference"]) == (1, "stored")
    assert "--ortperf-fetch or --ortperf-reference-python" in run.result["unchecked"][0]
    assert project.gate(f"--ortperf-reference-python={sys.executable}").result["reference"] == "twin"
    assert "will not be fetched" in project.gate("--ortperf-fetch").result["error"]


@pytest.mark.download
def test_a_slower_runtime_fails_with_the_fetch_flag_alone(project, monkeypatch, tmp_path):
    """Where on a random mask is several times slower in 1.32.0, which this environment pins, than in 1.31.1."""
    old = tmp_path / "old"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", old, "onnxruntime==1.31.1"], check=True
    )
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(old))
        project.record(models.where())
    project.move_to_another_machine()
    monkeypatch.setenv("ORTPERF_CACHE_DIR", str(tmp_path / "cache"))
    run = project.gate("--ortperf-fetch")
    assert run.result["verdict"] == "regressed"
    assert run.result["operator_changes"][0]["type"] == "Where"
    assert "changed: onnxruntime 1.31.1 to onnxruntime 1.32.0" in run.text


@pytest.mark.download
def test_bisect_finds_the_release_that_made_where_slower(project, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("ORTPERF_CACHE_DIR", str(tmp_path / "cache"))
    project.save(models.where(), "where.onnx")
    assert main(["bisect", "where.onnx", "--good", "1.24.2", "--bad", "1.32.0", "--tolerance", "80%"]) == 0
    assert capsys.readouterr().out.endswith("first bad release: 1.32.0\n")
    assert 2 <= len(list((tmp_path / "cache").rglob("onnxruntime-*.dist-info"))) <= 6


def test_against_compares_with_another_model_even_with_two_threads():
    result = measure(models.dense(10), models.dense(1), threads=2)
    assert (result.verdict, result.reference) == ("regressed", "model")
    assert result.quantiles_ms[0] <= result.p50_ms * 1.01 and result.quantiles_ms == sorted(result.quantiles_ms)


def test_models_that_do_not_fit_together_run_one_after_the_other(monkeypatch):
    monkeypatch.setattr(Machine, "free_memory", lambda self: 2**20)
    result = measure(models.hungry(64), models.hungry(1))
    assert verdicts(result)["ram"] == "regressed"
    assert "one after the other" in result.unchecked[0]


@pytest.mark.skipif(sys.platform != "linux", reason="the allocator is glibc's")
def test_a_peak_that_the_allocator_inflated_is_no_regression():
    given = request(max_ram_mb=1)
    with workspace() as space:
        real = measurement.measure(prepare(models.tiny(), given, space), space)
        ram = real.seen.ram_mb
        unlucky = replace(real, seen=msgspec.structs.replace(real.seen, ram_mb=ram + 50))

        def verdict(then):
            (check,) = comparison.unpaired_memory_checks(
                Metrics(ram_mb=then), lambda: SteadyRam(then), unlucky, space, "it"
            )
            return check.verdict

        assert (verdict(ram), verdict(1)) == ("pass", "regressed")
        result = judged(unlucky.seen, unlucky.limit_checks, comparison.Comparison(), given)
        result, _ = explained(result, unlucky, comparison.Comparison(), given, space)
    assert "with MALLOC_MMAP_THRESHOLD_=131072 the peak is" in worded(result).explanation[-1]


@pytest.mark.parametrize("generate", [None, 8])
@pytest.mark.slow
def test_long_calls_that_run_at_once_are_told_apart(generate):
    def model(cost):
        return models.decoder(work_from=1, repeats=cost * 150)

    result = measure(model(3), against=model(1), generate=generate, memory=False, startup_tolerance="900%")
    timed = [check for check in result.checks if check.metric != "startup"]
    assert timed and all(check.verdict == "regressed" and check.ratio > 1.8 for check in timed)
