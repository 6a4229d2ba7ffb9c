"""A model that git does not keep is known by its content, and judged against its twin."""

import gzip
import math

import models
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ortperf.judge.code_changes import predecessors
from pytest_ortperf.judge.shares import PartChange, offset_of_the_whole

APP = """
    import concurrent.futures, gzip, multiprocessing, os, numpy, onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    def load(source):
        global session
        session = onnxruntime.InferenceSession(source, options)
    def call():
        return float(session.run(None, {"v0": numpy.ones((64, 256), "f")})[0].sum())
    def by_path():
        load("ignored/model.onnx")
        return call
    def from_bytes():
        load(gzip.open("ignored/model.gz").read())
        return call
    def in_a_child():
        spawn = multiprocessing.get_context("spawn")
        pool = concurrent.futures.ProcessPoolExecutor(1, spawn, load, ("ignored/model.onnx",))
        return lambda: pool.submit(call).result()
"""
TEST = "import app\ndef test_service(ortperf): ortperf.pipeline(app.{}, name='service')"


def download(project, depth, seed=0, name="model.onnx"):
    (project.path / "ignored").mkdir(exist_ok=True)
    project.save(models.dense(depth, rows="n", seed=seed), f"ignored/{name}")
    (project.path / "ignored/model.gz").write_bytes(gzip.compress((project.path / "ignored" / name).read_bytes(), 1))


def record(project, way):
    project.write("app.py", APP)
    project.tests(TEST.format(way))
    download(project, 4)
    project.commit()
    assert project.update().ret == 0
    project.commit()
    project.move_to_another_machine()


@pytest.mark.parametrize(
    "way", ["by_path", *(pytest.param(way, marks=pytest.mark.slow) for way in ("from_bytes", "in_a_child"))]
)
def test_it_passes_when_retrained_and_fails_when_deeper(project, way):
    record(project, way)
    (model,) = project.entries()[0]["models"].values()
    assert model["inputs"] == {"v0": "float32[64,256]"} and (project.twins / model["twin"]).exists()
    download(project, 4, seed=1)
    run = project.gate()
    assert (run.result["verdict"], run.result["unchecked"]) == ("pass", []), run.text
    download(project, 24)
    run = project.gate()
    assert (run.result["verdict"], run.result["unchecked"]) == ("regressed", [])
    assert "MatMul" in run.result["explanation"][0]


@pytest.mark.slow
def test_a_model_under_a_new_name_is_held_to_its_predecessor_s_twin(project):
    record(project, "by_path")
    (project.path / "ignored/model.onnx").unlink()
    download(project, 24, name="v2.onnx")
    project.replace("app.py", "model.onnx", "v2.onnx")
    result = project.gate().result
    assert (result["verdict"], result["unchecked"]) == ("regressed", [])


@pytest.mark.slow
def test_without_a_twin_a_changed_model_is_unchecked(project):
    project.ini(twin="false")
    record(project, "by_path")
    assert not project.twins.exists()
    download(project, 4, seed=1)
    (sentence,) = project.gate().result["unchecked"]
    assert "ignored/model.onnx" in sentence and "no twin" in sentence


@pytest.mark.slow
def test_a_model_that_nothing_is_seen_to_open_is_named_with_uses(project, tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL", str(tmp_path / "model.onnx"))
    project.save(models.dense(4), tmp_path / "model.onnx")
    project.tests("""
        import ctypes, glob, os, onnxruntime
        def service():
            ctypes.CDLL(glob.glob(f"{onnxruntime.__path__[0]}/capi/libonnxruntime.so*")[0])
            return lambda: sum(range(50_000))
        def test_service(ortperf): ortperf.pipeline(service)
    """)
    project.commit()
    project.update()
    if "list index" in project.gate().text:
        pytest.skip("this runtime has no C library")
    assert "uses=" in project.gate().result["unchecked"][0]
    project.replace("test_it.py", "pipeline(service)", "pipeline(service, uses=os.environ['MODEL'])")
    project.update()
    project.commit()
    assert project.gate().result["reference"] == "unchanged"
    project.save(models.dense(24), tmp_path / "model.onnx")
    assert project.gate().result["verdict"] == "regressed"
    monkeypatch.setenv("MODEL", "nowhere/*.onnx")
    assert "uses: nothing matches 'nowhere/*.onnx'" in project.gate().result["error"]


@given(st.floats(0.1, 100), st.floats(0.1, 100), st.floats(0.2, 5))
def test_a_part_s_change_adds_up_to_that_of_the_whole(rest_ms, old_ms, ratio):
    today_ms = rest_ms + old_ms * ratio
    offset = offset_of_the_whole([PartChange(old_ms * ratio / today_ms, math.log(ratio), 0.02)])
    assert today_ms * math.exp(offset.shift) == pytest.approx(rest_ms + old_ms)
    assert offset.margin == pytest.approx(0.02 * old_ms / (rest_ms + old_ms))


def test_models_are_matched_by_place_and_then_in_order():
    recorded = ["a.onnx", "v1.onnx", "(model 1: x.onnx)"]
    todays = ["v2.onnx", "(model 1: y.onnx)", "a.onnx"]
    assert predecessors(recorded, todays) == dict(zip(reversed(todays), ["a.onnx", "(model 1: x.onnx)", "v1.onnx"]))
    assert predecessors(["a.onnx"], ["b.onnx", "c.onnx"]) == {}
