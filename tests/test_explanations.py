"""Causes and rows, from fixed graphs and profiles."""

from pathlib import Path

import models
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import node, value

from pytest_ortperf.judge.attribution import apportion, change_to_explain
from pytest_ortperf.judge.causes import Cause, graph_causes, likeliest
from pytest_ortperf.judge.profiles import operator_changes, totals
from pytest_ortperf.report.costs import shared_out
from pytest_ortperf.report.operators import graph_changes
from pytest_ortperf.results import Check, Operator, OperatorChange
from pytest_ortperf.subjects.difference import difference
from pytest_ortperf.worker.messages import Cost
from pytest_ortperf.workload.outline import outline_of


def measured(before, after, verdict="regressed"):
    return Check("infer", verdict, "", after / before, value=after, against=before)


def profile(*rows):
    return [Operator(name, kind, "CPU", 1, ms, 0, shapes) for name, kind, ms, shapes in rows]


def explained(before, after, check):
    return difference(operator_changes(totals(before), totals(after)), (before, after), [], check)


def convolution(kernel=3, channels=8, exposed=False, scale=2, seed=0, outputs=("y",)):
    nodes = [node("Conv", ["x", "w"], ["c"], kernel_shape=[kernel] * 2), node("Resize", ["c", "", "s"], ["y"])]
    weights = [models.weight("w", channels, 1, kernel, kernel, seed=seed), models.constant("s", [1, scale], np.float32)]
    inputs = [value("x", [1, 1, 9, 9]), *[value("w", [channels, 1, kernel, kernel])] * exposed]
    return outline_of(models.model(nodes, inputs, outputs, weights), Path())


@pytest.mark.parametrize(
    ("change", "causes"),
    [
        ({"seed": 1}, []),
        ({"kernel": 5}, ["in 1 Conv node, kernel_shape went from [3,3] to [5,5]"]),
        ({"channels": 9}, ["in 1 Conv node, input 2 went from float[8,1,3,3] to float[9,1,3,3]"]),
        ({"scale": 4}, ["in 1 Resize node, input 3 went from [1,2] to [1,4]"]),
        ({"outputs": ["y", "c"]}, ["the graph has more outputs: c"]),
        (
            {"exposed": True},
            ["1 weight became inputs of the graph, so the runtime can no longer fold, fuse or pack them"],
        ),
    ],
)
def test_the_change_itself_is_named(change, causes):
    assert [cause.text for cause in graph_causes(convolution(), convolution(**change))] == causes


def test_of_several_changes_those_are_named_whose_operators_grew():
    causes = [
        Cause("epsilon", frozenset(["Norm"])),
        Cause("opset", fallback=True),
        Cause("kernel", frozenset(["Conv"])),
    ]
    assert likeliest(causes, [OperatorChange("FusedConv", 1, 1, 1, 2)]) == ["kernel"]
    assert likeliest(causes[1:2], []) == ["opset"]


times = st.floats(0.01, 50)


@given(st.lists(st.tuples(times, times, st.booleans()), min_size=1, max_size=12), times, st.floats(1.05, 20))
def test_rows_add_up_to_the_measured_change_whatever_the_profiles_say(profiled, before, ratio):
    changes = [OperatorChange(str(at), 1, 1, old, new) for at, (old, new, _) in enumerate(profiled)]
    touched = [str(at) for at, row in enumerate(profiled) if row[2]]
    rows = apportion(changes, touched, measured(before, before * ratio), 4)
    assert sum(row.added_ms for row in rows) == pytest.approx(before * (ratio - 1), rel=0.051)
    assert len(rows) <= 5 and all(min(row.ms_before, row.ms_after) >= 0 for row in rows)


def test_a_row_that_noise_could_explain_is_left_out():
    before = profile(("c", "Conv", 14, ""), ("p", "Pad", 6, ""))
    after = profile(("c", "Conv", 6.4, ""), ("p", "Pad", 3.4, ""), ("e", "Erf", 1.2, ""))
    assert [(row.type, round(row.added_ms, 6)) for row in explained(before, after, measured(10, 11)).rows] == [
        ("Erf", 1)
    ]


def test_an_unchanged_graph_that_passes_shows_no_row():
    before, after = (profile(("c", "Conv", ms, ""), ("p", "Pad", 3, "")) for ms in (8, 4.07))
    assert explained(before, after, measured(11, 10.7, "pass")).rows == []
    assert change_to_explain([Check("infer", "pass", "", 0.99, 0.97, 1.01, 10.9, 11)]) is None


def test_a_node_grows_no_more_than_its_operator_and_its_old_shape_is_shown():
    before, after = (
        profile(("a", "MatMul", ms, f"{n}x8"), ("b", "MatMul", ms, f"{n}x8")) for ms, n in ((1, 50), (3, 60))
    )
    found = explained(before, after, measured(2, 2.4))
    assert found.remarks == ["node a and 1 like it (MatMul on 60x8, was 50x8): +0.4 ms"]
    assert found.causes == ["the graph is the same, but its MatMul nodes are given other work"]


def test_a_fused_operator_is_netted_against_its_plain_form():
    before, after = profile(("m", "MatMul", 5.9, "")), profile(("f", "FusedMatMul", 6, ""), ("s", "Sin", 4.4, ""))
    found = explained(before, after, measured(5.9, 10.4))
    assert [row.type for row in found.rows] == ["Sin"] and found.remarks == ["node s (Sin): +4.5 ms"]


def test_a_model_that_was_fused_further_has_lost_no_fusion():
    before = {"LayerNormalization": (12, 1), "Add": (24, 1), "Gemm": (36, 5)}
    after = {"SkipLayerNormalization": (12, 2), "Attention": (6, 6), "Cast": (0, 0), "ReduceSum": (1, 0.1)}
    assert graph_changes(operator_changes(before, after)) == []


@pytest.mark.parametrize("sleeps_met", [1, 2, 5])
def test_a_rare_wait_gets_the_whole_change_however_often_the_profile_met_it(sleeps_met):
    before, after = ([Cost("model.onnx", 0.2, 1), Cost("app.py wait", ms)] for ms in (0.01, 2 * sleeps_met))
    (row,) = shared_out(before, after, measured(0.21, 4.21), 4)
    assert (row.type, row.added_ms) == ("app.py wait", pytest.approx(4))
