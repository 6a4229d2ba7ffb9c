"""Real public models."""

import pytest
from corpus import SETTINGS, path_of
from project import measure, verdicts

pytestmark = pytest.mark.corpus


def shapes(result):
    assert result.error is None
    return {name: info.shape for name, info in result.inputs.items()}


@pytest.mark.parametrize("name", ["minilm.onnx", "minilm_q8.onnx"])
def test_minilm_gets_a_real_sentence_and_names_a_length_too_long(name):
    result = measure(path_of(name))
    assert list(shapes(result).values()) == [[1, 128]] * 3
    assert [why in info.why for why, info in zip(["30522 rows", "all 1", "all 0"], result.inputs.values())] == [
        True
    ] * 3
    assert "sequence_length=513" in measure(path_of(name), dims={"sequence_length": 513}).error


def test_ocr_models_get_an_image_or_the_line_to_paste():
    assert shapes(measure(path_of("ocr_det.onnx"))) == {"x": [1, 3, 224, 224]}
    assert 'shapes={"x": (1, 3, ..., ...)}' in measure(path_of("ocr_rec.onnx")).error
    assert measure(path_of("ocr_rec.onnx"), **SETTINGS["ocr_rec.onnx"]).verdict == "pass"


def test_silero_gets_its_rate_and_state():
    result = measure(path_of("silero_vad.onnx"), shapes={"input": (2, 576)})
    assert shapes(result) == {"input": [2, 576], "state": [2, 2, 128], "sr": []} and "16000" in result.inputs["sr"].why
    assert shapes(measure(path_of("silero_vad.onnx")))["input"] == [1, 576]


def test_silero_streams_and_moonshine_generates():
    streamed = measure(path_of("silero_vad.onnx"), feedback={"stateN": "state"})
    assert streamed.verdict == "pass"
    assert (
        measure(path_of("moonshine_dec_merged.ort"), generate=8, dims={"decoder_sequence_length": 1}).tokens_per_s > 0
    )


def test_piper_is_steady_unless_given_noise():
    result = measure(path_of("piper.onnx"), dims={"phonemes": 40})
    assert "40" in result.inputs["input_lengths"].why and result.notes == []
    noisy = measure(path_of("piper.onnx"), dims={"phonemes": 40}, inputs={"scales": [0.667, 1, 0.8]}, warmup=8)
    assert "varies" in noisy.notes[0]


def test_moonshine_prefills_and_decodes():
    path = path_of("moonshine_dec_merged.ort")
    assert "False" in measure(path).inputs["use_cache_branch"].why
    step = measure(path, past=9, dims={"encoder_sequence_length": 82})
    assert "True" in step.inputs["use_cache_branch"].why and step.outputs["present.0.decoder.key"].shape[2] == 10
    assert "encoder_sequence_length=400" in measure(path, dims={"encoder_sequence_length": 400}).error


@pytest.mark.parametrize(("name", "fed"), [("logreg_iris.onnx", 1), ("sequence1.onnx", 3), ("light_resnet50.onnx", 1)])
def test_small_models_need_no_settings(name, fed):
    assert len(shapes(measure(path_of(name)))) == fed


@pytest.mark.parametrize("name", ["minilm.onnx", "ocr_det.onnx"])
def test_a_real_model_is_recorded_passes_unchanged_and_does_not_leak(project, name):
    project.tests(f"def test_model(ortperf): ortperf({str(path_of(name))!r})")
    project.update().assert_outcomes(passed=1)
    assert project.gate().result["verdict"] == "pass"
    assert verdicts(measure(path_of(name), max_leak_mb=5, max_time=10)) == {"max_leak_mb": "pass"}


def test_a_twin_of_piper_is_rejected(project):
    project.tests(f"def test_model(ortperf): ortperf({str(path_of('piper.onnx'))!r}, dims={{'phonemes': 20}})")
    project.update()
    assert "not faithful" in project.entries()[0]["no_twin"]
