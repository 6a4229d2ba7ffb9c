"""Each family's usual signature, and the overrides."""

import re

import models
import numpy as np
import pytest
from models import node, value
from onnx import TensorProto, helper
from project import measure, request, runtime_is_older_than

from pytest_ortperf.errors import OrtPerfError
from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.subjects.model.job import prepare
from pytest_ortperf.twins.making import make_twin
from pytest_ortperf.twins.refill import refill
from pytest_ortperf.workload.model import open_model

TEXT = "input_ids int64 batch,sequence; attention_mask int64 batch,sequence"
DECODER = (
    "input_ids int64 batch_size,sequence_length; attention_mask int64 batch_size,past_sequence_length + 1;"
    "position_ids int64 batch_size,sequence_length; past_key_values.0.key float batch_size,4,past_sequence_length,8"
)
SEQ2SEQ = (
    "input_ids int64 batch_size,decoder_sequence_length;"
    "encoder_attention_mask int64 batch_size,encoder_sequence_length;"
    "encoder_hidden_states float batch_size,encoder_sequence_length,32; use_cache_branch bool 1;"
    "past_key_values.0.decoder.key float batch_size,4,past_decoder_sequence_length,8;"
    "past_key_values.0.encoder.key float batch_size,4,encoder_sequence_length_out,8"
)
FAMILIES = {
    "bert": (TEXT + "; token_type_ids int64 batch,sequence", {}, "1x128 1x128=1 1x128=0"),
    "unnamed": (
        "input_ids:0 int32 unk__1,unk__2; attention_mask int32 -1,?",
        {"shapes": {"input_ids:0": (2, 9)}},
        "2x9 2x9=1",
    ),
    "fixed ids": ("input_ids int64 1,77; attention_mask int64 ?,?", {}, "1x77 1x77=1"),
    "prefill": (DECODER, {}, "1x128 1x128=1 1x128 1x4x0x8"),
    "decode": (DECODER, {"past": 20}, "1x1 1x21=1 1x1=20 1x4x20x8"),
    "chunked decode": (DECODER, {"past": 20, "dims": {"sequence_length": 4}}, "1x4 1x24=1 1x4 1x4x20x8"),
    "convolution state": (
        DECODER + "; past_conv.1 float batch_size,1024,3",
        {},
        "1x128 1x128=1 1x128 1x4x0x8 1x1024x3=0",
    ),
    "linear attention": (
        "past_key_values.1.conv_state float 4,batch_size,6144,3;"
        f"past_key_values.1.recurrent_state float batch_size,2,16,16; past_key_values.2.x float 1,99,3; {DECODER}",
        {},
        "4x1x6144x3=0 1x2x16x16=0 1x99x3 1x128 1x128=1 1x128 1x4x0x8",
    ),
    "streaming vad": ("input float ?,?; state float 2,?,128; sr int64 ", {}, "1x576 2x1x128=0 =16000"),
    "gpt2 stacked": ("input_ids int64 ?,?; past_0 float 2,?,12,?,64", {"past": 5}, "1x1 2x1x12x5x64"),
    "bart prefill": (SEQ2SEQ, {}, "1x128 1x128=1 1x128x32 1=0 1x4x0x8 1x4x128x8"),
    "bart decode": (
        SEQ2SEQ,
        {"past": 7, "dims": {"encoder_sequence_length": 50}},
        "1x1 1x50=1 1x50x32 1=1 1x4x7x8 1x4x50x8",
    ),
    "t5 whole": (TEXT + "; decoder_input_ids int64 batch,target", {"dims": {"target": 9}}, "1x128 1x128=1 1x9"),
    "whisper encoder": ("input_features float batch_size,feature_size,encoder_sequence_length", {}, "1x80x3000"),
    "whisper decoder": (
        "input_ids int64 b,n; encoder_hidden_states float b,encoder_sequence_length / 2,384",
        {},
        "1x128 1x1500x384",
    ),
    "nchw": ("data float N,3,?,?", {}, "1x3x224x224"),
    "nhwc": ("input_1 uint8 unk__0,unk__1,unk__2,3", {}, "1x224x224x3"),
    "vit": ("pixel_values float batch_size,num_channels,height,width", {}, "1x3x224x224"),
    "detr": (
        "pixel_values float b,3,?,?; pixel_mask int64 b,?,?",
        {"shapes": {"pixel_values": (1, 3, 64, 96)}},
        "1x3x64x96 1x64x96=1",
    ),
    "wav2vec": (
        "input_values float batch_size,sequence_length; attention_mask int64 batch_size,sequence_length",
        {},
        "1x16000 1x16000=1",
    ),
    "vad": (
        "input float ?,?; state float 2,?,128; sr int64 ",
        {"shapes": {"input": (4, 576)}},
        "4x576 2x4x128=0 =16000",
    ),
    "asr": ("audio_signal float b,80,time; length int64 b", {}, "1x80x128 1=128"),
    "tts": (
        "input int64 b,phonemes; input_lengths int64 b; speed float 1",
        {"dims": {"phonemes": 30}},
        "1x30 1=30 1=1",
    ),
    "unet": (
        "sample float batch,channels,height,width; timestep int64 ; encoder_hidden_states float batch,sequence,32",
        {},
        "1x4x64x64 =500 1x77x32",
    ),
    "vae decoder": ("latent_sample float batch,channels,height,width", {}, "1x4x64x64"),
    "vae encoder": ("sample float batch,channels,height,width", {}, "1x3x224x224"),
    "sam encoder": ("input_image float image_height,image_width,3", {}, "224x224x3"),
    "sam decoder": (
        "image_embeddings float 1,256,64,64; point_coords float 1,num_points,2; point_labels float 1,num_points;"
        "mask_input float 1,1,256,256; has_mask_input float 1; orig_im_size float 2",
        {},
        "1x256x64x64 1x2x2 1x2=1 1x1x256x256=0 1=0 2=224",
    ),
    "tabular": ("age float ?,1; city string ?,1; features double N,12", {}, "1x1 1x1 1x12"),
}


