"""Each remedy with the real runtime: what it rewrites, and that the code to paste is what was measured."""

import ast
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import models
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import node, value, weight
from project import request, runtime_is_older_than

from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.judge import accuracy
from pytest_ortperf.judge.comparator import compare
from pytest_ortperf.report.wording import lines_of
from pytest_ortperf.settings import Settings
from pytest_ortperf.subjects.model.job import prepare
from pytest_ortperf.subjects.model.profiling import operator_shares
from pytest_ortperf.tuning import advice, remedies, targets
from pytest_ortperf.tuning.code import literal
from pytest_ortperf.tuning.remedies import REMEDIES, Adjustment, Situation
from pytest_ortperf.tuning.rewriting import NotTried
from pytest_ortperf.worker import rewrites, runtime
from pytest_ortperf.worker.last_layers import last_nodes
from pytest_ortperf.worker.messages import ModelSpec
from pytest_ortperf.workload.denormals import count_denormals
from pytest_ortperf.workload.model import inspect

OWN = {"disabled_optimizers": ["GeluFusionL2"], "execution_order": "priority_based", "logid": 'a "b"'}
OFF = {"enable_cpu_mem_arena": False, "enable_mem_pattern": False, "session.disable_prepacking": "1"}
OFF |= {"graph_optimization_level": "ORT_DISABLE_ALL", "execution_mode": "ORT_PARALLEL"}
OPERATORS = ["MatMul", "Conv", "Softmax", "MatMulNBits", "ReorderInput", *remedies._FUSIONS]


def every_adjustment(remedy):
    """In a situation in which everything is wrong, and in one in which nothing is."""
    found = {}
    for goal in remedy.goals:
        for wrong in (True, False):
            situation = Situation(goal, [2], 4, [OFF if wrong else {}], True, dict.fromkeys(OPERATORS, 0.2))
            flags = dict.fromkeys(["shapes_vary", "has_free_dims", "weights_are_inputs", "has_real_inputs"], True)
            situation = replace(situation, **flags, has_denormal_weights=wrong, other_providers=["cpu"])
            for each in remedy.adjustments(situation):
                while each:
                    found[each.label] = each
                    each = each.milder
    return list(found.values())


