"""Providers, options and validation."""

import json
import os

import models
import numpy as np
import pytest
from project import measure, verdicts

from pytest_ortperf.backends.python import PythonBackend
from pytest_ortperf.judge.agreement import validation_check
from pytest_ortperf.judge.comparator import compare
from pytest_ortperf.settings.config_keys import check_config_keys
from pytest_ortperf.settings.setup import Setup
from pytest_ortperf.worker.messages import Hello


def test_a_missing_provider_is_an_error_unless_fallback_is_allowed():
    assert "QNNExecutionProvider is not in onnxruntime" in measure(models.tiny(), providers="Qnn").error
    result = measure(models.tiny(), providers=["qnn", "cpu"], allow_fallback=True)
    assert (result.verdict, result.provider) == ("pass", "cpu") and "fell back" in result.notes[0]


def test_a_provider_that_takes_no_node_has_fallen_back():
    import onnxruntime

    if "AzureExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs a provider that runs no ordinary node")
    assert "took no node" in measure(models.tiny(), providers="azure").error


def test_a_clobbered_install_is_named():
    hello = Hello(1, "onnxruntime", "1.20.0", ["CPUExecutionProvider"], ["onnxruntime", "onnxruntime-gpu"], [3, 11])
    (reason,) = PythonBackend("python").missing_providers(Setup({"CUDAExecutionProvider": {}}, 1), hello).values()
    assert "overwritten" in reason and "pip install onnxruntime-gpu" in reason


def test_a_library_that_is_no_provider_is_an_error(faulty_library):
    result = measure(models.tiny(), providers=("Mine", {"library": faulty_library}))
    assert result.verdict == "error" and "failed during load" in result.error


def test_a_misspelt_config_key_is_refused():
    error = measure(models.tiny(), options={"session.disable_prepackng": "1"}).error
    assert "did you mean 'session.disable_prepacking'?" in error
    assert measure(models.tiny(), options={"session.disable_prepacking": True, "enable_mem_pattern": False}).notes == []


def test_a_runtime_newer_than_the_list_of_keys_gets_a_note_instead():
    (note,) = check_config_keys(["session.disable_prepacking2"], "99.0.0")
    assert "did you mean 'session.disable_prepacking'?" in note


def test_static_shapes_let_the_runtime_fold_shape_arithmetic():
    nodes = [
        models.node("Shape", ["x"], ["s"]),
        models.node("ConstantOfShape", ["s"], ["c"]),
        models.node("Add", ["x", "c"], ["y"]),
    ]
    model = models.model(nodes, [models.value("x", ["batch", 4])], ["y"])
    kinds = [
        {op.type for op in measure(model, static_shapes=on, profile=True).profile.operators} for on in (False, True)
    ]
    assert "Shape" in kinds[0] and "Shape" not in kinds[1]


def test_io_binding_gives_the_same_outputs():
    result = measure(models.dense(), io_binding=True, validate=True)
    assert verdicts(result) == {"validate": "pass"} and result.outputs["v2"].shape == (32, 256)


def test_a_mismatch_names_the_output_its_share_and_the_first_values():
    result = measure(models.tiny("Abs"), models.tiny("Relu"), inputs={"x": [[1, -2, 3, 4]]}, validate=True)
    assert result.verdict == "error"
    assert (
        "'y': 1 of 4 values (25.0%) are wrong (rtol=0.001, atol=0.0001): [0, 1] is 2.0, not 0.0"
        in result.checks[0].message
    )


@pytest.mark.parametrize(
    ("actual", "given", "verdict"),
    [
        ([1.05, np.nan], {}, "error"),
        ([1.05, np.nan], {"rtol": 0.1}, "pass"),
        ([1, 0.0], {}, "error"),
        ([1.0], {}, "error"),
    ],
)
def test_validation_tolerances(actual, given, verdict):
    found = compare([({"y": np.array([1, np.nan])}, {"y": np.array(actual)})], given)
    assert validation_check(found, "it").verdict == verdict


def test_percentile_limits_ask_for_enough_runs_within_max_time():
    assert measure(models.tiny(), p99_ms=1e4).runs == 459
    assert "runs wanted" in measure(models.tiny(), min_runs=10**9, max_time=0.05).notes[0]


@pytest.mark.webgpu
def test_a_plugin_provider_runs_on_its_device_and_bound_calls_wait_for_it():
    import onnxruntime_ep_webgpu

    providers = ("WebGpuExecutionProvider", {"library": onnxruntime_ep_webgpu.get_library_path()})
    result = measure(models.dense(10), models.dense(1), providers=providers, io_binding=True)
    assert result.error is None
    assert (result.provider, result.cpu_nodes, verdicts(result)["infer"]) == ("webgpu", 0, "regressed")
    assert "wall time" in result.checks[0].message
    plain = measure(models.dense(10), providers=providers, validate=True)
    assert plain.verdict == "pass" and result.min_ms > plain.min_ms / 20  # without the wait, hundreds of times less


@pytest.mark.openvino
def test_openvino_is_recorded_gated_and_profiled(project):
    project.ini(providers="OpenVINO", python=os.environ["OPENVINO_PYTHON"])
    run = project.record(
        models.dense(2), "def test_model(ortperf): ortperf('model.onnx', validate={'atol': 0.1}, profile=True)"
    )
    assert (run.result["provider"], run.result["metrics"]["cpu_nodes"]) == ("openvino", 0)
    assert run.result["profile"]["operators"][0]["provider"] == "OpenVINOExecutionProvider"
    assert project.entries()[0]["runtime"]["package"] == "onnxruntime-openvino"

    model = models.dense(20)
    model.graph.node.append(models.node("Normalizer", ["v20"], ["y"], domain="ai.onnx.ml", norm="L1"))
    model.graph.output[0].name = "y"
    project.save(model)
    run = project.gate()
    assert verdicts(run.result)["infer"] == verdicts(run.result)["cpu_nodes"] == "regressed", json.dumps(
        run.result["checks"]
    )
    assert "nodes that changed provider: 1 Normalizer to cpu" in run.text
