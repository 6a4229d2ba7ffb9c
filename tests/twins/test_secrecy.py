"""A twin holds nothing that its model learned."""

import lzma
import struct

import models
import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from models import node, value
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from project import request, runtime_is_older_than

from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.subjects.model.features import feature_reader
from pytest_ortperf.subjects.model.job import prepare
from pytest_ortperf.twins import ensembles
from pytest_ortperf.twins.making import make_twin
from pytest_ortperf.twins.refill import refill, work_depends_on_weights
from pytest_ortperf.workload import proto
from pytest_ortperf.workload.learned import is_conventional
from pytest_ortperf.workload.model import inspect

TEXT = "c7@example.invalid"
LISTS = {AttributeProto.FLOATS: "float", AttributeProto.INTS: "int64", AttributeProto.STRINGS: "string"}
SCALARS = {AttributeProto.FLOAT: "float", AttributeProto.INT: "int64", AttributeProto.STRING: "string"}
# By the specification's own words, these attributes hold parameters, labels, keys or patterns.
LEARNED_WORDS = """values value weights coefficients intercepts labels classlabels cats keys vocabulary default offset
    scale rho prob support_vectors kernel_params threshold splits hitrates pool stopwords pattern delimiter featureids
    _ids""".split()  # noqa: SIM905
SCHEMAS = [
    schema
    for schema in onnx.defs.get_all_schemas_with_history()
    if schema.domain == "ai.onnx.ml"
    or schema.name in ("Constant", "TfIdfVectorizer", "StringNormalizer", "RegexFullMatch", "StringSplit")
]
ATTRIBUTES = sorted(
    {
        (schema.domain, schema.name, name, int(attribute.type))
        for schema in SCHEMAS
        for name, attribute in schema.attributes.items()
        if any(word in name for word in LEARNED_WORDS) and "tracks" not in name and name != "sparse_value"
    }
    | {("acme.ops", "Custom", "anything", kind) for kind in (*LISTS, *SCALARS, AttributeProto.TENSOR)}
)
ELEMENTS = ["float", "double", "float16", "int16", "int32", "int64", "uint32", "uint64", "string"]


def marks(element, count, seed):
    rng = np.random.default_rng(seed)
    if element == "string":
        return np.array([f"{at}{TEXT}" for at in range(count)], object)
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, element.upper()))
    if dtype.kind == "f":
        found = rng.uniform(1100, 1900, count).astype(dtype)
        return np.where(found % 100 == 0, found + 1, found).astype(dtype)
    return (rng.integers(110, 300, count) * 100 + rng.integers(1, 99, count)).astype(dtype)


def tensor_of(values, typed, name="w"):
    if not typed:
        return numpy_helper.from_array(values, name)
    listed = [text.encode() for text in values] if values.dtype == object else values
    return helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape, listed)


def placed(nodes, weights, place):
    """A model that has them in its main graph, in a subgraph, in a function or in its training info."""
    inner = helper.make_graph(nodes, "inner", [], [], weights)
    if place == "subgraph":
        return models.model([node("If", ["go"], ["y"], then_branch=inner, else_branch=inner)], [], [])
    if place == "function":
        constants = [node("Constant", [], [weight.name], value=weight) for weight in weights]
        return models.model([], [], [], functions=[helper.make_function("test", "F", [], [], constants + nodes, [])])
    if place == "training":
        made = models.model([], [], [])
        made.training_info.add(algorithm=inner)
        return made
    return models.model(nodes, [], [], weights)


def assert_hidden(model, values, folder, **saving):
    """Neither the twin's bytes nor the model that is made from it has any of the values."""
    onnx.save(model, folder / "model.onnx", **saving)
    opened = inspect(folder / "model.onnx", "model")
    twin = make_twin(opened, None)
    stored = lzma.decompress(twin)
    assert TEXT.encode() not in stored
    if values.dtype == object:
        return
    skeleton = onnx.load_from_string(stored)
    seen = [numpy_helper.to_array(tensor) for _, tensor in proto.tensors(skeleton) if not tensor.doc_string]
    for attribute in proto.messages(skeleton, "AttributeProto"):
        seen.append(np.array([attribute.f, attribute.i, *attribute.floats, *attribute.ints]))
    assert not any(np.isin(values, each).any() for each in seen)
    assert not any(struct.pack("<f", number) in stored for number in values)
    # A made-up value may be a marked one by chance, but not twice in a row.
    assert sum(f"{number:g}".encode() in stored for number in set(values.tolist())) <= 1
    assert refill(twin, folder, opened, None).path.exists()


