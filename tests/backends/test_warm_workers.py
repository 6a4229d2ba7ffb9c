"""Forked workers, and timing that ends early."""

import sys

import models
import psutil
import pytest
from project import measure, verdicts

from pytest_ortperf.backends.protocol import Start
from pytest_ortperf.backends.python import PythonBackend
from pytest_ortperf.errors import OrtPerfError
from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.worker.messages import Greet, Release

linux = pytest.mark.skipif(sys.platform != "linux", reason="forks only on Linux")


def parent_of_a_worker(space, forked=True):
    worker, request = PythonBackend(sys.executable).start(Start(forked=forked), 60, space), Greet([], 1)
    try:
        worker.send(request)
        return psutil.Process(worker.receive(request, "start-up", lambda: None, 1).pid).ppid()
    finally:
        worker.close()


@linux
def test_a_suite_keeps_one_warm_parent_until_the_environment_changes():
    def in_a_measurement(forked=True, **variables):
        with workspace(of_the_run=of_the_run, variables=variables) as space:
            return parent_of_a_worker(space, forked)

    with workspace() as of_the_run:
        first = in_a_measurement()
        assert in_a_measurement() == first != psutil.Process().pid == in_a_measurement(forked=False)
        assert in_a_measurement(OMP_NUM_THREADS="3") != first
    assert not psutil.pid_exists(first)


@linux
def test_a_parent_with_threads_is_not_forked(tmp_path, monkeypatch):
    code = "import threading, time\nthreading.Thread(target=time.sleep, args=(99,), daemon=True).start()"
    (tmp_path / "sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with workspace() as space:
        assert parent_of_a_worker(space) == psutil.Process().pid


@linux
def test_a_forked_worker_that_dies_says_how():
    with workspace() as space:
        worker, request = PythonBackend(sys.executable).start(Start(forked=True), 60, space), Greet([], 1)
        worker.send(request)
        psutil.Process(worker.receive(request, "start-up", lambda: None, 1).pid).send_signal(11)
        with pytest.raises(OrtPerfError, match=r"crashed \(SIGSEGV\) during infer"):
            worker.receive(request, "infer", lambda: None, 1)
        worker.close()


def test_a_worker_that_has_died_says_so_again_without_a_wait():
    """Each frame of a pair asks the process that drives their browser, if only to close."""
    with workspace() as space:
        worker = PythonBackend(sys.executable).start(Start(), 5, space)
        worker.kill()
        for _ in range(2):
            with pytest.raises(OrtPerfError, match=r"the worker (was killed|exited)"):
                worker.receive(Release(), "closing", lambda: None, 0.1)
        worker.close()


def test_pairs_work_without_fork(monkeypatch):
    monkeypatch.setenv("ORTPERF_NO_FORK", "1")
    assert verdicts(measure(models.dense(12), models.dense(2)))["infer"] == "regressed"


@pytest.mark.parametrize("more", [{"min_time": 0.5}, {"p50_ms": 9}])
def test_a_run_whose_figures_are_only_shown_is_shorter_than_one_that_a_limit_or_the_user_asks_for(world, more):
    world.record(1)
    assert world.gate().runs < world.gate(**more).runs
