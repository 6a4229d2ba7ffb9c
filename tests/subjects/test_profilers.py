"""The real profilers of a user's code, each in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import pytest_ortperf


def profiled(tmp_path, kind, field, app, calls=2, first=""):
    """The real profiler's costs, from a process of its own, by the innermost line's text or the site's name."""
    (tmp_path / "app.py").write_text(textwrap.dedent(app))
    script = f"""
        import linecache, sys, types
        {first}
        sys.modules["ortperf_worker"] = types.ModuleType("ortperf_worker")
        sys.modules["ortperf_worker"].__path__ = [{str(Path(pytest_ortperf.__file__).with_name("worker"))!r}]
        sys.path.insert(0, {str(tmp_path)!r})
        from ortperf_worker.code.profilers import profiler_for
        from ortperf_worker.code.tree import OwnFiles
        profiler = profiler_for({kind!r}, OwnFiles({str(tmp_path)!r}, {{}}), {str(tmp_path)!r})
        assert not {{"numpy", "onnxruntime"}} & set(sys.modules)
        import app
        profiler.pause()
        for _ in range(3):
            profiler.run(app.call, {calls})
        costs = {{}}
        for sample in profiler.costs().{field}:
            for site in sample.path[-1:]:
                text = linecache.getline(app.__file__, site.number).strip() if site.kind == "line" else site.name
                costs[text or site.kind] = costs.get(text or site.kind, 0) + sum(sample.amounts) / len(sample.amounts)
        print(costs)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    as_on_a_side = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Otherwise numpy's threads spin as it is imported.
    done = subprocess.run(command, capture_output=True, text=True, cwd="/", env=as_on_a_side)
    assert (done.returncode, done.stderr) == (0, "")
    return eval(done.stdout)


WITHOUT_PROC = "import os; real = os.path.exists; os.path.exists = lambda path: 'schedstat' not in path and real(path)"
on_each_system = pytest.mark.parametrize("first", ["", WITHOUT_PROC], ids=["here", "without /proc"])


@on_each_system
def test_a_hot_loop_is_charged_to_its_line(tmp_path, first):
    app = "def call():\n  sum(i for i in range(100))\n  sum(i * i for i in range(1_000_000))"
    costs = profiled(tmp_path, "time", "call", app, first=first)
    assert max(costs, key=costs.get) == "sum(i * i for i in range(1_000_000))"


@on_each_system
def test_what_is_untimed_is_charged_to_no_line(tmp_path, first):
    app = """
        import time
        from ortperf_worker.clocks import untimed
        def call():
            with untimed():
                time.sleep(0.05)
                sum(i for i in range(500_000))
            sum(i for i in range(500_001))
    """
    costs = profiled(tmp_path, "time", "call", app, first=first)
    assert "sum(i for i in range(500_001))" in costs
    assert not costs.keys() & {"time.sleep(0.05)", "sum(i for i in range(500_000))"}


def test_an_import_stands_for_those_that_it_brings_about_and_ours_is_none(tmp_path):
    app = "import onnxruntime\nimport ortperf_worker.code.sessions\ncall = int"
    costs = profiled(tmp_path, "time", "startup", app)
    assert max(costs, key=costs.get) == "onnxruntime" and not costs.keys() & {"numpy", "ortperf_worker"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs a fine clock for each thread")
def test_a_forked_process_that_lives_on_is_followed_to_its_lines(tmp_path):
    app = """
        import multiprocessing, warnings
        def work():
            sum(i * i for i in range(2_000_000))
        def call(pools=[]):
            warnings.simplefilter("ignore")
            if not pools:
                pools.append(multiprocessing.get_context("fork").Pool(1))
            pools[0].apply(work)
    """
    costs = profiled(tmp_path, "time", "call", app)
    assert costs["sum(i * i for i in range(2_000_000))"] > 0


def test_what_each_call_keeps_a_little_of_is_charged_to_its_line(tmp_path):
    app = """
        kept = []
        def call():
            passing = bytearray(2**20)
            kept.append(bytearray(2**12))
            sum(range(2000))
    """
    costs = profiled(tmp_path, "memory", "kept", app, calls=256)
    assert {text: round(mb * 1024) for text, mb in costs.items() if mb > 1 / 1024} == {
        "kept.append(bytearray(2**12))": 4
    }


THREADS = """
    import concurrent.futures, threading, time
    def idle():
        while True:
            time.sleep(0.01)
    threading.Thread(target=idle, daemon=True).start()
    pool = concurrent.futures.ThreadPoolExecutor(1)
    def work():
        sum(range(2_000_000))
    def call():
        pool.submit(work).result()
        sum(range(2_000_001))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a fine clock for each thread")
def test_each_thread_is_charged_with_its_own_work_and_an_idle_one_with_none(tmp_path):
    costs = profiled(tmp_path, "time", "call", THREADS)
    least_work = min(costs["sum(range(2_000_000))"], costs["sum(range(2_000_001))"])
    assert costs.get("time.sleep(0.01)", 0) < least_work / 4


def test_a_garbage_collection_is_not_charged_to_the_line_that_it_halts(tmp_path):
    app = "import gc\nheld = [[] for _ in range(500_000)]\ndef call():\n  gc.collect()\n  sum(range(2_000_000))"
    costs = profiled(tmp_path, "time", "call", app)
    assert costs.get("gc.collect()", 0) < costs["gc"] / 2


@on_each_system
def test_a_wait_is_charged_to_its_line(tmp_path, first):
    costs = profiled(tmp_path, "time", "call", "import time\ndef call():\n  len('')\n  time.sleep(0.05)", first=first)
    assert max(costs, key=costs.get) == "time.sleep(0.05)" and costs["time.sleep(0.05)"] > 10


@pytest.mark.skipif(sys.platform != "linux", reason="needs the high-water mark")
def test_native_memory_is_charged_to_its_line_whether_it_is_kept_or_not(tmp_path):
    app = """
        import mmap, time
        FILLED = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
        kept = mmap.mmap(-1, 2**26, flags=FILLED), time.sleep(0.2)  # Only a sample can find a line.
        def call():
            mmap.mmap(-1, 2**27, flags=FILLED), time.sleep(0.2)
    """
    costs = profiled(tmp_path, "memory", "call", app)
    assert [round(mb / 64) for _, mb in sorted(costs.items()) if mb > 16] == [1, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="needs the high-water mark")
def test_memory_of_start_up_that_no_sample_saw_is_not_charged_to_a_line_of_the_call(tmp_path):
    app = """
        import time
        kept = b"x" * 2**25
        def call():
            time.sleep(0.2)
    """
    rare_samples = "import time; sleep = time.sleep; time.sleep = lambda seconds: sleep(0.2)"
    assert profiled(tmp_path, "memory", "call", app, first=rare_samples).get("time.sleep(0.2)", 0) < 8
