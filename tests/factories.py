"""Factories that behave, and misbehave."""

import asyncio
import itertools
import multiprocessing
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np


def sleeping(seconds=0.0, every=1):
    calls = iter(range(10**9))
    return lambda: (sum(range(20_000)), seconds and next(calls) % every == 0 and time.sleep(seconds))


def not_sleeping(*_):
    return sleeping()


def waiting_beside_a_pool(model, way):
    """It fails if the side's clock takes its sleep for the pool's work, or that work for its waiting."""
    import onnxruntime
    from ortperf_worker.clocks import Stopwatch

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    if way == "parallel":
        options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    session = onnxruntime.InferenceSession(model, options)
    feed = {"v0": np.ones((2048, 256), "f")}
    answers = queue.SimpleQueue()
    watch = Stopwatch()
    began = time.process_time()
    while time.process_time() < began + 0.6:
        if way == "async":
            session.run_async(None, feed, lambda outputs, _, error: answers.put(error), None)
            assert not answers.get()
        else:
            session.run(None, feed)
    if way == "sleep":
        time.sleep(0.2)
    taken = watch.read()
    assert taken.waited_ms > 150 if way == "sleep" else taken.waited_ms < 300, taken
    return lambda session=session: None  # A session that ends in its own callback would hang.


def two_models(first, second):
    from onnxruntime import InferenceSession, SessionOptions

    options = SessionOptions()
    options.intra_op_num_threads = 1
    with ThreadPoolExecutor() as pool:
        sessions = [InferenceSession(first, options), pool.submit(InferenceSession, second, options).result()]
    return lambda: [session.run(None, {"v0": np.ones((32, 256), "f")}) for session in sessions]


async def asynchronous():
    await asyncio.sleep(0)
    return lambda: asyncio.sleep(0.005)


def noisy():
    print("x" * 200_000)
    assert sys.stdin.read() == ""
    threading.Thread(target=time.sleep, args=(600,)).start()
    return lambda: print("called")


def leaking():
    kept = []
    return lambda: (time.sleep(0.001), kept.append(b"x" * 2**17))


def waiting_in_parallel():
    return lambda: time.sleep(0.01)


def raising():
    raise ValueError("no such tokenizer")


def exiting():
    sys.exit(3)


def returning_nothing():
    pass


def generating():
    return lambda: (value for value in range(9))


def with_children(note, ending):
    command = [sys.executable, "-c", "import time; time.sleep(600)"]
    children = [subprocess.Popen(command), subprocess.Popen(command, start_new_session=ending != "dies")]
    children.append(multiprocessing.Process(target=time.sleep, args=(600,)))
    children[-1].start()
    Path(note).write_text(" ".join(str(child.pid) for child in children))
    if ending == "dies":
        os._exit(7)
    time.sleep(600 if ending == "hangs" else 0)
    return int


def unfinished(kind):
    pool = ThreadPoolExecutor()

    async def streaming():
        yield await asyncio.sleep(0.01)

    async def returning_a_stream():
        return streaming()

    return {
        "map": lambda: map(time.sleep, [0.005] * 2),
        "futures": lambda: {"result": [pool.submit(time.sleep, 0.01)]},
        "coroutines": lambda: [asyncio.sleep(0.005) for _ in range(2)],
        "endless": itertools.count,
        "stream": returning_a_stream,
    }[kind]


_ANSWERS = []


def caching(model, is_global):
    from onnxruntime import InferenceSession

    session = InferenceSession(model)
    answers = _ANSWERS if is_global else []
    return lambda: answers or answers.append(session.run(None, {"v0": np.ones((32, 256), "f")}))


def littering(folder):
    from multiprocessing.shared_memory import SharedMemory

    kept = tempfile.TemporaryDirectory(dir=folder), tempfile.NamedTemporaryFile(dir=folder), SharedMemory(None, True, 8)  # noqa: SIM115
    Path(folder, "name").write_text(kept[2].name)
    return lambda: kept[0].name


def feeding(path, rows=8):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, feed = onnxruntime.InferenceSession(str(path), options), {"v0": np.ones((rows, 256), "f")}
    return lambda: session.run(None, feed)


def feeding_much(path):
    return feeding(path, 512)


def hold(megabytes):
    global HELD
    HELD = b"x" * megabytes * 2**20


def work(amount):
    return sum(range(amount * 100_000))


def pooled(method, amount=1, megabytes=20):
    pool = multiprocessing.get_context(method).Pool(2, hold, (megabytes,))
    return lambda: pool.map(work, [amount] * 2)


def pooled_dearly(method):
    return pooled(method, amount=6, megabytes=80)


def run_a_session(path):
    return feeding(path)()[0].shape


def session_in_a_child(path):
    pool = multiprocessing.get_context("fork").Pool(1)
    return lambda: pool.apply(run_a_session, (path,))


def keeping(megabytes=40):
    hold(300)
    hold(0)
    hold(megabytes)
    return int


def keeping_more():
    return keeping(120)


def killed_soon():
    threading.Timer(0.5, os.kill, (os.getpid(), 9)).start()
    return int


def mapping_little(path, executable, count=1):
    import mmap

    with open(path, "rb") as stream:
        pages = mmap.mmap(stream.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | (mmap.PROT_EXEC if executable else 0))
    sum(pages[: count * mmap.PAGESIZE : mmap.PAGESIZE])
    return lambda: len(pages)


def mapping_all(path, executable):
    return mapping_little(path, executable, count=2**20)


def importing_the_standard_module_code():
    """The worker has a package of that name."""
    import code

    return code.InteractiveConsole
