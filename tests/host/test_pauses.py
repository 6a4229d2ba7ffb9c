import subprocess
import sys
import time

import pytest

from pytest_ortperf.host import pauses
from pytest_ortperf.worker.messages import Taken

pytestmark = pytest.mark.skipif(not pauses.SYSTEM.sees_threads, reason="needs the states of threads")

MS = 10**6


@pytest.mark.parametrize(
    ("looks", "ended_ms", "untimed_ms", "paused_ms"),
    [
        pytest.param("S1 S1 S1 S1", 9, 0, 3, id="asleep"),
        pytest.param("R1 R1 R1 R1", 9, 0, 0, id="waiting for a CPU"),
        pytest.param("S1 S2 S3 S3", 9, 0, 1, id="woken between the looks"),
        pytest.param("S1 S1 R1 S2 S2", 9, 0, 2, id="two pauses"),
        pytest.param("R1 S2 S2 S2 S2", 2, 0, 1, id="idle after its calls"),
        pytest.param("S1 S1 S1 S1", 9, 2, 1, id="untimed steps"),
    ],
)
def test_only_a_proved_pause_within_the_calls_counts(monkeypatch, looks, ended_ms, untimed_ms, paused_ms):
    watch = pauses.PauseWatch(0)
    with monkeypatch.context() as patch:
        patch.setattr(pauses.SYSTEM, "descendants_of", lambda pid: [])
        for ms, (state, cpu) in enumerate(looks.split()):
            patch.setattr(pauses.time, "perf_counter_ns", lambda ms=ms: ms * MS)
            patch.setattr(pauses.SYSTEM, "running_threads", lambda pid, state=state: {0: 0} if state == "R" else {})
            patch.setattr(pauses.SYSTEM, "cpu_ns_of", lambda pid, cpu=cpu: int(cpu))
            watch.look()
    assert watch.paused_ms(Taken(0, 0, untimed_ms=untimed_ms, ended_at=ended_ms * MS)) == paused_ms


@pytest.mark.parametrize("helper", ["threading.Thread", "multiprocessing.get_context('fork').Process"])
@pytest.mark.parametrize("is_working", [True, False])
def test_a_process_that_waits_for_its_helper_pauses_only_if_that_sleeps(helper, is_working):
    code = f"""
import multiprocessing, select, threading
def work():
    print(flush=True)
    while not select.select([0], [], [], {0 if is_working else None})[0]:
        pass
helper = {helper}(target=work)
helper.start()
print(flush=True)
helper.join()
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.read(2)
        watch = pauses.PauseWatch(process.pid)
        for _ in range(100):
            watch.look()
            time.sleep(0.003)
    assert (watch.paused_ms(Taken(0, 0, ended_at=time.perf_counter_ns())) == 0) == is_working
