"""Runs `ortperf run` on every model in onnx's backend/test/data (or in the folder given) that the runtime loads."""

import contextlib
import io
import sys
import traceback
from collections import Counter
from pathlib import Path

import common  # noqa: F401 (turns telemetry off)
import onnx
import onnxruntime

from pytest_ortperf.cli import main

onnxruntime.set_default_logger_severity(4)
folder = Path(sys.argv[1]) if sys.argv[1:] else Path(onnx.__file__).parent / "backend/test/data"
counts = Counter()
for path in sorted(folder.rglob("*.onnx")):
    try:
        onnxruntime.InferenceSession(path)
    except Exception:
        counts["not loadable"] += 1
        continue
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
            outcome = (
                "refused" if main(["run", str(path), "--min-time=0", "--min-runs=1", "--warmup=0"]) else "measured"
            )
    except Exception:
        outcome, said = "traceback", io.StringIO(traceback.format_exc())
    counts[outcome] += 1
    if outcome != "measured":
        print(f"{outcome}: {path.relative_to(folder)}\n{said.getvalue()}", flush=True)
print({key: counts[key] for key in ("not loadable", "measured", "refused", "traceback")})
