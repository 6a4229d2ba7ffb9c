"""Causes and rows, from fixed graphs and profiles."""

from pathlib import Path

import models
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import node, value
from onnx import helper
from project import measure

from pytest_ortperf.judge import differences as d
from pytest_ortperf.judge.attribution import PhaseGrowth, apportion, change_to_explain, exceeds_its_tolerance
from pytest_ortperf.judge.causes import LEAST_SHARE, Rank, Suspect, find_causes
from pytest_ortperf.judge.graph_differences import graph_differences
from pytest_ortperf.judge.model_causes import model_causes
from pytest_ortperf.judge.model_growth import Item, ModelChange, ModelSide, memory_shares, split_growth, time_shares
from pytest_ortperf.judge.profiles import NodeRun, operator_changes, totals
from pytest_ortperf.notes import Note
from pytest_ortperf.report.causes import describe
from pytest_ortperf.report.operators import kernel_changes
from pytest_ortperf.report.wording import lines_of, say
from pytest_ortperf.results import Check, OperatorChange
from pytest_ortperf.subjects.budget import budget_seconds
from pytest_ortperf.subjects.difference import operator_rows, remarks_on
from pytest_ortperf.subjects.outline import outlines_of
from pytest_ortperf.worker import messages as m

quick = settings(derandomize=True, max_examples=60, deadline=None)


def measured(before, after, verdict="regressed", metric="infer"):
    return Check(metric, verdict, "", after / before, value=after, against=before)


def outlines(before, after):
    return outlines_of([before, after], [Path(), Path()])


def differences(before, after):
    return [describe(each) for each in graph_differences(*outlines(before, after))]


def convolution(kernel=3, channels=8, exposed=False, scale=2, seed=0, outputs=("y",), **attributes):
    nodes = [node("Conv", ["x", "w"], ["c"], kernel_shape=[kernel] * 2, **attributes)]
    nodes.append(node("Resize", ["c", "", "s"], ["y"]))
    weights = [models.weight("w", channels, 1, kernel, kernel, seed=seed), models.constant("s", [1, scale], np.float32)]
    inputs = [value("x", [1, 1, 9, 9])]
    if exposed:
        inputs.append(value("w", [channels, 1, kernel, kernel]))
    return models.model(nodes, inputs, outputs, weights)


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({"seed": 1}, []),
        ({"group": 1, "auto_pad": "NOTSET", "strides": [1, 1], "pads": [0] * 4}, []),
        ({"strides": [2, 1]}, ["in 1 Conv node, strides went from unset to [2,1]"]),
        (
            {"kernel": 5},
            [
                "in 1 Conv node, kernel_shape went from [3,3] to [5,5] "
                "and the weights went from float[8,1,3,3] to float[8,1,5,5]"
            ],
        ),
        ({"channels": 9}, ["in 1 Conv node, the weights went from float[8,1,3,3] to float[9,1,3,3]"]),
        ({"scale": 4}, ["in 1 Resize node, input 3 went from [1,2] to [1,4]"]),
        ({"outputs": ["y", "c"]}, ["the graph has more outputs: c"]),
        (
            {"exposed": True},
            ["1 weight became inputs of the graph, so the runtime can no longer fold, fuse or pack them"],
        ),
    ],
)
def test_the_change_itself_is_found_and_a_default_is_none(change, found):
    assert differences(convolution(), convolution(**change)) == found


def stumps(trees, seed=0):
    arrays = {
        "nodes_treeids": [tree for tree in range(trees) for _ in range(3)],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"] * trees,
        "nodes_values": np.random.default_rng(seed).random(3 * trees).tolist(),
    }
    forest = node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", **arrays)
    return models.model([forest], [value("x", [1, 4])], ["y"])


def test_a_forest_is_told_in_trees():
    assert differences(stumps(40), stumps(40, seed=1)) == []
    assert differences(stumps(40), stumps(80)) == [
        "in 1 TreeEnsembleRegressor node, the number of trees went from 40 to 80"
    ]


def test_a_vocabulary_is_told_by_its_size_and_never_shown():
    def tokenizer(words):
        return models.model([node("Tokenizer", ["x"], ["y"], domain="other", vocab=words)], [value("x", [1])], ["y"])

    assert differences(tokenizer("secret words"), tokenizer("secret")) == [
        "in 1 Tokenizer node, vocab went from 12 to 6 bytes"
    ]


def branching(inside, width=256):
    weights = [models.weight("w", 256, width)]
    product = [node("MatMul", ["x", "w"], ["z"])]
    body = helper.make_graph(product, "body", [], [value("z", None)], weights if inside else [])
    other = helper.make_graph([node("Neg", ["x"], ["n"])], "other", [], [value("n", None)])
    branch = node("If", ["go"], ["y"], then_branch=body, else_branch=other)
    return models.model([branch], [value("x", [1, 256]), value("go", [], "bool")], ["y"], [] if inside else weights)


