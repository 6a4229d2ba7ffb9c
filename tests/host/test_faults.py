"""Bad models and misbehaving workers."""

import os
import signal
import subprocess
import sys
import time

import models
import onnx
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from project import measure

from pytest_ortperf.errors import OrtPerfError
from pytest_ortperf.settings import Settings
from pytest_ortperf.workload.inputs import build_workload
from pytest_ortperf.workload.model import inspect

GOOD = models.dense(1, 16).SerializeToString()
FUZZED = models.model(
    [models.node("Gather", ["table", "ids"], ["y"], axis=0), models.node("Conv", ["image", "table"], ["z"], group=1)],
    [models.value("ids", ["batch", "n + 1"], "int64"), models.value("image", [1, "c", None]), models.value("mask", [])],
    ["y", "z"],
    [models.weight("table", 3, 2, 2)],
).SerializeToString()
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals")


XDIST = "-p xdist.plugin -n2"


def too_new(**versions):
    return models.model([models.node("Relu", ["x"], ["y"])], [models.value("x", [1])], ["y"], **versions)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "model not found"),
        ("folder", "is a folder"),
        (b"", "is empty"),
        (GOOD[: len(GOOD) // 2], "is cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"<html>Not found</html>", "is not an ONNX model"),
        (b"\x14\0\0\0ORTM cut short", "failed during load"),
        (too_new(ir_version=99).SerializeToString(), "Upgrade onnxruntime"),
        (too_new(opset=999).SerializeToString(), "Upgrade onnxruntime"),
        (models.faulty().SerializeToString(), "custom_op_libraries"),
        (models.tiny("Nonsense").SerializeToString(), "Nonsense"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_model_is_an_error_that_names_the_cause(tmp_path, content, cause):
    path = tmp_path / "model.onnx"
    if content == "folder":
        path.mkdir()
    elif content is not None:
        path.write_bytes(content)
    result = measure(path)
    assert result.verdict == "error" and result.p50_ms is None
    assert cause in result.error and len(result.error) < 900


@settings(max_examples=500)
@given(st.integers(0, 400), st.binary(min_size=1, max_size=2))
def test_a_fuzzed_model_gets_a_workload_or_is_refused(tmp_path_factory, at, noise):
    path = tmp_path_factory.getbasetemp() / "fuzzed.onnx"
    path.write_bytes(FUZZED[:at] + noise + FUZZED[at + len(noise) :])
    try:
        model = inspect(path, "it")
        workload = build_workload(model.signature, model.facts, Settings(), (), 2**28)
    except OrtPerfError as error:
        assert len(str(error)) < 500
    else:
        assert set(workload.feeds[0]) == {port.name for port in model.signature.inputs}


def test_external_data_must_be_there_and_whole(tmp_path):
    onnx.save(models.dense(1), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").write_bytes(b"short")
    assert "m.data is cut short" in measure(tmp_path / "m.onnx").error
    (tmp_path / "m.data").unlink()
    assert "'m.data', which is missing" in measure(tmp_path / "m.onnx").error


def test_a_shape_too_large_for_memory_is_refused_before_it_is_allocated():
    assert "too large" in measure(models.tiny(), dims={"batch": 10**13}).error


def test_a_bad_interpreter_is_named(tmp_path):
    assert "was not found" in measure(models.tiny(), python="no/such/python").error
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    bare = tmp_path / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    assert "cannot import the runtime" in measure(models.tiny(), python=bare).error


@posix
@pytest.mark.parametrize(
    ("fault", "causes"),
    [
        ("crash", ["crashed (SIGSEGV) during first run", "about to crash"]),
        ("kill", ["killed (SIGKILL) during first run", "memory"]),
        ("hang", ["no answer for 4 s during first run", "timeout"]),
    ],
)
def test_a_worker_that_dies_or_hangs_is_an_error_with_its_phase(faulty_library, monkeypatch, fault, causes):
    monkeypatch.setenv("FAULT", fault)
    timeout = 4 if fault == "hang" else 300
    error = measure(models.faulty(), options={"custom_op_libraries": faulty_library}, timeout=timeout).error
    assert all(cause in error for cause in causes), error
    assert not psutil.Process().children()


@posix
def test_a_flood_of_output_does_no_harm(faulty_library, monkeypatch):
    monkeypatch.setenv("FAULT", "flood")
    assert measure(models.faulty(), options={"custom_op_libraries": faulty_library}).verdict == "pass"


@posix
def test_a_pipeline_s_child_in_a_group_of_its_own_goes_with_a_killed_pytest(project, tmp_path, monkeypatch):
    monkeypatch.setenv("NOTE", str(note := tmp_path / "pid"))
    project.tests("""
        import os, subprocess, time
        def service():
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            calls = iter(range(10**9))
            return lambda: next(calls) > 1 and (open(os.environ["NOTE"], "w").write(str(child.pid)), time.sleep(600))
        def test_it(ortperf): ortperf.pipeline(service)
    """)
    with subprocess.Popen([sys.executable, "-m", "pytest", "--ortperf"]) as run:
        assert eventually(lambda: note.exists() and note.read_text())
        child = psutil.Process(int(note.read_text()))
        child.suspend()
        run.kill()
    assert eventually(lambda: ended(child))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@posix
@pytest.mark.parametrize(("ending", "flags"), [("SIGINT", ""), ("SIGKILL", ""), ("SIGINT", XDIST), ("SIGKILL", XDIST)])
@pytest.mark.slow
def test_ending_pytest_leaves_no_process_or_file(project, faulty_library, tmp_path, ending, flags):
    project.save(models.faulty())
    project.tests(f"def test_it(ortperf): ortperf('model.onnx', options={{'custom_op_libraries': '{faulty_library}'}})")
    scratch, hung = tmp_path / "scratch", tmp_path / "hung"
    scratch.mkdir()
    environment = os.environ | {"FAULT": "hang", "HUNG": str(hung), "TMPDIR": str(scratch)}
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", "--ortperf-update", *flags.split()],
        env=environment,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        assert eventually(hung.exists)
        family = psutil.Process(run.pid).children(recursive=True)
        # Ctrl-C reaches the whole group.
        (os.killpg if ending == "SIGINT" else os.kill)(run.pid, getattr(signal, ending))
    assert run.returncode != 0
    assert eventually(lambda: all(map(ended, family)) and not list(scratch.glob("ortperf*")))
    assert not project.baseline.exists()
