"""The real onnxruntime-web in a real Chromium."""

import contextlib
import re
import threading
from pathlib import Path

import models
import numpy as np
import onnx
import psutil
import pytest
from corpus import SETTINGS, path_of
from host.test_faults import ended, eventually
from models import node, value
from project import measure, verdicts

from pytest_ortperf.backends.web_options import PROVIDER_OPTIONS, SESSION_OPTIONS

pytestmark = pytest.mark.browser
WEB = Path(__file__).parents[2] / "node_modules/onnxruntime-web"
IN_BROWSER = {"browser": "chromium", "web_runtime": WEB, "web_bundle": "wasm"}  # the bundle that compiles soonest
SOFTWARE = "--enable-unsafe-webgpu --use-webgpu-adapter=swiftshader --use-angle=swiftshader"
ON_WEBGPU = IN_BROWSER | {
    "providers": ("webgpu", {"preferredLayout": "NHWC"}),
    "browser_args": SOFTWARE,
    "web_bundle": None,
}


def test_quick_a_slower_model_fails_with_its_operator_named():
    result = measure(models.unary("Abs", *["Erf"] * 12), models.unary("Abs"), **IN_BROWSER)
    assert (result.verdict, result.provider, result.operator_changes[0].type) == ("regressed", "chromium:wasm", "Erf")
    assert list(result.memory) == ["load", "compile", "infer"] and "onnxruntime-web" in result.runtime


def test_the_browser_s_compiler_is_not_counted_as_the_model_s_memory():
    """The compiler takes about 100 MB while it optimises the default bundle, and this model has 5 MB."""
    result = measure(models.dense(20, 256, 64), **IN_BROWSER | {"web_bundle": "default"})
    assert result.ram_mb < 80


def test_a_model_with_external_data_is_recorded_and_gated_by_its_twin_under_xdist(project):
    def save(depth):
        (project.path / "w.bin").unlink(missing_ok=True)
        project.save(models.dense(depth, 512, 8), save_as_external_data=True, location="w.bin")

    project.ini(**IN_BROWSER)
    project.tests()
    save(2)
    project.update()
    assert project.entries()[0]["provider"] == "chromium:wasm" and project.entries()[0]["twin"]
    run = project.gate("--ortperf-profile=out")
    assert (run.result["verdict"], run.result["reference"]) == ("pass", "unchanged")
    assert "layer0,MatMul" in next(project.path.glob("out/*.operators.csv")).read_text()

    project.edit(lambda entry: entry["runtime"].update(browser="chromium 1.0"))
    save(16)
    result = project.gate("-p", "xdist.plugin", "-n1").result
    assert (result["reference"], verdicts(result)["infer"], verdicts(result)["ram"]) == ("twin", *["regressed"] * 2)
    assert "chromium 1.0 to chromium" in result["unchecked"][0]


def test_an_upgrade_of_the_web_runtime_is_paired_on_request(project, monkeypatch, tmp_path):
    project.ini(**IN_BROWSER)
    project.record(models.unary("Tanh"))
    project.edit(lambda entry: entry["runtime"].update(version="1.22.0"))
    assert "onnxruntime-web 1.22.0 to" in project.gate().result["unchecked"][0]
    monkeypatch.setenv("ORTPERF_CACHE_DIR", str(tmp_path))
    result = project.gate("--ortperf-fetch").result
    assert (result["reference"], result["unchecked"], result["error"]) == ("twin", [], None)


def test_the_bundle_is_named_and_an_entry_from_before_bundles_keeps_its_own(project):
    project.ini(browser="chromium", web_runtime=WEB, twin=False)
    run = project.record(models.unary("Tanh"))
    assert run.result["runtime"].endswith("importing onnxruntime-web")
    assert project.entries()[0]["setup"]["web_bundle"] == "onnxruntime-web"
    project.edit(lambda entry: entry["setup"].pop("web_bundle"))
    result = project.gate().result
    assert result["runtime"].endswith("importing onnxruntime-web/wasm") and result["reference"] == "unchanged"
    assert project.gate("--ortperf-web-bundle=wasm").result["compared_with"] == "its old setup"


def test_generation_in_software_webgpu():
    result = measure(models.decoder(), generate=4, dims={"sequence_length": 8}, **ON_WEBGPU)
    assert result.tokens_per_s > 0 and "in software" in result.machine


def test_every_type_of_the_web_runtime_goes_in_and_comes_back():
    given = {"float16": [0.5], "double": [0.1], "bool": [True], "string": ["é"], "int64": [-(2**40)], "uint8": [200]}
    given |= {"int8": [-3], "uint16": [9], "int16": [-9], "int32": [-7], "uint32": [7], "uint64": [2**40], "float": [1]}
    nodes = [node("Identity", [name], [f"{name}_out"]) for name in given]
    nodes.append(node("DequantizeLinear", ["int4", "scale"], ["wide"]))
    ports = [[value(name + ending, ["n"], name) for name in given] for ending in ("", "_out")]
    scale = models.constant("scale", 1, np.float32)
    model = models.model(nodes, [*ports[0], value("int4", [3], "int4")], [*ports[1], "wide"], [scale], 21, 10)
    outputs = measure(model, inputs=given | {"int4": [1, -2, 3]}, static_shapes=True, **IN_BROWSER).outputs
    assert {name: outputs[f"{name}_out"].tolist() for name in given} == given and outputs["wide"].tolist() == [1, -2, 3]


