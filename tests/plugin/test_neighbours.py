"""xdist and other plugins."""

import json
import subprocess
import sys

import models
import pytest

XDIST = ("-p", "xdist.plugin")
SUITE = """
    import json, os, time
    def log(kind, start):
        with open(f"{os.getpid()}.log", "a") as stream:
            print(json.dumps([kind, start, time.time()]), file=stream)
    @pytest.mark.parametrize("case", range(8))
    def test_mixed(request, case):
        start = time.time()
        time.sleep(0.15)
        log("plain", start)
    @pytest.mark.parametrize("name", ["same", "model"])
    def test_model(ortperf, name):
        start = time.time()
        ortperf(f"{name}.onnx")
        log("measuring", start)
"""


SERVER = """
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver
socketserver.execmodel = get_execmodel("thread")
listening = socketserver.bind_and_listen(("127.0.0.1", 0), socketserver.execmodel)
print("port", listening.getsockname()[1], flush=True)
socketserver.startserver(listening)
"""


def without_figures(entries):
    return [{key: value for key, value in entry.items() if key not in ("machines", "operators")} for entry in entries]


@pytest.mark.slow
def test_xdist_measures_alone_and_agrees_with_a_serial_run(project):
    project.save(models.tiny(), "same.onnx")
    project.record(models.unary("Tanh"), SUITE)
    serial = project.entries()
    project.baseline.unlink()
    project.update(*XDIST, "-n2").assert_outcomes(passed=10)
    assert without_figures(project.entries()) == without_figures(serial)

    project.save(models.unary(*["Tanh"] * 20))
    run = project.gate(*XDIST, "-n2")
    run.assert_outcomes(passed=9, failed=1)
    run.stdout.fnmatch_lines(["test_model[[]model]*regressed*twin", "test_model[[]same]*pass*unchanged"])
    spans = [json.loads(line) for log in project.path.glob("*.log") for line in log.read_text().splitlines()]
    for span in (span for span in spans if span[0] == "measuring"):
        assert [other for other in spans if other[1] < span[2] and span[1] < other[2]] == [span]


@pytest.mark.slow
def test_a_worker_on_another_host_needs_no_shared_disk(project, tmp_path):
    project.save(models.unary("Tanh"))
    project.tests()
    remote = tmp_path / "remote"
    remote.mkdir()

    def on_remote(*arguments):
        for name in ("model.onnx", "test_it.py", "pytest.ini"):
            (remote / name).write_bytes((project.path / name).read_bytes())
        with subprocess.Popen([sys.executable, "-c", SERVER], cwd=remote, stdout=subprocess.PIPE, text=True) as server:
            try:
                port = next(line for line in server.stdout if line.startswith("port")).split()[1]
                return project.gate(
                    *XDIST, "-d", f"--tx=socket=127.0.0.1:{port}//chdir={remote.as_posix()}", *arguments
                )
            finally:
                server.kill()

    on_remote("--ortperf-update").assert_outcomes(passed=1)
    assert len(list(project.twins.iterdir())) == 1
    assert not list(remote.glob("ortperf*"))
    project.save(models.unary(*["Tanh"] * 20))
    result = on_remote("--ortperf-profile=profiles").result
    assert (result["verdict"], result["reference"]) == ("regressed", "twin")
    assert len(list((project.path / "profiles").iterdir())) == 3


@pytest.mark.slow
def test_a_crashed_xdist_worker_keeps_its_entry_and_frees_the_lock(project, monkeypatch):
    source = """
        import os
        def test_a(ortperf):
            ortperf("model.onnx")
            if os.environ.get("CRASH"): os._exit(1)
        def test_b(ortperf): ortperf("model.onnx")
    """
    project.record(models.tiny(), source)
    before = project.entries()
    project.save(models.tiny("Tanh"))
    monkeypatch.setenv("CRASH", "1")
    project.update(*XDIST, "-n2").assert_outcomes(passed=1, failed=1)
    assert [new == old for new, old in zip(project.entries(), before)] == [True, False]


@pytest.mark.parametrize(
    "flags",
    [
        "--cov=. --timeout=100 -W error -x -p randomly",
        "-p no:xdist -p no:cacheprovider -W error",
        "-n2 --cov=. --lf",
    ],
)
@pytest.mark.slow
def test_other_plugins_and_flags_leave_the_result_alone(project, monkeypatch, flags):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.delenv("PYTEST_PLUGINS")
    project.save(models.tiny())
    project.tests("def test_model(ortperf, benchmark): benchmark.pedantic(int); ortperf('model.onnx')")
    run = project.update(*flags.split(), "-oasyncio_default_fixture_loop_scope=function")  # or pytest-asyncio warns
    assert (run.ret, len(run.results), len(project.entries())) == (0, 1, 1)


def test_a_rerun_replaces_the_failed_attempt(project):
    project.save(models.tiny())
    project.tests("""
        limits = [0.1, 900]
        def test_model(ortperf): ortperf("model.onnx", max_ram_mb=limits.pop(0))
    """)
    run = project.update("-p", "pytest_rerunfailures", "--reruns=1")
    assert (run.ret, [result["verdict"] for result in run.results], len(project.entries())) == (0, ["new"], 1)


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests are new in pytest 9")
def test_subtests_and_fixtures_report_each_measurement_once(project):
    project.save(models.tiny())
    project.tests("""
        @pytest.fixture
        def early(ortperf): return ortperf("model.onnx", name="early")
        def test_model(ortperf, early, subtests):
            for name in "ab":
                with subtests.test(name):
                    ortperf("model.onnx", name=name)
    """)
    assert [result["name"] for result in project.gate().results] == ["early", "a", "b"]


def test_a_suite_that_forbids_sockets_is_paired_all_the_same(project):
    project.save(models.unary("Tanh"), "old.onnx")
    project.save(models.unary(*["Tanh"] * 20))
    project.tests("def test_model(ortperf): ortperf('model.onnx', against='old.onnx')")
    run = project.gate("-p", "pytest_socket", "--disable-socket")
    assert (run.result["verdict"], run.result["reference"]) == ("regressed", "model")