def transformer_block():
    """It has something for every tool."""
    denormal = models.constant("bias", [1e-40] * 64, np.float32)
    packed = [
        models.constant("packed", np.full((64, 2, 16), 0x79), np.uint8),
        models.constant("scales", [0.01] * 128, "f"),
    ]
    nodes = [
        node("MatMul", ["x", "w0"], ["a"]),
        node("Add", ["a", "bias"], ["b"]),
        node("Add", ["b", "x"], ["c"]),
        node("LayerNormalization", ["c", "scale", "shift"], ["d"]),
        node(
            "MatMulNBits", ["d", "packed", "scales"], ["e"], domain="com.microsoft", K=64, N=64, bits=4, block_size=32
        ),
        node("MatMul", ["d", "w1"], ["y"]),
    ]
    weights = [weight("w0", 64, 64), weight("w1", 64, 64), weight("scale", 64), weight("shift", 64), denormal, *packed]
    ports = [value("x", ["batch", 8, 64]), value("shift", [64])]
    model = models.model(nodes, ports, [value(name, ["batch", 8, 64]) for name in "ye"], weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def described(session):
    """All that the runtime tells of how a session was made."""
    options = session.get_session_options()
    names = [name for name, member in vars(type(options)).items() if isinstance(member, property)]
    found = {name: getattr(options, name) for name in names}
    assert "enable_mem_reuse" in found
    return found | {"inputs": [port.shape for port in session.get_inputs()], "providers": session.get_providers()}


@pytest.mark.parametrize(
    "remedy",
    [
        pytest.param(each, id=each.name, marks=[pytest.mark.slow] * any(a.tool for a in every_adjustment(each)))
        for each in REMEDIES
    ],
)
def test_the_code_to_paste_builds_the_session_that_was_measured(remedy, tmp_path, monkeypatch):
    if remedy.lossy and runtime_is_older_than(1, 20):
        pytest.skip("the tools of older releases do not take this model")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    onnx.save(transformer_block(), tmp_path / "m.onnx")
    made, create = [], onnxruntime.InferenceSession

    def recording(path, options, disabled_optimizers=None, **keywords):
        made.append((Path(path).read_bytes(), disabled_optimizers))
        return create(path, options, disabled_optimizers=disabled_optimizers, **keywords)

    monkeypatch.setattr(onnxruntime, "InferenceSession", recording)
    assert every_adjustment(remedy)
    for adjustment in every_adjustment(remedy):
        with workspace() as space:
            job = prepare(tmp_path / "m.onnx", request(options=OWN), space)
            tuned = targets.adjusted(job, [adjustment], "tuned", space)
            written = advice.keep(tuned, Path.cwd() / "kept") if adjustment.tool else None
            lines = lines_of(advice.code_for(tuned, targets.keywords(job, [adjustment]), written))
            names = {"onnxruntime": onnxruntime, "ortperf": lambda *call, **more: made.append((call, more))}
            exec("\n".join(line[2:] for line in lines if line.startswith("  ")), names)
            spec = tuned.load().spec
            measured, _ = runtime.create(spec, lambda taken: None)
            pasted, ((model,), keywords), own = made[-3:]
            assert pasted == own and "GeluFusionL2" in own[1] and described(names["session"]) == described(measured)
            for key in (key for key in spec.options if "." in key):
                assert names["options"].get_session_config_entry(key) == spec.options[key]
            for key, entry in spec.run_options.items():
                assert names["run_options"].get_run_config_entry(key) == entry
            assert names["session"].run(None, job.feeds()[0], names.get("run_options"))[0].shape == (1, 8, 64)
            in_the_test = prepare(model, request(**{"options": OWN} | keywords), space)
            assert (in_the_test.setup, in_the_test.model.digest) == (tuned.setup, tuned.model.digest)


@given(st.dictionaries(st.text(), st.lists(st.text() | st.sampled_from(["'", '"', "\\'", "\"'"]) | st.booleans())))
def test_a_value_in_the_code_to_paste_reads_back_as_itself(given_value):
    assert ast.literal_eval(literal(given_value)) == given_value


def rewritten(tmp_path, model, *tools, **keywords):
    onnx.save(model, path := str(tmp_path / "0.onnx"))
    for at, tool in enumerate(tools, 1):
        tool(ModelSpec(path, {}, 1, {}, False, {}), path := str(tmp_path / f"{at}.onnx"), [], **keywords)
    return onnx.load(path)


def kinds(graph):
    return [each.op_type for each in graph.node]


def looping():
    ports = [value("i", [], "int64"), value("on", [], "bool"), value("s", None)]
    nodes = [node("MatMul", ["s", "v"], ["a"]), node("MatMul", ["a", "w"], ["b"]), node("Identity", ["on"], ["go"])]
    body = onnx.helper.make_graph(
        nodes, "body", ports, [value("go", [], "bool"), value("b", None)], [weight("v", 8, 8)]
    )
    weights = [models.constant("trips", 2), models.constant("true", True, bool), weight("w", 8, 8)]
    return models.model([node("Loop", ["trips", "true", "x"], ["y"], body=body)], [value("x", [1, 8])], ["y"], weights)


@pytest.mark.parametrize(("spare", "quantised"), [(None, 2), (0, 1)])
def test_products_inside_a_loop_are_quantised(tmp_path, spare, quantised):
    model = rewritten(tmp_path, looping(), rewrites.quantise_products, spare=spare)
    assert kinds(model.graph.node[0].attribute[0].g).count("MatMulInteger") == quantised
    onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": np.ones((1, 8), "f")})


def test_weights_in_constant_nodes_are_quantised(tmp_path):
    nodes = [node("Constant", [], ["w"], value=weight("w", 8, 8)), node("MatMul", ["x", "w"], ["y"])]
    model = models.model(nodes, [value("x", [1, 8])], ["y"])
    assert "MatMulInteger" in kinds(rewritten(tmp_path, model, rewrites.quantise_products).graph)


@pytest.mark.parametrize("tool", [rewrites.quantise_products, rewrites.halve])
def test_a_fused_transformer_can_be_rewritten_again(tmp_path, tool):
    model = transformer_block()
    del model.graph.node[4], model.graph.output[1], model.graph.input[1], model.opset_import[-1]
    model = rewritten(tmp_path, model, rewrites.fuse_transformer, tool)
    assert "SkipLayerNormalization" in kinds(model.graph)
    onnxruntime.InferenceSession(model.SerializeToString())


def test_denormal_weights_are_zeroed_in_the_file_and_no_others(tmp_path):
    before = transformer_block()
    after = rewritten(tmp_path, before, rewrites.zero_denormal_weights)
    assert [count_denormals(inspect(tmp_path / f"{at}.onnx", "")) for at in range(2)] == [64, 0]
    assert [new.name for old, new in zip(before.graph.initializer, after.graph.initializer) if old != new] == ["bias"]


def test_each_head_has_its_own_last_layer():
    steps = [
        ("MatMul", "x", "stem"),
        ("Relu", "stem", "trunk"),
        ("MatMul", "trunk", "boxes"),
        ("MatMul", "trunk", "deep"),
    ]
    steps += [("MatMul", "deep", "logits"), ("Sigmoid", "logits", "scores")]
    graph = models.model([node(op, [read], [name], name=name) for op, read, name in steps], [], []).graph
    assert last_nodes(graph, 0) == ["boxes", "logits", "scores"]
    assert last_nodes(graph, 0.7) == ["boxes", "deep", "logits", "scores"]


def test_a_fusion_that_is_turned_off_is_gone_from_the_session(tmp_path):
    onnx.save(transformer_block(), tmp_path / "m.onnx")
    shares = {"SkipLayerNormalization": 0.2, "Attention": 0.5, "BiasGelu": 0.01}
    situation = Situation("time", [1], 1, [{}], shares=shares, operators_in_the_file=frozenset({"Attention"}))
    (candidate,) = (each for each in remedies.candidates_for(situation) if each.remedy.name == "fusion")
    with workspace() as space:
        job = prepare(tmp_path / "m.onnx", request(), space)
        sides = job, targets.adjusted(job, [candidate.adjustment], "", space)
        assert ["SkipLayerNormalization" in operator_shares(side, space) for side in sides] == [True, False]


@pytest.mark.slow
def test_a_tool_that_finds_nothing_to_change_says_so(tmp_path):
    with workspace() as space, pytest.raises(NotTried):
        job = prepare(models.attention(), request(), space)
        targets.adjusted(job, [Adjustment(tool="quantise_products")], "tuned", space)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
@pytest.mark.parametrize("tool", ["quantise_products", "halve"])
def test_a_model_in_the_hugging_face_cache_is_rewritten_for_an_interpreter_without_onnx(tmp_path, tool):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    for folder in (blobs, snapshot):
        folder.mkdir()
    onnx.save(models.dense(), blobs / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    for at, name in enumerate(["model.onnx", "model.onnx_data"]):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / f"digest{at}"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (site,) = tmp_path.glob("bare/lib/*/site-packages")
    for pattern in ("numpy*", "onnxruntime*"):
        for path in Path(np.__file__).parents[1].glob(pattern):
            (site / path.name).symlink_to(path)
    with workspace() as space:
        job = prepare(snapshot / "model.onnx", request(python=str(tmp_path / "bare/bin/python")), space)
        assert targets.adjusted(job, [Adjustment(tool=tool)], "tuned", space).model.weight_bytes < 0.6 * 2**19


@given(st.floats(1e-4, 0.5), st.floats(0.011, 1e6))
def test_the_limit_that_is_offered_would_be_kept(noise, fall):
    old = np.random.default_rng(0).normal(size=(4, 32))
    found = compare([({"y": old}, {"y": old + noise * old[::-1]})])
    for scores, settings in ((None, Settings(min_cosine=1)), ((fall, 0), Settings())):
        miss = accuracy.missed_limit(found, scores, True, settings)
        if miss and miss.enough is not None:
            looser = replace(settings, **{miss.setting: float(f"{miss.enough:.9g}")})
            assert accuracy.missed_limit(found, scores, True, looser) is None


def test_an_output_that_has_only_shrunk_misses_the_limit():
    found = compare([({"y": np.ones((4, 8))}, {"y": np.ones((4, 8)) / 10})])
    assert found["y"].cosine == 1 and accuracy.missed_limit(found, None, True, Settings())


@pytest.mark.slow
def test_a_detector_s_erased_scores_are_seen_and_the_milder_form_keeps_them():
    model = models.dense(6, 512, 128)
    heads = [node("MatMul", ["v6", "wb"], ["b"]), node("Sigmoid", ["b"], ["u"]), node("Mul", ["u", "size"], ["boxes"])]
    heads += [node("MatMul", ["v6", "ws"], ["s"]), node("Sigmoid", ["s"], ["scores"])]
    model.graph.node.extend([*heads, node("Concat", ["boxes", "scores"], ["y"], axis=1)])
    model.graph.initializer.extend([weight("wb", 512, 4), weight("ws", 512, 8), models.constant("size", [1280], "f")])
    model.graph.output[0].CopyFrom(value("y", None))
    feed = {"v0": np.random.default_rng(0).normal(size=(128, 512)).astype("f")}
    old = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]
    with workspace() as space:
        job = prepare(model, request(inputs=feed), space)
        whole, milder, _ = every_adjustment(next(each for each in REMEDIES if each.name == "int8-static"))
        parts = []
        for adjustment in (whole, milder):
            path = targets.adjusted(job, [adjustment], "tuned", space).model.path
            new = onnxruntime.InferenceSession(str(path)).run(None, feed)[0]
            parts.append(compare([({"y": old}, {"y": new})])["y"].part)
    assert parts == [f"'y' has become 0 in 1024 of 1536 values, which were up to {old[:, 4:].max():.2g} in size", ""]
