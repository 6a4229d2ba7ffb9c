"""The CUDA provider and the VRAM reader, on a real NVIDIA GPU."""

import subprocess
import sys

import models
import pytest
from project import measure, verdicts

from pytest_ortperf.host import vram
from pytest_ortperf.units import MB

pytestmark = pytest.mark.cuda

ALLOCATOR = """
import ctypes, sys
cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
for line in sys.stdin:
    print(cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(int(line))), flush=True)
"""
SERVICE = """
import numpy as np, onnxruntime
onnxruntime.preload_dlls()

def load():
    return onnxruntime.InferenceSession("model.onnx", providers=["CUDAExecutionProvider"])

def answer(session):
    (port,) = session.get_inputs()
    for _ in range(1):
        outputs = session.run(None, {port.name: np.ones(port.shape, np.float32)})
    return outputs
"""
SERVICE_TEST = """
import service

@pytest.fixture(scope="session")
def session():
    return service.load()

def test_answer(session):
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    assert service.answer(session)
"""


def heavy(depth, seed=0):
    """The device needs far longer for it than the CPU needs to queue its work."""
    return models.dense(depth, width=1024, rows=8192, seed=seed)


def test_the_reader_sees_what_a_process_allocates():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", ALLOCATOR], text=True, **pipes) as child:

        def held_after_allocating(size):
            print(size, file=child.stdin, flush=True)
            assert child.stdout.readline() == "0\n"
            return vram.read_nvml(child.pid).dedicated

        before = held_after_allocating(2**21)
        assert held_after_allocating(2**29) - before == 2**29
    assert vram.read_nvml(child.pid) is None
    assert vram.device_name(0) and vram.free_bytes(0) > 100 * MB


def test_more_vram_fails_the_comparison_and_the_limit():
    result = measure(models.hungry(1024), models.hungry(1), providers="cuda", max_vram_mb=1000)
    assert result.error is None
    assert (result.provider, verdicts(result)["vram"]) == ("cuda", "regressed")
    assert verdicts(result)["max_vram_mb"] == "over-limit"
    assert result.vram["infer"].peak_mb - result.vram["compile"].peak_mb >= 1000


@pytest.mark.parametrize(
    "settings",
    [
        {"providers": "cuda"},
        {"providers": "cuda", "io_binding": True},
        {"providers": ("cuda", {"enable_cuda_graph": "1"}), "io_binding": True},
    ],
    ids=["plain", "bound", "captured"],
)
def test_a_slower_model_fails_and_a_retrained_one_passes(settings):
    assert measure(heavy(2), validate={"atol": 0.05}, **settings).verdict == "pass"
    assert measure(heavy(2, seed=1), heavy(2), **settings).verdict == "pass"
    slower = models.model(
        [models.node("MatMul", [f"v{at}", "w"], [f"v{at + 1}"]) for at in range(400)],
        [models.value("v0", [8192, 1024])],
        [models.value("v400", None)],
        [models.weight("w", 1024, 1024)],
    )
    result = measure(slower, heavy(2), **settings)
    assert result.error is None
    assert (result.cpu_nodes, verdicts(result)["infer"]) == (0, "regressed")
    assert "wall time" in result.checks[0].message


def test_a_model_is_recorded_gated_by_its_twin_and_profiled(project):
    project.ini(providers="cuda", io_binding=True)
    assert project.record(heavy(2)).result["metrics"]["vram_mb"] > 0
    project.save(heavy(2, seed=1))
    assert project.gate().result["verdict"] == "pass"
    project.save(heavy(20))
    run = project.gate()
    assert verdicts(run.result)["infer"] == "regressed"
    assert "cause: the graph has other nodes: MatMul 2 to 20" in run.text


@pytest.mark.parametrize(
    ("change", "metric"),
    [
        (lambda project: project.replace("service.py", "def load", "# A comment.\ndef load"), None),
        (lambda project: project.replace("service.py", "range(1)", "range(10)"), "infer"),
        (lambda project: project.save(models.hungry(2048)), "vram"),
    ],
    ids=["harmless", "slower", "bigger"],
)
def test_own_code_is_gated_on_the_gpu(project, change, metric):
    project.save(models.hungry(512))
    project.write("service.py", SERVICE)
    project.tests(SERVICE_TEST)
    project.commit()
    change(project)
    run = project.gate("--ortperf-auto", "--ortperf-base=main")
    if metric is None:
        assert (run.ret, run.result["verdict"]) == (0, "pass")
    else:
        assert verdicts(run.result)[metric] == "regressed"
