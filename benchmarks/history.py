"""Five accepted steps of 4% under load, and `ortperf history` on a long history beside `git log -p`. Not on Windows."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common
import msgspec
import onnx

from pytest_ortperf.baseline.file import dump, read_baseline

HISTORY = [sys.executable, "-m", "pytest_ortperf", "history", "-o", "history.json"]


def steps(folder, family, load):
    common.write_tests(folder)
    with common.load(load):
        for depth in range(25, 31):
            onnx.save(common.family_model(family, depth, depth), folder / "model.onnx")
            common.gate(folder, "test_gate.py", "--ortperf-update")
            (folder / "model.onnx").unlink()
            common.move_to_another_machine_class(folder)
            common.commit(folder)
    shown = subprocess.check_output(HISTORY, cwd=folder, text=True)
    print(f"{family} under {load}, 20% deeper in five steps:\n{shown}", flush=True)


def long_history(folder, sample):
    entries = [msgspec.structs.replace(sample, test=f"test_{index:03}", trend=None) for index in range(500)]
    texts = [dump([entry]).partition(b"[\n")[2].rpartition(b"\n  ]")[0] for entry in entries]
    folder.mkdir()
    subprocess.run(["git", "init", "-q", "-b", "main"], cwd=folder, check=True)
    with subprocess.Popen(["git", "fast-import", "--quiet"], cwd=folder, stdin=subprocess.PIPE) as importing:
        for step in range(1000):
            changed = msgspec.structs.replace(entries[step % 500], accepted={"infer": 1 + step / 1e4})
            texts[step % 500] = dump([changed]).partition(b"[\n")[2].rpartition(b"\n  ]")[0]
            data = b'{"format": 2, "entries": [\n' + b",\n".join(texts) + b"\n]}\n"
            head = f"commit refs/heads/main\ncommitter b <b@example.invalid> {10**9 + step} +0000\ndata 0\n"
            importing.stdin.write(f"{head}M 644 inline ortperf-baseline.json\ndata {len(data)}\n".encode() + data)
    subprocess.run(["git", "checkout", "-q", "main"], cwd=folder, check=True)
    seconds = []
    for command in (HISTORY, ["git", "log", "-p", "ortperf-baseline.json"]):
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        seconds.append(time.perf_counter() - began)
    found = sum(len(entry["steps"]) for entry in json.loads((folder / "history.json").read_text())["entries"])
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"{found} steps: {seconds[0]:.1f} s / git log -p {seconds[1]:.1f} s = {seconds[0] / seconds[1]:.1f}")
    print(f"no process of this script's held over {peak:.0f} MB")


with tempfile.TemporaryDirectory() as scratch:
    steps(Path(scratch, "conv"), "conv", "cpu")
    steps(Path(scratch, "gemm"), "gemm", "bursts")
    (recorded,) = read_baseline(Path(scratch, "gemm/ortperf-baseline.json")).entries.values()
    long_history(Path(scratch, "long"), recorded)
