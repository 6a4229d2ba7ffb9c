"""A pool of four, and uvicorn with two workers: the gate's figures beside the kernel's sums. Linux only.

The kernel's CPU time is read from inside the measured worker, since the machine's speed changes from run to run. For
memory, a plain script runs the same factory, and adds up what the tree's proportional set sizes have grown by. Then 15%
more work, and 15% more memory, are planted in the children.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import common

WORK = """
import time, numpy
SECONDS, HELD_MB = 0.00400, 100
held = []
def work(_=None):
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        sum(range(100))
def hold():
    held.append(numpy.ones(HELD_MB * 2**17))
async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        hold()
        return await send({"type": "lifespan.startup.complete"})
    work()
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})
"""
FACTORIES = """
import http.client, itertools, multiprocessing, socket, subprocess, sys, psutil, pytest
def pool():
    import work
    workers = multiprocessing.get_context("fork").Pool(4, work.hold)
    return lambda: workers.map(work.work, range(4), 1)
def uvicorn():
    listener = socket.create_server(("127.0.0.1", 0))
    flags = ["--workers=2", "--log-level=critical", f"--fd={listener.fileno()}"]
    subprocess.Popen([sys.executable, "-m", "uvicorn", "work:app", *flags], pass_fds=[listener.fileno()])
    def call():
        client = http.client.HTTPConnection(*listener.getsockname())
        client.request("GET", "/", headers={"Connection": "close"})
        return client.getresponse().status
    return call
def tree(): return [psutil.Process(), *psutil.Process().children(recursive=True)]
def with_the_kernels_sum(name):
    call, numbers, readings = globals()[name](), itertools.count(1), []
    def counted():
        if next(numbers) % 100 == 0:
            readings.append(sum(sum(each.cpu_times()[:2]) for each in tree()) * 1e3)
            with open("cpu_ms", "w") as file:
                print((readings[-1] - readings[0]) / max(1, len(readings) - 1) / 100, file=file)
        return call()
    return counted
@pytest.mark.parametrize("name", ["pool", "uvicorn"])
def test_sums(ortperf, name): ortperf.pipeline(with_the_kernels_sum, args=(name,), min_time=5)
@pytest.mark.parametrize("name", ["pool", "uvicorn"])
def test_plants(ortperf, name): ortperf.pipeline(globals()[name])
"""
PLAIN = """
import os, signal, sys, time, numpy, onnxruntime, test_it
def pss_mb(): return sum(each.memory_full_info().pss for each in test_it.tree()) / 2**20
zero, call = pss_mb(), getattr(test_it, sys.argv[1])()
call(); time.sleep(3)
for _ in range(200): call()
print(pss_mb() - zero, flush=True)
os.killpg(0, signal.SIGKILL)
"""


def main(folder):
    (folder / "pytest.ini").write_text("[pytest]\n")
    (folder / "test_it.py").write_text(FACTORIES)
    (folder / "work.py").write_text(WORK)
    common.commit(folder)
    for name in ("pool", "uvicorn"):
        (folder / "work.py").write_text(WORK)
        script = [sys.executable, "-c", PLAIN, name]
        ram_mb = float(subprocess.run(script, cwd=folder, capture_output=True, start_new_session=True).stdout)
        _, (result,) = common.gate(folder, "-k", f"sums and {name}")
        cpu_ms = float((folder / "cpu_ms").read_text())
        (folder / "cpu_ms").unlink()
        for figure, of_the_kernel in (("cpu_ms", cpu_ms), ("ram_mb", ram_mb)):
            ours = result["metrics"][figure]
            print(f"{name}, {figure}: {ours} against {of_the_kernel:.1f} = {ours / of_the_kernel:.2f}", flush=True)
        for old, new in (("0.00400", "0.00460"), (", 100", ", 115")):
            (folder / "work.py").write_text(WORK.replace(old, new))
            _, (result,) = common.gate(folder, "-k", f"plants and {name}", "--ortperf-base=HEAD")
            worse = {check["metric"]: check["ratio"] for check in result["checks"] if check["verdict"] != "pass"}
            print(f"{name}, {old} to {new}: {result['verdict']} {worse}", result["explanation"][:1], flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
