"""What was not compared, and looking in the wrong place, with real processes."""

import re
import shlex

import models
import numpy as np
import pytest
from project import ONE_TEST, measure, verdicts

TICKING = """
import time
fine = time.process_time_ns
time.process_time_ns = lambda: fine() // 10**7 * 10**7
time.process_time = lambda: time.process_time_ns() / 1e9
"""


def test_new_and_unchecked_fail_by_default_and_every_report_names_the_change(project):
    project.save(models.tiny())
    project.tests()
    run = project.gate()
    assert run.ret == 1 and "model has no baseline yet. To record one: pytest --ortperf-update" in run.text
    assert project.gate("--ortperf-no-fail-unchecked").ret == 0
    project.update()
    project.edit(lambda entry: entry["runtime"].update(version="1.0.0"))
    reports = [f"--ortperf-report=r.{suffix}" for suffix in ("md", "csv", "html")]
    assert project.gate().ret == 1
    project.ini(fail_unchecked=False)
    run = project.gate(*reports, "--junitxml=r.xml")
    assert (run.ret, run.result["verdict"]) == (0, "inconclusive")
    (sentence,) = run.result["unchecked"]
    assert "the runtime changed from onnxruntime 1.0.0" in run.text
    assert [sentence in path.read_text() for path in project.path.glob("r.*")] == [True] * 4
    run = project.gate("--ortperf-fail-unchecked", "--ortperf-report=r.md", "-rN")
    run.assert_outcomes(failed=1)
    assert run.text.count("the runtime changed") == 1
    assert (project.path / "r.md").read_text().startswith("## ortperf: 1 failed (1 inconclusive)")


def test_a_skip_does_not_hide_what_was_measured(project):
    project.save(models.tiny())
    project.tests("""
        pytestmark = pytest.mark.ortperf(max_ram_mb=0.01)
        @pytest.fixture
        def early(ortperf): ortperf("model.onnx"); pytest.skip()
        def test_body(ortperf): ortperf("model.onnx"); pytest.importorskip("not_installed_here")
        def test_fixture(early): pass
        def test_passing(ortperf): ortperf("model.onnx", max_ram_mb=None); pytest.skip()
    """)
    project.gate("--ortperf-no-fail-unchecked").assert_outcomes(failed=1, errors=1, skipped=1)


def test_a_cpu_clock_that_ticks_every_10_ms_gives_way_to_wall_time(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(TICKING)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = measure(models.dense(12), models.dense(2))
    assert verdicts(result)["infer"] == "regressed" and "wall time" in result.checks[0].message and result.cpu_ms > 0


@pytest.mark.slow
def test_a_rate_is_judged_under_a_coarse_clock_too(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(TICKING)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert verdicts(measure(models.dense(40), models.dense(2), rate=50))["cpu"] == "regressed"


def test_a_list_is_not_the_model_s_ram_and_its_hungriest_input_is_explained():
    alike = [{"x": np.full((25_000, 4), index, "f")} for index in range(200)]
    assert measure(models.tiny(), inputs=alike).ram_mb < measure(models.tiny(), inputs=alike[:1]).ram_mb + 20
    lengths = [{"x": np.ones((1, length, 16), "f")} for length in [8] * 20 + [4000]]
    result = measure(models.attention(), inputs=lengths, max_ram_mb=50, warmup=0)
    assert result.verdict == "over-limit" and "[1, 4000, 4000]" in "".join(result.explanation)


@pytest.mark.slow
def test_a_baseline_nearby_is_named_and_the_printed_command_updates_it(project):
    package = project.path / "packages/vision"
    package.mkdir(parents=True)
    (package / "pyproject.toml").write_text("[tool.pytest.ini_options]\n")
    project.tests(ONE_TEST, "packages/vision/test_it")
    project.save(models.tiny(), "packages/vision/model.onnx")
    project.update()
    run = project.gate("packages/vision")
    (note,) = run.result["notes"]
    assert run.ret == 1 and str(package / "ortperf-baseline.json") in note
    assert note.endswith("--ortperf-baseline=ortperf-baseline.json")

    project.replace("packages/vision/test_it.py", "'model.onnx'", "'model.onnx', dims={'batch': 9}")
    project.run(*shlex.split(re.search("To record it: pytest (.*)", project.gate().text)[1]))
    assert project.entries()[0]["inputs"] == {"x": "float32[9,4]"} and not list(package.glob("ortperf*"))


@pytest.mark.parametrize("flags", ["-c other.ini", "--rootdir=sub", "-o ortperf_baseline=b.json", "--ortperf-seed=3"])
def test_the_printed_command_keeps_what_decides_the_entry(project, flags):
    (project.path / "other.ini").write_text("[pytest]\nortperf_min_time = 0")
    (project.path / "sub").mkdir()
    project.save(models.tiny())
    project.tests()
    assert flags in project.gate(*flags.split()).result["accept"]


def test_a_flag_without_ortperf_says_that_nothing_was_measured(project):
    project.tests()
    run = project.run("--ortperf-strict")
    assert run.ret == 0 and "nothing was measured. Add --ortperf for --ortperf-strict" in run.stdout.str()
