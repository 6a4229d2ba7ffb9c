import lzma
from dataclasses import replace

import models
import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from models import node, value
from onnx import TensorProto, helper, numpy_helper
from project import request, runtime_is_older_than

from pytest_ortperf.errors import OrtPerfError
from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.subjects.model.job import prepare
from pytest_ortperf.subjects.model.proof import _optimised_otherwise
from pytest_ortperf.twins.archive import MOST_GRAPH_BYTES
from pytest_ortperf.twins.making import make_twin, structure
from pytest_ortperf.twins.refill import refill
from pytest_ortperf.workload import proto
from pytest_ortperf.workload.denormals import is_denormal
from pytest_ortperf.workload.model import Model, inspect


def twin_of(model, folder, **saving):
    onnx.save(model, folder / "model.onnx", **saving)
    return make_twin(inspect(folder / "model.onnx", "model"), None)


def refilled(twin, folder):
    (folder / "empty").touch()
    model = onnx.load(refill(twin, folder, Model(folder / "empty"), None).path)
    return {name: numpy_helper.to_array(tensor) for name, tensor in proto.tensors(model)}


@pytest.mark.parametrize("storage", ["raw", "typed", "external"])
@pytest.mark.parametrize(
    "element", ["float", "double", "float16", "bfloat16", "int8", "uint8", "int4", "uint4", "float8e4m3fn"]
)
def test_weights_of_every_type_are_replaced_by_others_in_their_range(tmp_path, element, storage):
    code = getattr(TensorProto, element.upper())
    values = np.random.default_rng(0).uniform(0, 7, (101, 99)).astype(helper.tensor_dtype_to_np_dtype(code))
    weights = [
        helper.make_tensor(name, code, values.shape, values.flatten())
        if storage == "typed"
        else numpy_helper.from_array(values, name)
        for name in "ab"
    ]
    twin = twin_of(models.model([], [], [], weights), tmp_path, save_as_external_data=storage == "external")
    assert len(lzma.decompress(twin)) < 600
    a, b = (array.astype(float) for array in refilled(twin, tmp_path).values())
    assert a.shape == values.shape and a.min() >= 0 and a.max() <= 7
    assert a.mean() == pytest.approx(values.astype(float).mean(), abs=0.5)
    assert (a != b).mean() > 0.5 and (a != values.astype(float)).mean() > 0.5


def test_weights_go_wherever_they_are_and_steering_values_stay(tmp_path):
    def secret(name):
        return node("Constant", [], [name], value=models.weight(name, 50, 50))

    body = helper.make_graph(
        [secret("in_subgraph")], "b", [], [value("in_subgraph", None)], [models.weight("deep", 99)]
    )
    function = helper.make_function("test", "F", [], ["in_function"], [secret("in_function")], [])
    listed = node("Constant", [], ["listed"], value_floats=[0.123456 + at for at in range(100)])
    kept = [
        models.constant("indices", range(100)),
        models.constant("narrow_indices", range(100), np.uint8),
        models.constant("zero_points", [128] * 100, np.uint8),
        models.constant("causal", np.tri(12), bool),
    ]
    nodes = [
        secret("in_node"),
        listed,
        node("If", ["go"], ["y"], then_branch=body, else_branch=body, doc_string="/home/me/train.py"),
        node("Cast", ["narrow_indices"], ["wide"], to=TensorProto.INT64),
        node("Gather", ["in_node", "wide"], ["z"]),
    ]
    twin = twin_of(models.model(nodes, [], [], kept, functions=[function]), tmp_path)
    assert b"/home/me" not in lzma.decompress(twin) and np.float32(7.123456).tobytes() not in lzma.decompress(twin)
    assert len(lzma.decompress(twin)) < 3000
    arrays = refilled(twin, tmp_path)
    for tensor in kept:
        assert (arrays[tensor.name] == numpy_helper.to_array(tensor)).all()
    assert all(arrays[name].std() > 0.01 for name in ("in_node", "in_subgraph", "in_function", "deep", "listed"))


def test_sparse_and_infinite_weights_do_not_become_constant(tmp_path):
    weights = [
        models.constant("rare", [0] * 999 + [5], np.float32),
        models.constant("mask", [0, -np.inf] * 99, np.float32),
    ]
    arrays = refilled(twin_of(models.model([], [], [], weights), tmp_path), tmp_path)
    assert arrays["rare"].max() > 0 == np.median(arrays["rare"]) and set(arrays["mask"]) == {0, -np.inf}


def with_denormals(share):
    model = models.dense(20, 64, "n")
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor).copy()
        values[np.random.default_rng(0).random(values.shape) < share] = 1e-40
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return model


@pytest.mark.parametrize("share", [0, 0.02, 0.6, 1])
def test_a_twin_keeps_the_share_of_denormal_weights(tmp_path, share):
    arrays = refilled(twin_of(with_denormals(share), tmp_path), tmp_path)
    assert is_denormal(np.stack(list(arrays.values()))).mean() == pytest.approx(share, rel=0.2)


def test_gained_denormals_are_named_with_the_option_that_flushes_them(world):
    onnx.save(with_denormals(0), world.folder / "model.onnx")
    world.update()
    twin = world.entry.twin
    onnx.save(with_denormals(0.1), world.folder / "model.onnx", save_as_external_data=True, location="w")
    assert "session.set_denormal_as_zero" in world.gate().notes[0]
    assert world.gate(options={"session.set_denormal_as_zero": 1}).notes == []
    world.update()
    assert world.entry.twin != twin and world.entry.model.denormals == pytest.approx(20 * 64 * 64 / 10, rel=0.1)