def with_signature(text):
    inputs = []
    for item in text.split(";"):
        name, element, dims = item.lstrip().split(" ", 2)
        inputs.append(value(name, [int(d) if re.fullmatch(r"-?\d+", d) else d for d in dims.split(",") if d], element))
    nodes = [node("Size", [item.name], [f"size{at}"]) for at, item in enumerate(inputs)]
    return models.model(nodes, inputs, [value(item.output[0], [], "int64") for item in nodes])


def workload(model, **settings):
    with workspace() as space:
        return prepare(model, request(**settings), space).workload


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gets_a_realistic_workload_that_runs(family):
    signature, settings, expected = FAMILIES[family]
    model = with_signature(signature)
    feed = workload(model, **settings).feeds[0]
    for port, wanted in zip(model.graph.input, expected.split(), strict=True):
        shape, _, only = wanted.partition("=")
        assert "x".join(map(str, feed[port.name].shape)) == shape, port.name
        assert not only or (feed[port.name] == int(only)).all(), port.name
    assert measure(model, **settings).error is None


def test_ids_stay_inside_their_table_and_length_inside_the_positions():
    nodes = [node("Reshape", ["input_ids", "flat"], ["ids"]), node("Gather", ["table", "ids"], ["y"])]
    weights = [
        models.weight("table", 7, 4),
        models.weight("position_embedding.weight", 77, 4),
        models.constant("flat", [-1]),
    ]
    ids = workload(models.model(nodes, [value("input_ids", ["b", "n"], "int64")], ["y"], weights)).feeds[0]["input_ids"]
    assert ids.shape == (1, 77) and set(ids.flat) == set(range(7))


@pytest.mark.parametrize(
    "step",
    [
        node("Concat", ["a", "b"], ["table"], axis=0),
        node("Transpose", ["turned"], ["table"]),
        node("Reshape", ["turned", "shape"], ["table"]),
        node("Mul", ["whole", "whole"], ["table"]),
    ],
    ids=lambda step: step.op_type,
)
def test_ids_stay_inside_a_table_that_an_operator_makes_and_inside_its_twin(tmp_path, step):
    weights = [models.weight(*each) for each in (("a", 4, 40), ("b", 3, 40), ("turned", 40, 7), ("whole", 7, 40))]
    nodes, ids = [step, node("Gather", ["table", "input_ids"], ["y"])], value("input_ids", ["b", "n"], "int64")
    model = models.model(nodes, [ids], ["y"], [*weights, models.constant("shape", [-1, 40])])
    assert set(workload(model).feeds[0]["input_ids"].flat) == set(range(7))
    opened = open_model(model, (), tmp_path / "model")
    assert refill(make_twin(opened, None), tmp_path, opened, None).facts == opened.facts


@pytest.mark.parametrize(("mask", "frames"), [("", 1500), ("; encoder_attention_mask int64 b,?", 128)])
def test_a_speech_decoder_hears_its_whole_window(mask, frames):
    model = with_signature("input_ids int64 b,n; encoder_hidden_states float b,encoder_sequence_length,8" + mask)
    model.graph.initializer.append(models.weight("decoder.embed_positions.weight", 448, 8))
    assert workload(model).feeds[0]["encoder_hidden_states"].shape == (1, frames, 8)