def test_weights_that_moved_into_a_subgraph_explain_memory_only_if_loading_grew():
    pair = outlines(branching(False), branching(True))
    found, sides = list(graph_differences(*pair)), [ModelSide(outline) for outline in pair]

    def causes(load_mb):
        phases = [PhaseGrowth("load", 10, load_mb), PhaseGrowth("infer", 10, 20)]
        shares = memory_shares(*sides, measured(10, 20, metric="ram"), phases)
        return list(map(describe, model_causes(ModelChange(found, *sides), shares)))

    assert causes(load_mb=20) == ["256.0 KB of weights moved into a subgraph"]
    assert causes(load_mb=10) == []
    assert "moved" not in " ".join(differences(branching(True), branching(True, width=512)))


def run(type, ms, inputs="a", outputs="a", name=""):
    return NodeRun(name, type, "CPU", 1, ms, 0, inputs, tuple(inputs.split()), tuple(outputs.split()))


def causes(found, before, after):
    sides = ModelSide(nodes=before), ModelSide(nodes=after)
    check = measured(sum(each.time_ms for each in before), sum(each.time_ms for each in after))
    return list(map(describe, model_causes(ModelChange(found, *sides), time_shares(*sides, check))))


def edited(type, *nodes):
    return d.NodesEdited(type, [d.Edit((d.NewValue(name, "1", "2"),), ((name, name),)) for name in nodes or ["size"]])


def test_of_added_nodes_only_those_that_cost_are_named():
    added = d.NodeCounts([d.Count("Tanh", 0, 2), d.Count("Sinh", 0, 1)])
    after = [run("MatMul", 5), run("Tanh", 0.01), run("Tanh", 0.01), run("Sinh", 3)]
    assert causes([added], [run("MatMul", 5)], after) == ["the graph has other nodes: Sinh 0 to 1"]


def test_a_harmless_edit_beside_added_nodes_of_its_type_is_no_cause():
    found = [
        edited("Conv"),
        d.NodeCounts([d.Count("Conv", 2, 3)]),
        d.OtherSetup(["a 1 to 2"]),
        d.OtherDeclaration("the opset", "13", "17"),
    ]
    after = [run("FusedConv", 5.2), run("FusedConv", 5.1), run("FusedConv", 5.1)]
    assert causes(found, [run("FusedConv", 5)] * 2, after) == ["the graph has other nodes: Conv 2 to 3"]


def test_of_two_edits_to_one_type_the_one_whose_node_grew_is_named():
    before = [run("Conv", 5, name="idle"), run("Conv", 5, name="busy")]
    after = [run("Conv", 5.1, name="idle"), run("Conv", 9, name="busy")]
    assert causes([edited("Conv", "idle", "busy")], before, after) == ["in 1 Conv node, busy went from 1 to 2"]


def test_a_fused_kernel_leads_back_to_its_node_and_what_all_nodes_underwent_is_left_out():
    def network(kernel, **padding):
        nodes = [node("Conv", ["x", "a"], ["c"], **padding), node("Relu", ["c"], ["r"])]
        nodes += [node("Conv", ["r", "b"], ["e"], **padding), node("Relu", ["e"], ["y"])]
        weights = [models.weight("a", 8, 8, 3, 3), models.weight("b", 8, 8, kernel, kernel)]
        return models.model(nodes, [value("x", [1, 8, 9, 9])], ["y"], weights)

    pair = outlines(network(3), network(7, auto_pad="VALID"))
    sides = [
        ModelSide(outline, [run("Conv", 1, name="r_nchwc"), run("Conv", ms, name="y_nchwc")])
        for outline, ms in zip(pair, (1, 4))
    ]
    (cause,) = model_causes(ModelChange(list(graph_differences(*pair)), *sides), time_shares(*sides, measured(2, 5)))
    assert describe(cause) == "in 1 Conv node, the weights went from float[8,8,3,3] to float[8,8,7,7]"


def test_an_edit_is_charged_with_the_work_that_its_larger_output_makes():
    before = [run("Split", 0.1, "text", "short"), run("Gather", 0.1, "big short", "few"), run("MatMul", 2, "few", "y")]
    after = [run("Split", 0.1, "text", "long"), run("Gather", 0.2, "small long", "many"), run("MatMul", 8, "many", "z")]
    assert causes([edited("Gather"), edited("Split")], before, after) == ["in 1 Split node, size went from 1 to 2"]


