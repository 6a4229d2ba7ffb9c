"""The goal throughput: its search on made-up curves, and the whole of it on the scripted back end."""

import functools
import itertools
import json
from pathlib import Path

import models
import numpy as np
import onnx
import pytest
from cli.test_cli import QUICK
from hypothesis import given, settings
from hypothesis import strategies as st
from project import request

from pytest_ortperf.cli import main
from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.judge.throughput import Point, explore, layouts
from pytest_ortperf.report import terminal
from pytest_ortperf.report.markdown import markdown_report
from pytest_ortperf.report.page import html_report
from pytest_ortperf.subjects.model.job import prepare
from pytest_ortperf.tuning.batches import batch_axis
from pytest_ortperf.tuning.throughput import ThroughputSearch
from tuning.test_tuning import tuned

GOAL = {"goal": "throughput", "batch": "n", "skip": ()}


@settings(derandomize=True)
@given(st.floats(0, 5), st.floats(0.05, 20), st.floats(0.3, 1), st.floats(10, 200), st.sampled_from([2, 4, 8, 16]))
def test_the_search_comes_within_a_tenth_of_a_full_grid(fixed_ms, item_ms, parallel, limit, cpus):
    @functools.cache
    def rate(point):
        ms = (fixed_ms + item_ms * point.batch) * (1 - parallel + parallel / point.threads)
        ms *= max(1, point.threads * point.callers / cpus)
        found[point] = point.batch * point.callers / ms if ms <= limit else 0
        return found[point]

    found = {}
    explore(rate, layouts(cpus), vary_batch=True, vary_callers=True)
    best, probes = max(found.values()), len(found)
    counts = [threads for threads, _ in layouts(cpus)]
    grid = [Point(*each) for each in itertools.product([2**power for power in range(13)], counts, counts)]
    assert best >= 0.9 * max(map(rate, grid)) and probes <= len(grid) / 2


@pytest.fixture
def serving(world):
    """A call takes 8 ms, and 1 ms for each row."""
    world.cost = lambda nodes, x, call: 8 + len(x)
    return world


def test_the_most_items_within_the_limit_are_chosen_and_shown_in_every_format(serving):
    result = tuned(serving, GOAL, p95_ms=20)
    best, chosen = result.tuning.best, result.tuning.throughput.chosen
    assert (result.verdict, chosen.batch, chosen.threads, chosen.p95_ms) == ("pass", 30, 2, 19)
    assert best.settings == {"threads": 2, "callers": 1, "dims": {"n": 30}} and best.ratio == pytest.approx(
        (1 / 9) / (30 / 19), 0.01
    )
    for text in ("\n".join(terminal.summary([result], 200, False, False)), markdown_report([result])):
        assert "can serve 1578.9 items a second at a p95 of 19 ms" in text and "breaks p95_ms" in text
    assert "Throughput against latency" in html_report([result])


def test_a_limit_fails_only_if_nothing_keeps_it(serving):
    assert tuned(serving, GOAL, p95_ms=6).verdict == "pass"
    result = tuned(serving, GOAL, p95_ms=1)
    assert (result.verdict, result.tuning.best) == ("over-limit", None)


def test_the_user_s_own_point_stays_unless_another_is_clearly_better(serving):
    serving.cost = lambda nodes, x, call: 0.05 + len(x)
    found = tuned(serving, GOAL, p95_ms=20, threads=2).tuning
    assert found.best is None and found.throughput.chosen == found.throughput.start


def test_nothing_is_judged_on_a_busy_machine(serving):
    serving.other_cores = 1
    result = tuned(serving, GOAL, p95_ms=1)
    assert (result.verdict, result.tuning.best, result.tuning.throughput.tried) == ("pass", None, [])
    assert "not judged (other work kept the cores busy)" in "\n".join(terminal.summary([result], 200, False, False))


def test_what_was_found_within_the_budget_is_still_confirmed(serving):
    found = tuned(serving, GOAL | {"budget": 2}).tuning
    assert found.best and found.throughput.unfinished == "out of time"


@pytest.mark.parametrize("name", ["batch", "x"])
def test_given_inputs_are_repeated_along_the_axis(name):
    with workspace() as space:
        job = prepare(models.tiny(), request(inputs={"x": [[1, 1, 1, 1], [2, 2, 2, 2]]}), space)
        (feed,) = batch_axis(job, name, "--batch").resized(job, 5).feeds()
    assert feed["x"][:, 0].tolist() == [1, 2, 1, 2, 1] and feed["x"].dtype == np.float32


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--batch=batch"], "only with --goal throughput"),
        (["--goal=throughput", "--batch=bach"], "did you mean 'batch'"),
        (["--goal=throughput", "--lossy"], "for the goal time"),
        (["--goal=throughput", "--rate=5"], "makes its own calls"),
    ],
)
def test_what_cannot_be_tuned_for_throughput_is_refused(tmp_path, capsys, words, cause):
    onnx.save(models.tiny(), tmp_path / "m.onnx")
    assert main(["tune", str(tmp_path / "m.onnx"), *words]) == 2 and cause in capsys.readouterr().err


@pytest.mark.slow
def test_a_tiny_model_serves_more_in_batches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ThroughputSearch, "_was_quiet", lambda *_: True)  # The gain is many times any noise.
    onnx.save(models.tiny(), "m.onnx")
    assert main(["tune", "m.onnx", "--goal=throughput", "--batch=batch", "--budget=15", "-o=r.json", *QUICK]) == 0
    assert json.loads(Path("r.json").read_text())["tuning"][0]["best"]["settings"]["dims"]["batch"] > 1
    assert main(["report", "r.json", "-o=r.html"]) == 0
