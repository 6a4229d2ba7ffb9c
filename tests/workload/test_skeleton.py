"""A large model's graph is read without its weights."""

import models
import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_ortperf.workload.skeleton import read_skeleton


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(1, 5000), max_size=5))
def test_the_skeleton_and_its_file_give_back_the_model(tmp_path, sizes):
    weights = [models.weight(f"w{index}", size) for index, size in enumerate(sizes)]
    model = models.model([models.node("Relu", ["x"], ["y"])], [models.value("x", [1])], ["y"], weights)
    onnx.save(model, tmp_path / "m.onnx")
    data = (tmp_path / "m.onnx").read_bytes()

    skeleton = onnx.load_from_string(read_skeleton(tmp_path / "m.onnx"))
    for tensor in skeleton.graph.initializer:
        assert len(tensor.raw_data) < 4096
        if tensor.external_data:
            offset = int(tensor.external_data[1].value)
            tensor.raw_data = data[offset : offset + 4 * np.prod(tensor.dims)]
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    assert skeleton == model


@pytest.mark.parametrize("kept", [0.1, 0.5, 0.99])
def test_a_file_that_was_cut_short_is_refused(tmp_path, kept):
    data = models.dense(2).SerializeToString()
    (tmp_path / "m.onnx").write_bytes(data[: int(kept * len(data))])
    with pytest.raises((ValueError, IndexError)):
        read_skeleton(tmp_path / "m.onnx")
