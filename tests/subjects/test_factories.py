"""ortperf.pipeline on one tree: what a factory may do, and what is measured."""

import pickle
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import factories
import models
import onnx
import psutil
import pytest
from engine.test_unchecked import TICKING
from host.test_faults import ended, eventually
from project import request, verdicts

from pytest_ortperf.entry import assess
from pytest_ortperf.host import spawn
from pytest_ortperf.subjects import GivenCode
from pytest_ortperf.worker.messages import Invocation, Target

TEST = """import factories, pickle
def test_it(ortperf):
    ortperf.pipeline(factories.{}, args=pickle.loads({!r}), against=factories.{}, name="model")
"""


def measure(factory, *args, against=None, **given):
    """The engine by itself, on a project that has only this test."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        shutil.copy(factories.__file__, folder)
        test = folder / "test_it.py"
        test.write_text(TEST.format(factory.__name__, pickle.dumps(args), (against or factory).__name__))
        invocation = Invocation(
            ["--disable-plugin-autoload"] if pytest.version_tuple >= (8, 4) else [], name, name, [], [], [str(test)]
        )
        target = Target("factory", "model", str(test), ["test_it"], is_read=True)
        asked = replace(request(**given), folders=(folder,), invocation=invocation)
        return assess(asked, GivenCode(target, against and replace(target, is_against=True))).result


def test_sessions_are_seen_in_any_thread_and_profiled_by_model(tmp_path):
    onnx.save(models.dense(1), tmp_path / "a.onnx")
    result = measure(factories.two_models, tmp_path / "a.onnx", models.dense(3).SerializeToString(), profile=True)
    assert (result.verdict, result.error) == ("pass", None)
    assert result.load_ms > 0 and result.compile_ms > 0
    assert list(result.memory) == ["load", "compile", "infer"]
    assert len(result.profile.operators) == 4 and "a.onnx: layer0" in [row.node for row in result.profile.operators]


def test_an_async_call_is_awaited():
    assert measure(factories.asynchronous).min_ms >= 4


def test_printing_reading_stdin_and_threads_do_no_harm():
    assert measure(factories.noisy).verdict == "pass"


@pytest.mark.parametrize(("seconds", "every"), [(0.01, 1), (0.1, 25)])
def test_waiting_is_a_regression_even_in_one_call_of_25(seconds, every):
    result = measure(factories.sleeping, seconds, every, against=factories.not_sleeping, min_runs=60)
    assert (verdicts(result)["infer"], result.reference) == ("regressed", "model")


def test_a_stray_tick_of_a_coarse_clock_is_no_second_thread(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(TICKING)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = measure(factories.sleeping, 0.01, against=factories.not_sleeping)
    assert (verdicts(result)["infer"], result.unchecked) == ("regressed", [])


def test_a_leak_fails_and_its_line_is_named():
    result = measure(factories.leaking, max_leak_mb=5, max_time=4)
    assert verdicts(result) == {"max_leak_mb": "over-limit"} and "factories.py: return lambda" in result.explanation[1]


@pytest.mark.parametrize(
    ("factory", "args", "cause"),
    [
        (factories.raising, (), "ValueError: no such tokenizer\n  test_it.py:"),
        (factories.exiting, (), "SystemExit: 3"),
        (factories.returning_nothing, (), "must return the call to time"),
        (factories.generating, (), "generator, which has done no work"),
        (factories.unfinished, ("stream",), "generator, which has done no work"),
        (factories.unfinished, ("endless",), "no end in sight"),
    ],
)
def test_a_bad_factory_is_an_error_that_names_the_cause(factory, args, cause):
    assert cause in measure(factory, *args).error


def test_a_factory_without_args_must_be_one_that_a_side_can_find(project):
    project.tests("def test_it(ortperf): ortperf.pipeline(lambda: int)")
    assert "top of a module" in project.gate().result["error"]


@pytest.mark.parametrize(("ending", "cause"), [("returns", None), ("hangs", "no answer"), ("dies", "code 7")])
def test_no_child_process_is_left_behind(tmp_path, ending, cause):
    error = measure(
        factories.with_children, str(tmp_path / "pids"), ending, timeout=4 if ending == "hangs" else 60
    ).error
    assert error is None if cause is None else cause in error, error
    pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
    assert eventually(lambda: not any(psutil.pid_exists(pid) and not ended(psutil.Process(pid)) for pid in pids))


@pytest.mark.parametrize(
    ("kind", "name"), [("map", "an iterator"), ("futures", "a future"), ("coroutines", "coroutines")]
)
def test_work_that_a_call_leaves_undone_is_done_and_timed(kind, name):
    result = measure(factories.unfinished, kind)
    assert result.min_ms >= 8 and f"returns {name}" in result.notes[0]


@pytest.mark.parametrize("is_global", [False, True])
def test_a_call_that_a_cache_answers_is_made_anew_or_else_gets_a_note(tmp_path, is_global):
    onnx.save(models.dense(60), path := tmp_path / "m.onnx")
    result = measure(factories.caching, path, is_global)
    assert result.error is None
    assert any("no model ran in its timed calls" in note for note in result.notes) is is_global


def test_temporary_files_and_shared_memory_are_removed_as_in_a_script(tmp_path):
    assert measure(factories.littering, tmp_path).error is None
    assert [file.name for file in tmp_path.iterdir()] == ["name"]
    assert not Path("/dev/shm", (tmp_path / "name").read_text()).exists()


def test_a_pipeline_s_failure_names_what_its_model_is_fed(tmp_path):
    onnx.save(models.dense(4, rows="n"), path := tmp_path / "m.onnx")
    result = measure(factories.feeding_much, path, against=factories.feeding)
    assert result.explanation[0] == "cause: m.onnx is fed v0 of 512x256, and was fed 8x256"
    assert [line.split(" ms")[0].rpartition("  ")[0].rstrip() for line in result.explanation[2:4]] == [
        "m.onnx",
        "  MatMul",
    ]


def test_a_session_s_config_entries_are_recorded_though_its_options_are_gone(project):
    project.save(models.tiny(), "model.onnx")
    project.tests(
        """
        import onnxruntime
        def service():
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("session.disable_prepacking", "1")
            onnxruntime.InferenceSession("model.onnx", options)
            return int
        def test_service(ortperf): ortperf.pipeline(service)
        """
    )
    project.update()
    assert project.entries()[0]["sessions"]["model.onnx"]["session.disable_prepacking"] == "1"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a symbolic link")
def test_no_module_of_the_worker_shadows_another_if_the_plugin_is_installed_by_a_link(tmp_path, monkeypatch):
    (tmp_path / "worker").symlink_to(spawn._SCRIPT.parent)
    monkeypatch.setattr(spawn, "_SCRIPT", tmp_path / "worker" / "boot.py")
    result = measure(factories.importing_the_standard_module_code)
    assert (result.verdict, result.error) == ("pass", None)