def test_a_fusion_is_named_and_not_an_edit_to_the_node_that_was_fused():
    before = [run("Add", 1), run("LayerNormalization", 1)]
    assert causes([edited("LayerNormalization")], before, [run("SkipLayerNormalization", 6)]) == [
        "the runtime fuses other nodes: SkipLayerNormalization 0 to 1, LayerNormalization 1 to 0"
    ]


def test_an_option_is_named_before_the_fusions_that_it_undid():
    after = [run("Erf", 2), run("Mul", 1)]
    assert causes([d.OtherSetup(["level all to off"])], [run("Gelu", 1)], after) == [
        "the setup changed: level all to off"
    ]


def test_if_an_edit_and_an_option_could_both_have_slowed_the_same_work_neither_is_named():
    found = [edited("Conv"), d.OtherSetup(["threads 4 to 1"])]
    assert causes(found, [run("Conv", 9), run("Pad", 1)], [run("Conv", 27), run("Pad", 3)]) == []
    assert causes(found, [run("Conv", 1), run("Pad", 9)], [run("Conv", 3), run("Pad", 27)]) == [
        "the setup changed: threads 4 to 1"
    ]


def test_a_difference_where_no_time_moved_is_no_cause_even_for_want_of_another():
    before, after = ([run("Gather", 0.01), run("MatMul", ms)] for ms in (2, 4))
    assert causes([edited("Gather"), d.OtherDeclaration("the opset", "13", "17")], before, after) == []


def test_without_a_profile_a_setup_is_named_only_if_nothing_else_changed():
    setup = Suspect(d.OtherSetup(["a 1 to 2"]), None, Rank.GLOBAL)
    assert [cause.suspect for cause in find_causes([setup], None)] == [setup]
    assert find_causes([setup, Suspect(edited("Conv"), frozenset(["here"]))], None) == []


@quick
@given(
    st.lists(st.tuples(st.none() | st.frozensets(st.integers(0, 5)), st.sampled_from(Rank)), max_size=6),
    st.dictionaries(st.integers(0, 5), st.floats(-2, 2)),
)
def test_no_cause_is_named_without_growth_at_its_place_and_none_is_counted_twice(suspects, shares):
    found = find_causes([Suspect(d.DenormalWeights(at), *each) for at, each in enumerate(suspects)], shares)
    assert sum(cause.share for cause in found) <= 1 + 1e-9
    for cause in found:
        places = cause.suspect.places
        assert places is None or sum(max(shares.get(place, 0), 0) for place in places) >= LEAST_SHARE


items = st.lists(st.builds(Item, st.sampled_from("AB"), st.integers(0, 2), st.floats(0, 9)), max_size=8)


@quick
@given(items, items)
def test_the_ways_of_growing_add_up_to_the_whole(before, after):
    whole = sum(item.cost for item in after) - sum(item.cost for item in before)
    assert sum(split_growth(before, after).values()) == pytest.approx(whole, abs=1e-6)
    assert not any(split_growth(before, before).values())


times = st.floats(0.01, 50)


@given(st.lists(st.tuples(times, times, st.booleans()), min_size=1, max_size=12), times, st.floats(1.05, 20))
def test_rows_add_up_to_the_measured_change_whatever_the_profiles_say(profiled, before, ratio):
    changes = [OperatorChange(str(at), 1, 1, old, new) for at, (old, new, _) in enumerate(profiled)]
    touched = [str(at) for at, row in enumerate(profiled) if row[2]]
    rows = apportion(changes, touched, measured(before, before * ratio), 4)
    assert sum(row.added_ms for row in rows) == pytest.approx(before * (ratio - 1), rel=0.051)
    assert len(rows) <= 5 and all(min(row.ms_before, row.ms_after) >= 0 for row in rows)


def profile(*rows):
    return [run(kind, ms, shapes, name=name) for name, kind, ms, shapes in rows]


def rows_and_remarks(before, after, check):
    model = ModelChange([], ModelSide(nodes=before), ModelSide(nodes=after))
    rows = operator_rows(operator_changes(totals(before), totals(after)), model, check)
    return rows, lines_of(remarks_on(rows, model))


def test_a_row_that_noise_could_explain_is_left_out():
    before = profile(("c", "Conv", 14, ""), ("p", "Pad", 6, ""))
    after = profile(("c", "Conv", 6.4, ""), ("p", "Pad", 3.4, ""), ("e", "Erf", 1.2, ""))
    rows, _ = rows_and_remarks(before, after, measured(10, 11))
    assert [(row.type, round(row.added_ms, 6)) for row in rows] == [("Erf", 1)]


def test_a_row_that_did_not_move_gets_no_share_of_what_the_profile_underrates():
    profiled = [OperatorChange("untouched", 0, 0, 10, 10.1), OperatorChange("planted", 0, 0, 0, 4)]
    (row,) = apportion(profiled, ["planted"], measured(10, 20), 4)
    assert (row.type, row.added_ms) == ("planted", pytest.approx(10))


