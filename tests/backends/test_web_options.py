"""What can be told of the browser back end without a browser."""

import re
import urllib.error
import urllib.request

import models
import pytest
from project import measure

from pytest_ortperf import settings
from pytest_ortperf.backends.browser import BrowserBackend
from pytest_ortperf.backends.fetch import fetch_web_runtime
from pytest_ortperf.backends.web_bundles import completed_hello, require_known_options
from pytest_ortperf.backends.web_options import web_spec
from pytest_ortperf.errors import OrtPerfError
from pytest_ortperf.settings.setup import setup_of
from pytest_ortperf.worker.messages import Hello, ModelSpec, Recurrence
from pytest_ortperf.worker.web.file_server import FileServer


def adapted(**given):
    return BrowserBackend("chromium", (), "").adapt(setup_of(settings.resolve(settings.parse(given, "test")), ()))


def test_settings_become_the_web_runtime_s_options():
    providers = [("webnn", {"deviceType": "npu"}), ("webgpu", {"forceCpuNodeNames": ["a", "b"]}), "wasm"]
    setup = adapted(providers=providers, options={"graph_optimization_level": "off", "session.disable_prepacking": 1})
    assert BrowserBackend("/opt/Chrome.exe", (), "").label(setup) == "chrome:webnn:npu"
    assert web_spec(ModelSpec("m.onnx", setup.providers, 1, setup.options, False, {"n": 4})).options == {
        "executionProviders": [
            {"name": "webnn", "deviceType": "npu"},
            {"name": "webgpu", "forceCpuNodeNames": ["a", "b"]},
            {"name": "wasm"},
        ],
        "graphOptimizationLevel": "disabled",
        "extra": {"session.disable_prepacking": "1"},
        "freeDimensionOverrides": {"n": 4},
    }


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"providers": "cuda"}, "unknown provider 'cuda'"),
        ({"providers": ("webnn", {"device_type": "npu"})}, "did you mean 'deviceType'"),
        ({"providers": ("webgpu", {"preferredLayout": "nhwc"})}, "did you mean 'NHWC'"),
        ({"options": {"enable_mem_reuse": False}}, "has no enable_mem_reuse"),
        ({"io_binding": True}, "needs the webgpu provider"),
        ({"providers": "webgpu", "options": {"enable_mem_pattern": True}}, "turns enable_mem_pattern off"),
        ({"web_bundle": "onnxruntime-web/webgl"}, "web_bundle"),
    ],
)
def test_what_cannot_work_is_refused_by_name(given, cause):
    with pytest.raises(OrtPerfError, match=re.escape(cause)):
        adapted(**given)


def test_what_is_missing_is_named_with_its_remedy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert 'Add browser="chromium"' in measure(models.tiny(), providers="wasm").error
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "pip install playwright" in measure(models.tiny(), browser="chromium").error
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    assert "npm install onnxruntime-web" in measure(models.tiny(), browser="chromium").error
    assert "browser not found" in measure(models.tiny(), browser="no/such/chrome").error


@pytest.mark.parametrize("named", [("left-pad", "1.0.0"), ("onnxruntime-web", "file:../x")])
def test_a_baseline_can_have_nothing_else_fetched(named):
    with pytest.raises(OrtPerfError, match="will not be fetched"):
        fetch_web_runtime(*named)


def test_the_server_gives_only_its_files_under_its_secret_path_on_loopback(tmp_path):
    (tmp_path / "a").write_bytes(b"model")
    (tmp_path / "b").write_bytes(b"other")
    site, opener = FileServer(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    address = site.add("frame/a", tmp_path / "a")
    origin, secret, _, _ = address.rsplit("/", 3)
    with opener.open(address) as answer:
        assert answer.read() == b"model" and "default-src 'self'" in answer.headers["Content-Security-Policy"]
    assert site.server_address[0] == "127.0.0.1" and len(secret) >= 32
    site.remove("frame")
    for other in (address, f"{origin}/", f"{origin}/frame/a", f"{origin}/{secret}/frame/b"):
        with pytest.raises(urllib.error.HTTPError, match="404"):
            opener.open(other)
    site.shutdown()
    site.server_close()


@pytest.mark.parametrize(
    ("given", "bundle"),
    [
        ({}, ""),
        ({"providers": "webgpu"}, "/webgpu"),
        ({"providers": "webnn"}, "/all"),
        ({"web_bundle": "wasm"}, "/wasm"),
    ],
)
def test_the_bundle_is_the_one_that_a_page_would_import(given, bundle):
    assert adapted(browser="chromium", **given).web_bundle == f"onnxruntime-web{bundle}"


def test_an_option_that_a_bundle_would_ignore_is_refused(tmp_path):
    (old := tmp_path / "ort.min.mjs").write_text("preferredLayout")
    setup = adapted(providers=("webgpu", {"preferredLayout": "NHWC", "validationMode": "full"}))
    with pytest.raises(OrtPerfError, match="would ignore validationMode"):
        require_known_options(old, ModelSpec("m.onnx", setup.providers, 1, {}, False, {}))


def test_the_adapter_and_the_switches_are_part_of_the_machine_class():
    hello = Hello(1, "onnxruntime-web", "1", [], [], [], True, "firefox 140", "llvmpipe in software")
    found = completed_hello(hello, "onnxruntime-web", ["--enable-gpu", "--js-flags=--liftoff"])
    assert found.device == "llvmpipe in software --js-flags=--liftoff"
    assert ["in software" in found.notes[0], "Firefox" in found.notes[1]] == [True, True]


def test_under_webgpu_a_cache_stays_on_the_gpu():
    spec = ModelSpec("m.onnx", adapted(providers="webgpu").providers, 1, {}, False, {})
    spec.recurrence = Recurrence({"present": "past"})
    assert web_spec(spec).options["preferredOutputLocation"] == {"present": "gpu-buffer"}