def test_generation_and_feedback():
    short = {"generate": 17, "dims": {"sequence_length": 8}}
    result = measure(models.decoder(work_from=8 + 13), models.decoder(), **short, **IN_BROWSER)
    assert verdicts(result)["decode"] == "regressed" and result.tokens_per_s > 0
    assert "out of" in measure(models.counter(limit=20), feedback={"state_out": "state"}, **IN_BROWSER).error


def test_threads_limits_and_leaks():
    result = measure(models.hungry(128), threads=2, max_ram_mb=64, max_leak_mb=100, max_time=4, **IN_BROWSER)
    assert verdicts(result) == {"max_ram_mb": "over-limit", "max_leak_mb": "pass"} and 100 < result.ram_mb < 400


@pytest.mark.parametrize("io_binding", [False, True])
def test_software_webgpu_validates_and_fails_when_tripled(io_binding):
    small, tripled = (models.dense(depth, 32, 16) for depth in (6, 18))
    result = measure(small, validate=True, io_binding=io_binding, **ON_WEBGPU)
    assert (result.verdict, result.provider, result.cpu_nodes) == ("pass", "chromium:webgpu", 0)
    result = measure(tripled, small, io_binding=io_binding, tolerance="30%", **ON_WEBGPU)
    assert verdicts(result)["infer"] == "regressed"


def test_an_absent_or_idle_provider_is_never_wasm_in_silence():
    assert (
        "does not offer webnn" in measure(models.tiny(), providers="webnn", **IN_BROWSER | {"web_bundle": None}).error
    )
    result = measure(
        models.tiny(), providers=["webnn", "wasm"], allow_fallback=True, **IN_BROWSER | {"web_bundle": None}
    )
    assert result.provider == "chromium:wasm" and any("fell back" in note for note in result.notes)
    only_cpu = models.model([node("Det", ["x"], ["y"])], [value("x", [4, 4])], ["y"])
    assert "took no node" in measure(only_cpu, **ON_WEBGPU).error


def test_the_options_are_those_that_the_web_runtime_s_source_reads():
    source = "".join((WEB / "lib/wasm" / name).read_text() for name in ("session-options.ts", "wasm-core-impl.ts"))
    declared = (WEB.parent / "onnxruntime-common/lib/inference-session.ts").read_text()
    for name in [*PROVIDER_OPTIONS["webgpu"], *PROVIDER_OPTIONS["webnn"], *SESSION_OPTIONS.values()]:
        assert re.search(rf"[.'{{] ?{name}\b", source), name
    for name, parse in PROVIDER_OPTIONS["webnn"].items():
        choices = re.findall(r"'([\w-]+)'", re.search(rf"{name}\?: ('.*');", declared)[1])
        assert len(choices) == 3 and list(map(parse, choices)) == choices


def endless():
    body = onnx.helper.make_graph(
        [node("Identity", ["go"], ["again"]), node("Neg", ["a"], ["b"])],
        "body",
        [value("i", [], "int64"), value("go", [], "bool"), value("a", [1])],
        [value("again", [], "bool"), value("b", [1])],
    )
    loop = node("Loop", ["count", "", "x"], ["y"], body=body)
    return models.model([loop], [value("x", [1])], ["y"], [models.constant("count", 2**60)])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("hang", "no answer"), ("crash", "tab crashed"), ("large", "wasm memory ends"), ("browser", "playwright install")],
)
def test_a_fault_is_a_clear_error_and_leaves_no_process(fault, cause):
    seen, done = {}, threading.Event()

    def watch():
        while not done.wait(0.2):
            for process in psutil.Process().children(recursive=True):
                seen[process.pid] = process
                with contextlib.suppress(psutil.Error):  # only the page that runs the endless loop gets this far
                    if fault == "crash" and "renderer" in " ".join(process.cmdline()) and process.cpu_times().user > 6:
                        process.kill()

    threading.Thread(target=watch).start()
    given = (
        IN_BROWSER
        | {"timeout": 20 if fault == "hang" else 120}
        | ({"browser": "msedge-dev"} if fault == "browser" else {})
    )
    try:
        error = measure(models.hungry(4090) if fault == "large" else endless(), **given).error
    finally:
        done.set()
    assert cause in error and eventually(lambda: all(map(ended, seen.values())))


@pytest.mark.corpus
@pytest.mark.parametrize("name", ["minilm.onnx", "ocr_det.onnx", "silero_vad.onnx"])
def test_a_real_model_is_recorded_and_gives_the_python_runtime_s_outputs(project, name):
    given = SETTINGS.get(name, {})
    project.ini(**IN_BROWSER)
    project.tests(f"def test_model(ortperf): ortperf({str(path_of(name))!r}, **{given})")
    project.update().assert_outcomes(passed=1)
    assert project.gate().result["verdict"] == "pass"
    web, native = (measure(path_of(name), **given, **where).outputs for where in (IN_BROWSER, {}))
    for output, expected in native.items():
        np.testing.assert_allclose(web[output], expected, rtol=1e-3, atol=1e-3)