def test_an_unchanged_graph_that_passes_shows_no_row():
    before, after = (profile(("c", "Conv", ms, ""), ("p", "Pad", 3, "")) for ms in (8, 4.07))
    assert rows_and_remarks(before, after, measured(11, 10.7, "pass")) == ([], [])
    assert change_to_explain([Check("infer", "pass", "", 0.99, 0.97, 1.01, 10.9, 11)]) is None


def test_a_node_grows_no_more_than_its_operator_and_its_old_shape_is_shown():
    before, after = (
        profile(("a", "MatMul", ms, f"{n}x8"), ("b", "MatMul", ms, f"{n}x8")) for ms, n in ((1, 50), (3, 60))
    )
    _, remarks = rows_and_remarks(before, after, measured(2, 2.4))
    assert remarks == ["node a and 1 like it (MatMul on 60x8, was 50x8): +0.4 ms"]
    assert causes([], [run("MatMul", 1, "50x8")], [run("MatMul", 3, "60x8")]) == [
        "its MatMul nodes get tensors of other shapes, or run more often"
    ]


def test_a_fused_operator_is_netted_against_its_plain_form():
    before, after = profile(("m", "MatMul", 5.9, "")), profile(("f", "FusedMatMul", 6, ""), ("s", "Sin", 4.4, ""))
    rows, remarks = rows_and_remarks(before, after, measured(5.9, 10.4))
    assert [row.type for row in rows] == ["Sin"] and remarks == ["node s (Sin): +4.5 ms"]


def test_a_model_that_was_fused_further_has_lost_no_fusion():
    before = {"LayerNormalization": (12, 1), "Add": (24, 1), "Gemm": (36, 5)}
    after = {"SkipLayerNormalization": (12, 2), "Attention": (6, 6), "Cast": (0, 0), "ReduceSum": (1, 0.1)}
    assert kernel_changes(operator_changes(before, after)) == []


@pytest.mark.parametrize("sleeps_met", [1, 2, 5])
def test_a_rare_wait_gets_the_whole_change_however_often_the_profile_met_it(sleeps_met):
    profiled = [OperatorChange("model.onnx", 0, 0, 0.2, 0.2), OperatorChange("app.py wait", 0, 0, 0.01, 2 * sleeps_met)]
    (row,) = apportion(profiled, [], measured(0.21, 4.21), 4)
    assert (row.type, row.added_ms) == ("app.py wait", pytest.approx(4))


@pytest.mark.parametrize(("before", "is_bad", "floor"), [(25, False, True), (250, True, False)])
def test_bisect_goes_by_the_floor_and_says_so(before, is_bad, floor):
    note = Note("method", via=[], pairs=3)
    check = Check("ram", "inconclusive", "", 1.08, 1.0, 1.2, before * 1.08, before, tolerance=0.05, note=note)
    assert exceeds_its_tolerance(check) == is_bad
    assert (
        "tolerance 5% or 4 MB, whichever is more" in say(Note("good_release", release="1.1.0", check=check))
    ) == floor


def test_an_explanation_has_as_long_as_its_verdict_took_or_five_seconds():
    assert (budget_seconds(0.4), budget_seconds(40)) == (5, 40)


def slower(world):
    world.record(20)
    world.save(30)


def test_a_profile_that_overruns_its_budget_is_stopped_and_the_verdict_stands(world, monkeypatch):
    slower(world)
    monkeypatch.setattr("pytest_ortperf.subjects.budget.budget_seconds", lambda verdict_seconds: 0)
    result = world.gate()
    assert result.verdict == "regressed" and "the search for a cause was stopped" in result.notes[-1]
    assert "changed: the graph has other nodes: MatMul 20 to 30" in result.explanation
    assert world.gate(profile=True).profile.operators


def test_with_a_profile_asked_for_the_look_at_the_allocator_has_no_time_limit_either(monkeypatch):
    monkeypatch.setattr("pytest_ortperf.subjects.budget.budget_seconds", lambda verdict_seconds: 0)
    result = measure(models.dense(), max_ram_mb=0.1, profile=True)
    assert result.verdict == "over-limit" and not any("was stopped" in note for note in result.notes)


@pytest.mark.parametrize("wanted", [False, True])
def test_a_fault_in_an_explanation_does_not_change_the_verdict(world, wanted):
    def fault(worker, request):
        if isinstance(request, m.EndProfile):
            raise KeyError("dur")

    slower(world)
    world.fault = fault
    result = world.gate(profile=wanted)
    assert (result.verdict, result.notes[-1]) == ("regressed", "could not be profiled: KeyError: 'dur'")