def test_a_style_vector_is_as_faint_as_real_ones():
    style = workload(with_signature("style float 1,256")).feeds[0]["style"]
    assert abs(style.mean()) < 0.03 and style.std() == pytest.approx(0.15, abs=0.02)


def lookup(place):
    """Seven rows, and a lookup in them that `pick` reaches by way of `place`."""
    gather = [
        node("Cast", ["which"], ["wide"], to=TensorProto.INT64),
        node("Gather", ["rows", "wide"], ["out"], axis=1),
    ]
    opsets, table = [helper.make_opsetid(*pair) for pair in (("", 17), ("test", 1))], models.weight("table", 2, 7)
    inner = helper.make_function("test", "Inner", ["rows", "which"], ["out"], gather, opsets)
    outer = helper.make_function(
        "test", "Outer", ["a", "b"], ["c"], [node("Inner", ["a", "b"], ["c"], domain="test")], opsets
    )
    kept = [node("Identity", [name], [f"{name}2"]) for name in ("go", "rows", "which")]
    ports = [("go", [], "bool"), ("rows", None, "float"), ("which", None, "int32")]
    body = helper.make_graph(
        kept + gather,
        "body",
        [value("i", [], "int64"), *(value(*port) for port in ports)],
        [*(value(f"{name}2", dims, kind) for name, dims, kind in ports), value("out", None)],
    )
    nodes = {
        "function": [node("Outer", ["table", "position_ids"], ["y"], domain="test")],
        "loop": [node("Loop", ["once", "", "table", "position_ids"], ["t", "p", "y"], body=body)],
        "input": [node("Gather", ["memory", "position_ids"], ["y"])],
    }[place]
    inputs = [value("memory", ["n", 3]), value("position_ids", [1, 99], "int32")]
    return models.model(nodes, inputs, ["y"], [table, models.constant("once", 1)], functions=[inner, outer])


@pytest.mark.parametrize("place", ["function", "loop", "input"])
def test_an_index_stays_in_range_wherever_the_lookup_is(place):
    assert set(workload(lookup(place), dims={"n": 7}).feeds[0]["position_ids"].flat) == set(range(7))
    assert measure(lookup(place), dims={"n": 7}).error is None


def test_the_advice_names_the_input_that_feeds_the_failing_node():
    nodes = [node("Add", ["pick", "far"], ["beyond"]), node("Gather", ["memory", "beyond"], ["y"], name="lookup")]
    inputs = [value("memory", ["n", 3]), value("pick", [1], "int64")]
    error = measure(models.model(nodes, inputs, ["y"], [models.constant("far", [500])])).error
    assert "The failing node is fed by 'pick'" in error and 'inputs={"pick": ...}' in error


def test_an_input_that_a_node_takes_twice_is_named_once():
    nodes = [node("Add", ["pick", "pick"], ["twice"]), node("Gather", ["memory", "twice"], ["y"], name="lookup")]
    model = models.model(nodes, [value("memory", [1, 3]), value("pick", [1], "int64")], ["y"])
    assert "The failing node is fed by 'pick'. " in measure(model).error


def test_an_empty_guess_is_never_timed_in_silence():
    first, second = measure(models.tiny(dims=[0, 4])).notes
    assert "input 'x' float32[0,4] is empty" in first and "all its outputs are empty" in second


def test_the_graph_tells_channels_and_conditions():
    conv = models.model([node("Conv", ["x", "w"], ["y"])], [value("x", None)], ["y"], [models.weight("w", 8, 5, 3, 3)])
    assert workload(conv).feeds[0]["x"].shape == (1, 5, 224, 224)
    assert 0.45 < workload(models.where()).feeds[0]["mask"].mean() < 0.55


def test_values_are_seeded_and_the_same_everywhere():
    assert (workload(models.tiny()).feeds[0]["x"] * 2**24).tolist() == [[13453335, 14179177, 16041465, 16298153]]
    assert workload(models.tiny(), seed=1).feeds[0]["x"].tolist() != workload(models.tiny()).feeds[0]["x"].tolist()


@pytest.mark.parametrize(
    "element", ["float16", "double", "bool", "string", "int8", "uint64", "bfloat16", "float8e4m3fn", "int4"]
)
def test_every_element_type_is_fed(element):
    narrow = element in ("bfloat16", "float8e4m3fn", "int4")
    if narrow and runtime_is_older_than(1, 24):
        pytest.skip("needs a newer runtime")
    nodes = [
        node("Cast", ["x"], ["y"], to=TensorProto.FLOAT),
        node("Cast", ["y"], ["z"], to=getattr(TensorProto, element.upper())),
    ]
    versions = {"opset": 21, "ir_version": 10} if narrow else {}
    model = models.model(nodes, [value("x", [3], element)], ["y", value("z", [3], element)], **versions)
    given = ["1", "0", "1"] if element == "string" else [1, 0, 1]
    assert measure(model, inputs={"x": given}).outputs["y"].tolist() == [1, 0, 1]
    assert workload(model).infos["x"].shape == [3]


