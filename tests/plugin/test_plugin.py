import os
import subprocess
import sys

import models
import pytest
from project import LENIENT, verdicts


def test_without_the_flag_measuring_tests_are_skipped_with_the_reason(project):
    project.tests("def test_model(ortperf): ortperf('missing.onnx')\ndef test_plain(): assert True")
    run = project.run("-rs")
    run.assert_outcomes(skipped=1, passed=1)
    run.stdout.fnmatch_lines(["*run with --ortperf*"])


@pytest.mark.parametrize("flags", [[], ["--ortperf"], ["--ortperf-update", "--ortperf-prune"]])
def test_nothing_heavy_is_imported_when_no_test_measures(project, flags):
    project.tests("""
        import sys
        def test_light():
            assert not {"numpy", "onnx", "onnxruntime", "psutil"} & set(sys.modules)
    """)
    project.run(*flags).assert_outcomes(passed=1)


def test_a_first_run_is_new_and_writes_nothing(project):
    project.save(models.tiny())
    project.tests("""
        import sys
        def test_model(ortperf):
            result = ortperf("model.onnx")
            assert 0 < result.min_ms <= result.p50_ms <= result.p95_ms <= result.max_ms
            assert result.memory["infer"].peak_mb <= result.ram_mb
            assert result.outputs["y"].shape == (1, 4)
            assert "onnxruntime" not in sys.modules
            import onnx  # after our own load of its message classes
            assert ortperf(onnx.load("model.onnx"), name="proto").runs >= 5
    """)
    run = project.gate(LENIENT)
    run.assert_outcomes(passed=1)
    assert (run.result["verdict"], run.result["reference"]) == ("new", "none")
    assert run.result["metrics"]["vram_mb"] is None
    assert "To record one: pytest --ortperf-update test_it.py::test_model" in run.text
    assert "VRAM" not in run.text and "\x1b" not in run.text
    assert not project.baseline.exists()
    project.gate(LENIENT, "--ortperf-strict").assert_outcomes(failed=1)


def test_markers_merge_from_the_closest_outward_and_the_call_wins(project):
    project.save(models.tiny())
    project.tests("""
        pytestmark = pytest.mark.ortperf(max_ram_mb=0.1, min_runs=7)
        def test_module(ortperf): ortperf("model.onnx")
        @pytest.mark.no_ortperf
        def test_helper_needs_no_measurement(): assert True
        @pytest.mark.ortperf(max_ram_mb=900)
        class TestRoomy:
            @pytest.mark.ortperf(max_ram_mb=800)
            @pytest.mark.parametrize("case", [0, pytest.param(1, marks=pytest.mark.ortperf(max_ram_mb=0.2))])
            def test_case(self, ortperf, case): assert ortperf("model.onnx").runs == 7
            def test_call(self, ortperf): ortperf("model.onnx", max_ram_mb=700)
    """)
    run = project.gate("--ortperf-min-runs=9", LENIENT)
    run.assert_outcomes(passed=3, failed=2)
    limits = {result["id"].rpartition("::")[2]: result["checks"][0]["against"] for result in run.results}
    assert limits == {"test_module": 0.1, "test_case[0]": 800, "test_case[1]": 0.2, "test_call": 700}


def test_a_broken_limit_is_a_short_failure_after_all_measurements_finish(project):
    project.save(models.hungry(64))
    project.tests("""
        def test_model(ortperf):
            ortperf("model.onnx", name="fat", max_ram_mb=30)
            assert ortperf("model.onnx", name="slow", p50_ms=0.001).runs
        @pytest.mark.xfail(strict=True)
        def test_known(ortperf): ortperf("model.onnx", max_ram_mb=30)
    """)
    run = project.gate(LENIENT)
    run.assert_outcomes(failed=1, xfailed=1)
    run.stdout.fnmatch_lines(
        [
            "fat has peak RAM of * MB, over the limit max_ram_mb=30",
            "  big*grow (Expand)*64.0 MB*",
            "slow has a p50 of * ms, over the limit p50_ms=0.001 (measured twice; * busy)",
            "  operator*share",
        ]
    )
    assert "pytest_ortperf/" not in run.text


def test_mistakes_fail_with_their_cause(project):
    project.save(models.tiny())
    project.tests("""
        def test_idle(ortperf): pass
        @pytest.mark.ortperf(max_ram=5)
        def test_marker_typo(ortperf): ortperf("model.onnx")
        def test_call_typo(ortperf): ortperf("model.onnx", treads=2)
        def test_twice(ortperf): ortperf("model.onnx"); ortperf("model.onnx")
        def test_blind(ortperf): ortperf("model.onnx", max_ram_mb=500, max_vram_mb=5)
    """)
    run = project.gate("--ortperf-no-memory")
    run.assert_outcomes(failed=4, errors=1)
    for cause in (
        "takes the ortperf fixture but measured nothing",
        "did you mean 'max_ram_mb'?",
        "did you mean 'threads'?",
        "Tell them apart with name=",
        "max_ram_mb=500, but it was not measured",
    ):
        assert cause in run.text
    assert verdicts(run.result) == {"max_ram_mb": "error", "max_vram_mb": "error"}
    assert "pytest_ortperf/" not in run.text