@pytest.mark.skipif(not hasattr(TensorProto, "FLOAT6E2M3"), reason="needs a newer onnx")
def test_six_bit_weights_are_removed(tmp_path):
    data = np.random.default_rng(0).bytes(7500)
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT6E2M3, dims=[100, 100], raw_data=data)
    assert len(twin_of(models.model([], [], [], [tensor]), tmp_path)) < 600


def test_structure_ignores_weight_values_only(tmp_path):
    same, retrained, deeper = (
        structure(twin_of(m, tmp_path), Model(tmp_path / "model.onnx"))
        for m in (models.dense(), models.dense(seed=1), models.dense(3))
    )
    assert same == retrained != deeper


def forged(**fields):
    return lzma.compress(models.model([], [], [], [TensorProto(name="w", data_type=1, **fields)]).SerializeToString())


@pytest.mark.parametrize(
    ("twin", "cause"),
    [
        (forged(dims=[2**40], doc_string='["external", [1, 2]]'), "would expand to"),
        (forged(dims=[-1], doc_string='["raw_data", [1]]'), "negative size"),
        (forged(dims=[9], doc_string='["raw_data", ["x"]]'), "recipe"),
        (forged(dims=[9], data_location=1, external_data=[{"key": "location", "value": "../x"}]), "names a file"),
        (lzma.compress(models.tiny("EPContext").SerializeToString()), "precompiled"),
        (lzma.compress(bytes(MOST_GRAPH_BYTES + 9), preset=0), "over the limit"),
        (b"not xz at all", "not a compressed model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_forged_twin_is_refused(tmp_path, twin, cause):
    with pytest.raises(OrtPerfError, match=cause):
        refilled(twin, tmp_path)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 120), st.binary(min_size=1, max_size=2))
def test_a_fuzzed_twin_is_refused_or_stays_in_its_folder(tmp_path, at, noise):
    plain = lzma.decompress(forged(dims=[9, 9], doc_string='["external", [0.5, 1, "inf"]]'))
    (tmp_path / "empty").touch()
    try:
        written = refill(
            lzma.compress(plain[:at] + noise + plain[at + len(noise) :], preset=0),
            tmp_path,
            Model(tmp_path / "empty"),
            None,
        )
    except OrtPerfError as error:
        assert "twin" in str(error)
    else:
        assert {path.name for path in written.path.parent.iterdir()} == {"empty", "twin.onnx", "weights.data"}


def quantised_per_channel(folder):
    channels, rng = 96, np.random.default_rng(0)
    scales = rng.uniform(0.001, 0.01, channels).astype("f")
    weights = [
        models.constant("w", rng.integers(-127, 127, (channels, channels, 3, 3)), np.int8),
        models.constant("b", rng.integers(-99, 99, channels), np.int32),
        *(models.constant(name, each, np.float32) for name, each in (("ws", scales), ("bs", scales / 8), ("s", 1 / 8))),
        *(models.constant(*each) for each in (("wz", [0] * channels, np.int8), ("z", 128, np.uint8))),
    ]
    nodes = [
        node("DequantizeLinear", ["x", "s", "z"], ["xf"]),
        node("DequantizeLinear", ["w", "ws", "wz"], ["wf"], axis=0),
        node("DequantizeLinear", ["b", "bs"], ["bf"], axis=0),
        node("Conv", ["xf", "wf", "bf"], ["yf"]),
        node("QuantizeLinear", ["yf", "s", "z"], ["y"]),
    ]
    ports = [value("x", [1, channels, 8, 8], "uint8")], [value("y", None, "uint8")]
    onnx.save(models.model(nodes, *ports, weights), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize("scales_drawn_apart", [False, True])
def test_a_twin_is_fused_as_its_model_is_or_the_operator_is_named(tmp_path, monkeypatch, scales_drawn_apart):
    if scales_drawn_apart:
        if runtime_is_older_than(1, 32):
            pytest.skip("needs a runtime that reads the scales")
        monkeypatch.setattr("pytest_ortperf.twins.making._match_bias_scales", lambda *_: None)
    with workspace() as space:
        job = prepare(quantised_per_channel(tmp_path), request(), space)
        twin = replace(job, model=refill(make_twin(job.model, None), space.new_folder(), job.model, None))
        found = _optimised_otherwise(twin, job, space)
    assert "does not fuse its Conv into QLinearConv" in found if scales_drawn_apart else found == ""


def routes(descriptor, goal, depth):
    """Every way that the format has from one kind of message down to another."""
    for field in (field for field in descriptor.fields if field.message_type and depth):
        yield from [[field]] * (field.message_type.name == goal)
        yield from ([field, *rest] for rest in routes(field.message_type, goal, depth - 1))


ROUTES = [route for goal in ("TensorProto", "NodeProto") for route in routes(onnx.ModelProto.DESCRIPTOR, goal, 6)]


@settings(max_examples=len(ROUTES), suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(ROUTES))
def test_no_field_can_hide_external_data_or_compiled_code(tmp_path, route):
    message = skeleton = models.tiny()
    for field in route:
        message = getattr(message, field.name) if field.has_presence else getattr(message, field.name).add()
    if isinstance(message, TensorProto):
        message.data_location = TensorProto.EXTERNAL
        message.external_data.add(key="location", value="elsewhere")
    else:
        message.op_type = "EPContext"
    with pytest.raises(OrtPerfError, match=r"names a file|precompiled"):
        refilled(lzma.compress(skeleton.SerializeToString(), preset=0), tmp_path)
