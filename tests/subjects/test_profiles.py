import csv
import json

import models
import pytest
from models import node, value
from onnx import helper
from project import measure

from pytest_ortperf.judge.profiles import NodeRun, moved_nodes, operator_changes
from pytest_ortperf.measure.trace import merge_openvino, operators
from pytest_ortperf.report import operators as explain
from pytest_ortperf.results import Operator

MB = 2**20


def test_the_peak_is_the_one_worked_out_on_paper():
    """While `sum` runs: x (1 MB), a (4), b (8), c (16) and w (1/4). `view` and `relu` share a's buffer."""
    nodes = [
        node("Expand", ["x", "four"], ["grown"], name="a"),
        node("Relu", ["grown"], ["a"], name="relu"),
        node("Reshape", ["a", "split"], ["view"], name="view"),
        node("Concat", ["view", "view"], ["b"], name="b", axis=0),
        node("Concat", ["b", "view", "view"], ["c"], name="sum", axis=0),
        node("ReduceMax", ["c"], ["m"], name="max"),
        node("Mul", ["m", "w"], ["y"], name="scale"),
    ]
    weights = [models.constant("four", [4, 1]), models.constant("split", [4, 512, 512]), models.weight("w", 2**16)]
    model = models.model(nodes, [value("x", [1, 2**18])], ["y"], weights)
    peak = measure(model, profile=True, options={"graph_optimization_level": "off"}).profile.peak
    assert peak.node == "sum"
    assert [(tensor.name, tensor.kind, tensor.bytes / MB) for tensor in peak.tensors[:5]] == [
        ("c", "activation", 16),
        ("b", "activation", 8),
        ("view", "activation", 4),
        ("x", "input", 1),
        ("w", "weight", 0.25),
    ]
    assert peak.activation_bytes == 29 * MB
    if peak.arena_in_use_bytes is not None:  # from onnxruntime 1.28; the input is the caller's, not the arena's
        assert peak.arena_in_use_bytes == pytest.approx(28 * MB, rel=0.02)
        assert peak.arena_held_bytes >= peak.arena_in_use_bytes


def test_a_subgraph_is_not_counted_twice():
    body = helper.make_graph([node("MatMul", ["x", "x"], ["z"], name="inner")], "body", [], [value("z", None)])
    branch = node("If", ["go"], ["y"], then_branch=body, else_branch=body)
    model = models.model([branch], [value("x", [400, 400]), value("go", [], "bool")], ["y"])
    first, second = measure(model, profile=True).profile.operators
    assert (first.type, second.type) == ("MatMul", "If") and first.share > 0.6


def test_a_lost_fusion_is_named():
    def gelu_like(extra):
        nodes = [
            node("Sigmoid", ["x"], ["s"]),
            *extra,
            node("Mul", ["x", extra[-1].output[0] if extra else "s"], ["y"]),
        ]
        return models.model(nodes, [value("x", [100_000])], ["y"])

    result = measure(
        gelu_like([node("Erf", [f"s{'_' * at}"], [f"s{'_' * (at + 1)}"]) for at in range(12)]), gelu_like([])
    )
    assert result.operator_changes[0].type == "Erf"
    assert "fusions lost: QuickGelu 1 to 0" in result.explanation and len(result.explanation) <= 10


@pytest.mark.slow
def test_a_start_up_regression_names_its_phase(faulty_library, monkeypatch):
    monkeypatch.setenv("FAULT", "slow-start")
    options = {"custom_op_libraries": faulty_library}
    result = measure(
        models.faulty(), models.tiny(dims=[1]), options=options, startup_tolerance="100%", tolerance="900%"
    )
    assert any(line.startswith("start-up grew in compile") for line in result.explanation)


def test_a_passing_measurement_pays_for_no_profile(monkeypatch):
    monkeypatch.setattr("pytest_ortperf.subjects.model.explanation.take_profiles", None)
    assert measure(models.tiny(), max_ram_mb=900).profile is None


def test_profile_files_stay_inside_their_folder(project):
    project.save(models.dense())
    project.tests("def test_model(ortperf): ortperf('model.onnx', name='../../up')")
    project.gate("--ortperf-profile=out", "--ortperf-no-fail-unchecked").assert_outcomes(passed=1)
    memory, operators, trace = sorted((project.path / "out").iterdir())
    assert {row["node"] for row in csv.DictReader(operators.read_text().splitlines())} == {"layer0", "layer1"}
    assert memory.read_text().startswith("name,kind,producer,shape,type,bytes,percent")
    assert "model_run" in trace.read_text()


def test_a_profile_that_a_full_disk_cut_short_is_a_note_on_an_update(world, monkeypatch):
    monkeypatch.setattr("scripted.json.dumps", lambda events, dumps=json.dumps, **more: dumps(events, **more)[:-9])
    world.save(2)
    outcome = world.outcome(request={"update": True})
    assert outcome.update and "temporary folder full" in outcome.result.notes[0]


def test_added_conversions_and_moved_nodes_are_named():
    changes = operator_changes({"Conv": (2, 5.0)}, {"Conv": (2, 5.0), "MemcpyToHost": (3, 1.0)})
    assert explain.kernel_changes(changes) == ["conversions and copies added: MemcpyToHost 0 to 3"]
    before, after = ([Operator("n", "Pad", f"{name}ExecutionProvider", 1, 1, 1)] for name in ("CUDA", "CPU"))
    assert explain.provider_changes(moved_nodes(before, after)) == ["nodes that changed provider: 1 Pad to cpu"]


def test_openvino_layers_replace_their_partition(tmp_path):
    """The counters are fakes: no OpenVINO build at hand gives any."""
    nodes = [NodeRun("p", "Partition", "OpenVINOExecutionProvider", 1, 9, 0), NodeRun("n", "Pad", "CPU", 1, 1, 0)]
    assert merge_openvino(nodes, [], tmp_path) is None
    event = {
        "cat": "Kernel",
        "name": "c1",
        "dur": 3000,
        "args": {"ov_status": "EXECUTED", "ov_node_type": "Convolution"},
    }
    from_trace = merge_openvino(nodes, [event], tmp_path)
    rows = (
        "Layer Name,Status,Layer Type,Real Time (us),Exec Type\nc1,EXECUTED,Convolution,3000,jit\nr,NOT_RUN,Relu,0,\n"
    )
    (tmp_path / "a_perf_count.csv").write_text(rows)
    assert merge_openvino(nodes, [], tmp_path) == from_trace
    assert [(op.node, op.share) for op in operators(from_trace)] == [("c1", 0.75), ("n", 0.25)]
