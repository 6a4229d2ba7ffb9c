"""A measurement is the worker and all its descendants."""

import os
import signal
import subprocess
import sys
import threading
import time

import factories
import models
import onnx
import psutil
import pytest
from host.test_faults import eventually
from project import verdicts
from subjects.test_factories import measure

from pytest_ortperf.host.system import HOST
from pytest_ortperf.worker import clocks, scheduling

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the kernel's statistics")
MB = 2**20


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_s_memory_counts_against_the_limit(method):
    result = measure(factories.pooled, method, 1, 80, max_ram_mb=100)
    assert verdicts(result) == {"max_ram_mb": "over-limit"} and 160 < result.ram_mb < 280
    assert result.total_ram_mb == pytest.approx(result.ram_mb + result.idle_mb, abs=0.2)


def test_more_work_and_memory_in_a_child_are_regressions():
    found = verdicts(measure(factories.pooled_dearly, "fork", against=factories.pooled))
    assert (found["infer"], found["ram"], found["serving_ram"]) == ("regressed",) * 3


def test_pages_that_forked_children_share_count_once():
    code = "import os, time\nheld = b'x' * 200 * 2**20\nos.fork() and os.fork() and print(flush=True)\ntime.sleep(60)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
        reading = HOST.ram_reader(process.pid).read()
        for member in family:
            member.kill()
    assert len(family) == 3 and 200 * MB < reading.resident < 250 * MB


@pytest.mark.skipif(not (clocks.FINE and clocks.SYSTEM.sees_threads), reason="needs the scheduler's statistics")
def test_a_thread_that_has_ended_is_still_seen(monkeypatch):
    def served():
        watch = clocks.Stopwatch()
        thread = threading.Thread(target=sum, args=(range(3_000_000),))
        thread.start()
        thread.join()
        assert eventually(lambda: not os.path.exists(f"/proc/self/task/{thread.native_id}"))
        return watch.read().served

    assert served() is None
    monkeypatch.setattr(threading.Thread, "_bootstrap_inner", threading.Thread._bootstrap_inner)
    scheduling.watch_python_s_threads()
    assert served() is not None


def test_the_wait_for_a_session_s_threads_to_end_is_not_the_code_s_waiting():
    class SlowToEnd:
        def __del__(self):
            time.sleep(0.2)

    class Session:
        def __init__(self):
            self.native = SlowToEnd()
            self.watch = scheduling.PoolWatch(self, [])

    session = Session()
    watch = clocks.Stopwatch()
    del session
    taken = watch.read()
    assert taken.waited_ms < taken.wall_ms - 150


@pytest.mark.skipif(not (clocks.FINE and clocks.SYSTEM.sees_threads), reason="needs the scheduler's statistics")
@pytest.mark.parametrize("way", ["sleep", "parallel", "async"])
def test_a_session_s_pool_neither_hides_a_sleep_nor_passes_for_one(way):
    result = measure(factories.waiting_beside_a_pool, models.dense(8, rows="n").SerializeToString(), way)
    assert (result.verdict, result.error) == ("pass", None)


def test_a_session_that_a_forked_child_makes_is_measured(tmp_path):
    onnx.save(models.dense(2, rows="n"), tmp_path / "m.onnx")
    result = measure(factories.session_in_a_child, tmp_path / "m.onnx")
    assert result.verdict == "pass", result.error


def test_memory_that_is_kept_under_the_peak_of_loading_is_a_regression():
    found = verdicts(measure(factories.keeping_more, against=factories.keeping))
    assert (found["ram"], found["serving_ram"]) == ("pass", "regressed")


@pytest.mark.parametrize(("executable", "verdict"), [(True, "pass"), (False, "regressed")])
def test_a_file_s_pages_are_compared_unless_they_are_machine_code(tmp_path, executable, verdict):
    (tmp_path / "library").write_bytes(bytes(40 * MB))
    result = measure(factories.mapping_all, tmp_path / "library", executable, against=factories.mapping_little)
    assert (verdicts(result)["ram"], verdicts(result)["serving_ram"]) == (verdict, verdict) and result.ram_mb > 39


def test_a_worker_that_is_killed_while_it_idles_is_said_to_be_killed():
    assert "was killed (SIGKILL)" in measure(factories.killed_soon, min_time=5).error


def test_ctrl_c_lets_the_code_remove_its_temporary_folders(project, tmp_path, monkeypatch):
    monkeypatch.setenv("LITTER", str(tmp_path))
    project.write(
        "app.py",
        """
        import os, tempfile, time
        def service():
            folder = tempfile.TemporaryDirectory(dir=os.environ["LITTER"])
            return lambda: (folder, time.sleep(60))
        """,
    )
    project.tests("import app\ndef test(ortperf): ortperf.pipeline(app.service)")
    command = [sys.executable, "-m", "pytest", "--ortperf"]
    # A shell's background job ignores Ctrl-C, and so would its children.
    interruptible = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, cwd=project.path, stdout=subprocess.DEVNULL, **interruptible) as run:
        assert eventually(lambda: os.listdir(tmp_path))
        time.sleep(0.2)
        os.killpg(run.pid, signal.SIGINT)
    assert eventually(lambda: not os.listdir(tmp_path))