def test_sequences_optionals_maps_and_no_input_at_all():
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, [1, 2])
    inputs = [
        helper.make_value_info("many", helper.make_sequence_type_proto(tensor)),
        helper.make_value_info("maybe", helper.make_optional_type_proto(tensor)),
    ]
    nodes = [
        node("ConcatFromSequence", ["many"], ["joined"], axis=0),
        node("OptionalHasElement", ["maybe"], ["has"]),
        node("ZipMap", ["joined"], ["maps"], domain="ai.onnx.ml", classlabels_int64s=[4, 5]),
    ]
    maps = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    model = models.model(
        nodes, inputs, [value("has", [], "bool"), helper.make_value_info("maps", helper.make_sequence_type_proto(maps))]
    )
    result = measure(model, validate=True)
    assert result.verdict == "pass" and result.outputs["has"] and list(result.outputs["maps"][2]) == [4, 5]
    assert not measure(model, inputs={"maybe": None}).outputs["has"]
    assert measure(models.model([node("RandomNormal", [], ["y"], shape=[2])], [], ["y"])).inputs == {}


def test_an_ort_file_runs_by_its_signature(tmp_path):
    measure(
        with_signature(TEXT), options={"optimized_model_filepath": tmp_path / "m.ort", "graph_optimization_level": 0}
    )
    assert measure(tmp_path / "m.ort", dims={"sequence": 9}).inputs["attention_mask"].shape == [1, 9]


def test_a_refused_guess_gives_the_line_to_paste_without_the_sizes_that_failed():
    model = models.model([node("Add", ["x", "w"], ["y"])], [value("x", [1, "n"])], ["y"], [models.weight("w", 5)])
    error = measure(model).error
    assert "x float32[1,64]: features" in error and 'shapes={"x": (1, ...)}' in error and 'dims={"n": ...}' in error
    assert measure(model, shapes={"x": (1, 5)}).error is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"dims": {"seq": 3}}, "unknown dimension 'seq'; did you mean 'sequence'? Valid: batch, sequence"),
        ({"shapes": {"ids": (1,)}}, "Valid: input_ids, attention_mask"),
        ({"inputs": {"inputids": 1}}, "did you mean 'input_ids'"),
        ({"shapes": {"input_ids": (1,)}}, "declared as (batch, sequence)"),
        ({"inputs": {"input_ids": [[1.5]]}}, "1.5 does not fit"),
        ({"inputs": {"input_ids": [[1], [1, 2]]}}, "not a regular array"),
        ({"inputs": {"input_ids": [["a"]]}}, "takes int64"),
        ({"inputs": "missing.npz"}, "inputs file not found"),
        ({"past": 3}, "key-value cache"),
    ],
)
def test_a_bad_override_is_refused(settings, cause):
    with pytest.raises(OrtPerfError, match=re.escape(cause)):
        workload(with_signature(TEXT), **settings)


def test_partial_inputs_are_converted_and_completed_for_each_set(tmp_path):
    np.savez(tmp_path / "in.npz", input_ids=np.ones((2, 5)))
    feeds = workload(with_signature(TEXT), inputs=[{"input_ids": [[1, 2, 3]]}, tmp_path / "in.npz"]).feeds
    assert [(feed["input_ids"].dtype, feed["attention_mask"].shape) for feed in feeds] == [
        ("int64", (1, 3)),
        ("int64", (2, 5)),
    ]


def test_a_decode_step_must_grow_the_cache():
    def decoder(*parts):
        inputs = [value("inputs_embeds", [1, "sequence", 8]), value("past_key_values.0.key", [1, "past_length", 8])]
        return models.model([node("Concat", parts, ["present.0.key"], axis=1)], inputs, ["present.0.key"])

    assert measure(decoder("past_key_values.0.key", "inputs_embeds"), past=6).error is None
    assert "should hold 7 tokens but holds 1" in measure(decoder("inputs_embeds"), past=6).error


def test_varying_work_and_values_that_are_not_finite_are_noted():
    nodes = [
        node("RandomUniform", [], ["r"], shape=[100_000]),
        node("Round", ["r"], ["b"]),
        node("NonZero", ["b"], ["at"]),
        node("Log", ["b"], ["y"]),
    ]
    notes = " ".join(measure(models.model(nodes, [], [value("at", None, "int64"), "y"]), warmup=6).notes)
    assert "work varies between calls" in notes and "'y' is not finite" in notes
