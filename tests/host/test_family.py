"""Only a process that we started is ever signalled."""

import ast
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import psutil
import pytest

import pytest_ortperf
from pytest_ortperf.worker.family import Family, NotOurs

SLEEPER = [sys.executable, "-c", "import time; time.sleep(600)"]
# Keep both guards. No process can have the mock's pid, and conftest.py lets through only signals to a possible one.
MOCKS_POPEN = """
    import subprocess
    from unittest import mock
    @pytest.fixture
    def mocked(monkeypatch):
        popen = mock.MagicMock()
        popen.return_value.pid = popen.return_value.__enter__.return_value.pid = 2**22 + 1
        monkeypatch.setattr(subprocess, "Popen", popen)
    @pytest.mark.ortperf(timeout=10)
    def test_launch(mocked):
        assert subprocess.Popen(["convert"]).pid
"""
GUARD = """
    import os
    def guarded(send):
        def guard(pid, number):
            if type(pid) is int and 1 < pid <= 2**22:
                return send(pid, number)
            with open({log!r}, "a") as log:
                print(send.__name__, pid, int(number), file=log)
        return guard
    os.kill, os.killpg = guarded(os.kill), guarded(os.killpg)
"""


@pytest.mark.parametrize("pid", [mock.MagicMock(), True, -1, 0, 1, 2**22 + 1, os.getpid(), os.getppid()], ids=range(8))
def test_a_number_that_is_no_descendant_s_is_refused(pid):
    with pytest.raises(NotOurs):
        Family.of(pid)


def test_a_child_is_ended_and_its_number_is_then_left_alone(monkeypatch):
    with subprocess.Popen(SLEEPER) as child:
        family = Family.of(child.pid)
        family.kill()
    assert child.returncode != 0
    signals = []
    monkeypatch.setattr(os, "kill", lambda pid, number: number and signals.append(pid))
    monkeypatch.setattr(os, "killpg", lambda pid, number: signals.append(pid), raising=False)
    for action in (family.kill, family.suspend, family.interrupt):
        action()
    assert signals == []


def test_the_reaper_spares_a_later_process_of_the_same_number():
    with subprocess.Popen(SLEEPER) as child:
        try:
            with pytest.raises(NotOurs):
                Family.of_an_orphan(f"{child.pid} {psutil.Process(child.pid).create_time() - 60}")
        finally:
            (identity,) = Family.of(child.pid).identities()
            Family.of_an_orphan(identity).kill()


def test_no_other_module_signals_or_pins():
    calls = {"killpg", "send_signal", "sched_setaffinity", "sched_setscheduler"}
    package = Path(pytest_ortperf.__file__).parent
    for path in package.rglob("*.py"):
        nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Attribute)]
        signals = any(node.attr in calls or ast.unparse(node) == "os.kill" for node in nodes)
        assert signals == (path.name == "family.py"), path


@pytest.mark.skipif(os.name != "posix", reason="guards killpg")
def test_a_test_that_mocks_popen_has_nothing_signalled(project, tmp_path):
    project.write("conftest.py", GUARD.format(log=str(tmp_path / "signals")))
    project.tests(MOCKS_POPEN)
    run = project.update()
    assert len(run.results) == 1 and not (tmp_path / "signals").exists()