PLACES = st.sampled_from(["graph", "subgraph", "function", "training"])
COUNTS = st.sampled_from([1, 2, 8, 64, 65, 500])
IN_A_FOLDER = settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])


@IN_A_FOLDER
@given(
    st.sampled_from(ELEMENTS),
    COUNTS,
    st.sampled_from(["raw", "typed", "external", "sparse"]),
    st.sampled_from([("Add", 1), ("Gather", 0), ("Equal", 1), ("Greater", 1), ("Where", 1)]),
    PLACES,
    st.integers(0, 999),
)
def test_no_tensor_keeps_a_marked_value(tmp_path, element, count, storage, reader, place, seed):
    values = marks(element, count, seed)
    assume(element == "string" or not any(is_conventional(number, 4e-3) for number in values[:1].tolist()))
    tensor = tensor_of(values, storage == "typed")
    op_type, slot = reader
    nodes = [node(op_type, ["x", "x"][:slot] + ["w"] + ["x"] * (1 - slot), ["y"])]
    weights = [tensor]
    if storage == "sparse":
        positions = numpy_helper.from_array(np.sort(marks("int64", count, seed)))
        nodes.append(node("Constant", [], ["w"], sparse_value=helper.make_sparse_tensor(tensor, positions, [10**5])))
        weights = []
    saving = {"save_as_external_data": storage == "external" and place == "graph", "size_threshold": 0}
    assert_hidden(placed(nodes, weights, place), values, tmp_path, **saving)


@pytest.mark.parametrize("count", [1, 3, 200])
@pytest.mark.parametrize("place", ["subgraph", "function", "parameter", "default"])
def test_no_attribute_keeps_a_marked_value(tmp_path, place, count):
    for seed, (domain, op_type, name, kind) in enumerate(ATTRIBUTES):
        values = marks(LISTS.get(kind) or SCALARS.get(kind) or "double", 1 if kind in SCALARS else count, seed)
        if values.dtype != object and is_conventional(values[0].item()):
            continue
        held = values.item() if kind in SCALARS else values.tolist() if kind in LISTS else tensor_of(values, False)
        holder = node(op_type, ["x"], ["y"], domain=domain)
        if place in ("subgraph", "function"):
            holder.attribute.append(helper.make_attribute(name, held))
            model = placed([holder], [], place)
        else:
            holder.attribute.add(name=name, ref_attr_name="given", type=kind)
            function = helper.make_function("test", "F", ["x"], ["y"], [holder], [])
            call = node("F", ["x"], ["y"], domain="test")
            (call.attribute if place == "parameter" else function.attribute_proto).append(
                helper.make_attribute("given", held)
            )
            model = models.model([call], [], [], functions=[function])
        assert_hidden(model, values, tmp_path)


def test_no_annotation_is_kept(tmp_path):
    model = models.dense()
    model.functions.append(helper.make_function("test", "F", [], [], [node("Relu", [], [], alpha=1.0)], []))
    model.graph.quantization_annotation.add(tensor_name=TEXT)
    pending = [model]
    for message in pending:
        for field, held in message.ListFields():
            if field.message_type and field.name != "quantization_annotation":
                pending += [held] if field.has_presence else list(held)
        for name in set(message.DESCRIPTOR.fields_by_name) & {"doc_string", "denotation", "producer_name"}:
            setattr(message, name, TEXT)
        if "metadata_props" in message.DESCRIPTOR.fields_by_name:
            message.metadata_props.add(key=TEXT, value=TEXT)
    model.domain = model.graph.name = TEXT
    assert_hidden(model, np.array([TEXT], object), tmp_path)