@pytest.mark.slow
def test_a_model_is_looked_up_beside_the_test_and_keys_ignore_the_working_folder(project, monkeypatch):
    (project.path / "sub").mkdir()
    project.save(models.tiny(), "sub/модель 1.onnx")
    project.save(models.tiny(), "root.onnx")
    project.tests("def test_model(ortperf): ortperf('модель 1.onnx'); ortperf('root.onnx')", "sub/test_it")
    project.update().assert_outcomes(passed=1)
    monkeypatch.chdir("sub")
    run = project.gate(f"--rootdir={project.path}", "test_it.py")
    assert [result["reference"] for result in run.results] == ["unchanged"] * 2
    run = project.gate("--rootdir=.", "--ortperf-baseline=../ortperf-baseline.json", "test_it.py")
    assert run.result["reference"] == "unchanged"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", '[pytest]\nortperf_min_runs = 11\nortperf_min_time = 0\nortperf_tolerance = "5 %"'),
        ("tox.ini", "[pytest]\nortperf_min_runs = 11\nortperf_min_time = 0\nortperf_providers = Cpu"),
        ("pyproject.toml", "[tool.pytest.ini_options]\nortperf_min_runs = 11\nortperf_min_time = 0.0"),
        ("pyproject.toml", "[tool.pytest]\nortperf_min_runs = 11\nortperf_min_time = '0'\nortperf_twin = false"),
    ],
)
def test_every_kind_of_ini_file_is_read(project, name, text):
    if text.startswith("[tool.pytest]") and pytest.version_tuple < (9,):
        pytest.skip("this table is new in pytest 9")
    (project.path / "pytest.ini").unlink()
    (project.path / name).write_text(text)
    project.save(models.tiny())
    project.tests()
    assert project.gate().result["metrics"]["runs"] == 11


def test_a_key_in_capitals_is_refused_and_not_ignored(project):
    project.write("pytest.ini", "[pytest]\nORTPERF_STRICT = true\n")
    project.tests()
    assert "unknown key 'ORTPERF_STRICT'; did you mean 'ortperf_strict'?" in project.gate().text


@pytest.mark.parametrize(
    ("ini", "flag", "cause"),
    [
        ({"tolerence": "5%"}, "-q", "did you mean 'ortperf_tolerance'?"),
        ({}, "--ortperf-tolerance=5", 'write "5%" or "500%"'),
        ({}, "--ortperf-prune", "only with --ortperf-update"),
        ({}, "--ortperf-report=out.txt", "must end in one of"),
        ({}, "--ortperf-report=pytest.ini/out.json", "cannot write the report"),
        ({}, "--ortperf-update --ortperf-baseline=pytest.ini/base.json", "cannot write the baseline"),
        ({}, "--ortperf-report=ortperf-baseline.json", "would overwrite the baseline"),
    ],
)
def test_bad_options_are_refused_before_measuring(project, ini, flag, cause):
    project.ini(**ini)
    project.tests()
    run = project.gate(*flag.split())
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert cause in run.text


def test_verbose_colour_and_junit(project):
    project.save(models.tiny())
    project.tests()
    run = project.gate("-v", "--color=yes", "--junitxml=junit.xml")
    run.stdout.fnmatch_lines(["*baseline*load*compile*infer*total*", "  x float32[[]1,4]: features*batch=1"])
    assert "\x1b[33mnew" in run.text
    assert '<property name="ortperf.model.p50_ms"' in (project.path / "junit.xml").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a pseudo-terminal")
def test_a_long_measurement_shows_progress_on_a_terminal(project):
    project.save(models.tiny())
    project.tests("def test_model(ortperf): ortperf('model.onnx', min_time=1.5, baseline=False)")
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "pytest", "--ortperf"]
    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        while b" passed" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert b"[model: infer, " in shown


def test_a_model_whose_options_changed_since_the_base_is_unchecked_until_an_update(project):
    project.save(models.dense(2))
    project.tests("def test_it(ortperf): ortperf('model.onnx', options={'graph_optimization_level': 'all'})")
    project.commit()
    project.replace("test_it.py", "'all'", "'off'")
    run = project.gate("--ortperf-base=main")
    assert run.ret == 1 and "how the test sets the runtime up" in run.result["unchecked"][0]
    project.update()
    assert project.gate("--ortperf-base=main").ret == 0


@pytest.mark.parametrize(("old", "new", "is_unchecked"), [("'all'", "'off'", True), ("OTHER = 1", "OTHER = 2", False)])
def test_options_that_a_model_s_test_takes_from_another_file_count_too(project, old, new, is_unchecked):
    project.save(models.dense(2))
    project.write("app.py", "OTHER = 1\nLEVEL = 'all'\nOPTIONS: dict = {'graph_optimization_level': LEVEL}")
    project.tests("import app\ndef test_it(ortperf): ortperf('model.onnx', options=app.OPTIONS)")
    project.commit()
    project.replace("app.py", old, new)
    assert bool(project.gate("--ortperf-base=main").result["unchecked"]) is is_unchecked
