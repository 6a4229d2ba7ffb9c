"""The scaling gate on a quadratic and a linear graph, under the cpu load, and on an attention layer's memory."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import common

TESTS = """
import models
from pytest_ortperf import graphs
def test_silu(ortperf): ortperf.scaling(graphs.silu_chain, [1000, 2000, 4000, 8000], max_exponent=1.5)
def test_relu(ortperf): ortperf.scaling(graphs.relu_chain, [1000, 2000, 4000, 8000], max_exponent=1.5)
def test_attention(ortperf):
    ortperf.scaling(models.attention(), [512, 1024, 2048, 4096], dim="sequence_length", metric="ram_mb")
"""


def show(results):
    for result in results:
        print(result["id"], result["verdict"], result["scaling"] or result["error"], flush=True)
    return [(result["id"], result["verdict"]) for result in results]


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    (folder / "test_growth.py").write_text(TESTS)
    (folder / "models.py").write_bytes((Path(__file__).parents[1] / "examples/models.py").read_bytes())
    show(common.gate(folder, "-k", "attention")[1])
    verdicts = Counter()
    with common.load("cpu"):
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 10):
            verdicts.update(show(common.gate(folder, "-k", "silu or relu")[1]))
    print(dict(verdicts))  # `new` is a pass: there is no baseline here