def test_an_exact_twin_keeps_small_tensors_and_text(tmp_path):
    onnx.save(models.forest(), tmp_path / "model.onnx")
    assert b"churned" in lzma.decompress(make_twin(inspect(tmp_path / "model.onnx", "model"), None, exact=True))


def visits(model, rows):
    (ensemble,) = [each for each in onnx.load(model.path).graph.node if each.op_type.startswith("TreeEnsemble")]
    forest = ensembles.read_forest(ensemble, model.path.parent)
    return forest, np.bincount(np.concatenate([nodes for nodes, _ in forest.descend(rows)]))


def newest_forest():
    rng = np.random.default_rng(0)
    ensemble = node(
        "TreeEnsemble",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        tree_roots=[0],
        nodes_modes=numpy_helper.from_array(np.array([0, 3, 1], np.uint8)),
        nodes_featureids=[2, 0, 3],
        nodes_splits=numpy_helper.from_array(rng.random(3, "f")),
        nodes_truenodeids=[1, 2, 0],
        nodes_trueleafs=[0, 0, 1],
        nodes_falsenodeids=[1, 2, 3],
        nodes_falseleafs=[1, 1, 1],
        leaf_targetids=[0] * 4,
        leaf_weights=numpy_helper.from_array(rng.random(4, "f")),
    )
    made = models.model([ensemble], [value("x", ["rows", 4])], ["y"])
    made.opset_import[-1].version = 5
    return made


@pytest.mark.parametrize("make", [models.forest, newest_forest])
def test_rows_take_as_many_paths_through_a_forest_s_twin_with_other_splits(tmp_path, make):
    if make is newest_forest and runtime_is_older_than(1, 21):
        pytest.skip("needs a runtime that has TreeEnsemble")
    rows = np.random.default_rng(1).random((200, 4), "f")
    with workspace() as space:
        job = prepare(make(), request(inputs={"x": rows}), space)
        read_features = feature_reader(job, space)
        twin = refill(make_twin(job.model, read_features), tmp_path, job.model, read_features)
        own, own_visits = visits(job.model, rows)
        other, other_visits = visits(twin, rows)
    assert (own_visits == other_visits).all()
    assert not np.isin(own.thresholds, other.thresholds).any()


def branching(condition):
    branch = helper.make_graph([node("Identity", ["x"], ["z"])], "b", [], [value("z", None)])
    nodes = [*condition, node("If", ["go"], ["y"], then_branch=branch, else_branch=branch)]
    return models.model(
        [node("MatMul", ["x", "w"], ["h"]), *nodes], [value("x", [1, 9])], ["y"], [models.weight("w", 9, 9)]
    )


def branching_on_a_function(summary):
    """The weight on which the branch may depend is a constant inside the function."""
    nodes = [node("Constant", [], ["v"], value=models.weight("v", 9)), node("Mul", ["a", "v"], ["b"])]
    function = helper.make_function("test", "F", ["a"], ["c"], [*nodes, node(summary, ["b"], ["c"])], [])
    made = branching([node("F", ["x"], ["n"], domain="test"), node("Cast", ["n"], ["go"], to=TensorProto.BOOL)])
    made.functions.append(function)
    return made


@pytest.mark.parametrize(
    ("model", "depends"),
    [
        (models.dense(), False),
        (models.decoder(), False),
        (branching([node("Size", ["h"], ["n"]), node("Cast", ["n"], ["go"], to=TensorProto.BOOL)]), False),
        (branching([node("ReduceMax", ["h"], ["n"]), node("Cast", ["n"], ["go"], to=TensorProto.BOOL)]), True),
        (models.weight_dependent(), True),
        (branching_on_a_function("Size"), False),
        (branching_on_a_function("ReduceMax"), True),
    ],
)
def test_work_that_depends_on_weights_is_told_from_work_that_follows_shapes(tmp_path, model, depends):
    onnx.save(model, tmp_path / "model.onnx")
    opened = inspect(tmp_path / "model.onnx", "model")
    assert work_depends_on_weights(make_twin(opened, None), opened) == depends
