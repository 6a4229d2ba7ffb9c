import pytest


@pytest.mark.ortperf(max_ram_mb=100)
def test_classifier(ortperf):
    ortperf("classifier.onnx")


@pytest.mark.parametrize("length", [64, 512])
def test_attention(ortperf, length):
    result = ortperf("attention.onnx", dims={"sequence_length": length})
    assert result.inputs["input_ids"].shape == [1, length]


@pytest.mark.ortperf(min_tokens_per_s=100, first_token_ms=200)
def test_decoder(ortperf):
    result = ortperf("decoder.onnx", generate=32)
    assert result.token_kb == 0.5
