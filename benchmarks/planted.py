"""How often the first operator named under a failure is the one that was planted."""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import common
import onnx

OPERATORS = ("Erf", "Softmax", "Sin", "Softplus", "Tanh")
TARGETS = (0.12, 0.2, 0.35, 0.6, 0.9)


def with_planted(family, op, count):
    steps = common.family_steps(family, 10)
    for at in sorted((index % 10 + 1) * len(steps) // 10 for index in range(count))[::-1]:
        steps.insert(at, (op, None, {}))
    return common.chain_of(steps, common.INPUT_SHAPES[family], family)


def count_for(family, op, target):
    """How many nodes make the model about `target` slower."""
    import timeit

    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    feed = {"v0": np.random.default_rng(0).random(common.INPUT_SHAPES[family], "f")}

    def best(count):
        session = onnxruntime.InferenceSession(with_planted(family, op, count).SerializeToString(), options)
        return min(timeit.repeat(lambda: session.run(None, feed), number=1, repeat=25))

    count, plain = 10, best(0)
    for _ in range(3):
        count = max(1, round(count * min(6, target / max(best(count) / plain - 1, 0.01))))
    return count


if __name__ == "__main__":
    right = total = 0
    with tempfile.TemporaryDirectory() as scratch:
        old, new, report = (Path(scratch, name) for name in ("old.onnx", "new.onnx", "r.json"))
        for (row, family), (column, op) in itertools.product(enumerate(common.INPUT_SHAPES), enumerate(OPERATORS)):
            count = count_for(family, op, TARGETS[(row + column) % len(TARGETS)])
            onnx.save(with_planted(family, op, 0), old)
            onnx.save(with_planted(family, op, count), new)
            subprocess.run(
                [sys.executable, "-m", "pytest_ortperf", "compare", old, new, "-o", report], capture_output=True
            )
            (result,) = json.loads(report.read_text())["results"]
            named = result["explanation"][1].split()[0]
            right, total = right + (named == op), total + 1
            print(
                f"{family} + {count} {op}: {result['checks'][0]['ratio'] - 1:+.0%}, {result['verdict']}, named {named}",
                flush=True,
            )
    print(f"{right} of {total} named first")
