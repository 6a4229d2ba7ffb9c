"""A slice of benchmarks/generated.py. The truth is known here, since each change is gross or nothing."""

import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("cc") and shutil.which("git") and importlib.util.find_spec("uv")),
    reason="needs Linux, git, a C compiler and uv",
)
SEED = "a"


@pytest.mark.parametrize("number", [0, *(pytest.param(number, marks=pytest.mark.slow) for number in (2, 3, 6))])
def test_the_gate_agrees_with_a_drawn_change(number, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    from generator.clones import make_index
    from generator.draws import draw
    from generator.trial import gate

    drawn = draw(SEED, number)
    wide = [f"-oortperf_{name}=50%" for name in ("tolerance", "startup_tolerance")]
    verdict, output, _ = gate(drawn, tmp_path, make_index(tmp_path / "index"), wide)
    colour = "green" if verdict in ("pass", "close") else verdict  # Which of those two it is depends on the load.
    assert colour == ("red" if drawn.change in ("work", "memory") else "green"), f"{drawn}\n{output}"
