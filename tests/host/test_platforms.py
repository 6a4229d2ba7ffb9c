"""Providers and systems that are not at hand. Their drivers are fakes, written from the vendors' sources."""

import collections
import shlex
import struct
import sys
import types
from xml.etree import ElementTree

import models
import psutil
import pytest
from project import git, measure

from pytest_ortperf.backends.fetch import pip_for
from pytest_ortperf.backends.process import ProcessConnection
from pytest_ortperf.host import vram
from pytest_ortperf.host.spawn import Launch
from pytest_ortperf.host.system import HOST
from pytest_ortperf.host.system.cgroups import room_in_cgroups
from pytest_ortperf.host.system.windows import WindowsHost
from pytest_ortperf.host.workspace import workspace
from pytest_ortperf.worker import calls, messages, runtime
from pytest_ortperf.worker.options import with_engines_in
from pytest_ortperf.worker.system.macos import read_footprint
from pytest_ortperf.worker.system.portable import Portable
from pytest_ortperf.worker.system.windows import Windows

GB = 2**30
CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"


@pytest.fixture
def gpus(monkeypatch):
    devices = [types.SimpleNamespace(name=name, uuid=f"GPU-{name}0", free=GB) for name in "abc"]
    nvml = types.SimpleNamespace(
        NVMLError=OSError,
        nvmlDeviceGetName=lambda device: device.name,
        nvmlDeviceGetUUID=lambda device: device.uuid,
        nvmlDeviceGetMemoryInfo=lambda device: device,
    )
    monkeypatch.setattr(vram, "_nvml", lambda: (nvml, devices))
    monkeypatch.setattr(HOST, "read_vram", lambda pid: None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("visible", "name"), [(None, "b"), ("2, 0", "a"), ("GPU-a,GPU-c", "c"), ("2", None), ("", None)]
)
def test_device_id_counts_the_devices_that_cuda_sees(gpus, monkeypatch, visible, name):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert vram.device_name(1) == name


def test_two_copies_that_do_not_fit_in_vram_are_not_loaded(gpus, world, monkeypatch):
    monkeypatch.setattr(HOST, "read_vram", lambda pid: vram.VramReading(len(world.workers[pid].nodes) * GB // 30, None))
    world.placement = {CUDA: 20}
    world.save(20)
    world.save(20, name="old.onnx")
    assert "1.3 GB of VRAM and 1.0 GB is free" in world.gate(against="old.onnx", providers="cuda").unchecked[0]


@pytest.mark.parametrize("providers", ["trt", "trt cuda"])
def test_tensorrt_that_leaves_every_node_to_cuda_has_fallen_back(gpus, world, providers):
    world.save(2)
    world.placement = {CUDA: 2}
    assert f"took no node of the model, so all of it fell back to {CUDA}" in world.gate(providers=providers).error
    world.placement = {TENSORRT: 1, CUDA: 1}
    assert world.gate(providers=providers).error is None


def test_a_session_of_another_provider_is_released_before_its_worker_is_killed(gpus, world):
    asked = []
    world.fault, world.placement = lambda worker, request: asked.append(request), {"CoreMLExecutionProvider": 2}
    world.save(2)
    assert world.gate(providers="coreml").error is None and asked[-1] == messages.Release()


def test_a_provider_that_throws_while_the_session_is_made_falls_back_if_allowed(faulty_library):
    result = measure(models.tiny(), providers=("Mine", {"library": faulty_library}), allow_fallback=True)
    assert (result.verdict, result.provider) == ("pass", "cpu") and "fell back: with Mine" in result.notes[0]


def test_cuda_s_libraries_are_preloaded_only_for_its_providers(monkeypatch):
    loads = []
    monkeypatch.setattr(runtime.ort, "preload_dlls", lambda: loads.append(1), raising=False)
    for provider in ("CPUExecutionProvider", CUDA, TENSORRT):
        runtime.find_libraries([provider])
    assert len(loads) == 2


@pytest.mark.skipif(not calls._BY_VENDOR, reason="this runtime calls every GPU cuda")
def test_amd_s_outputs_are_bound_by_their_vendor():
    bound = []
    session = types.SimpleNamespace(get_providers=lambda: ["MIGraphXExecutionProvider"], get_provider_options=dict)
    binding = types.SimpleNamespace(_iobinding=types.SimpleNamespace(bind_output=lambda name, at: bound.append(at)))
    calls.bind_output(binding, "y", *calls.device_of(session))
    assert bound[0].vendor_id() == 0x1002


def test_qnn_is_named_as_a_plugin():
    assert "onnxruntime_qnn.get_library_path()" in measure(models.tiny(), providers="qnn").error


@pytest.mark.parametrize(
    ("membership", "top", "limit", "held"),
    [("0::/a/b", "", "memory.max", "anon"), ("4:cpu,memory:/a/b", "memory", "memory.limit_in_bytes", "total_rss")],
)
def test_a_cgroup_s_limits_are_read_along_the_process_s_own_path(tmp_path, membership, top, limit, held):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(membership)
    for level, value in (("a/b", "max"), ("a", "1000"), ("other", "5")):
        (group := tmp_path / "sys/fs/cgroup" / top / level).mkdir(parents=True, exist_ok=True)
        (group / limit).write_text(value)
        (group / "memory.stat").write_text(f"{held} 100\n")
    assert room_in_cgroups(tmp_path) == [900]


@pytest.mark.parametrize("peak", ["peak_wset", "peak_rss"])
def test_the_peak_is_read_under_psutil_7_and_8(monkeypatch, peak):
    monkeypatch.setattr(
        psutil.Process, "memory_info", lambda _: collections.namedtuple("Info", f"rss vms {peak}")(1, 2, 3)
    )
    assert WindowsHost().ram_reader(psutil.Process().pid).read()[:2] == (1, 3)


def test_a_dying_worker_s_wide_characters_are_readable(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os\nos.write(2, 'no device'.encode('utf-16-le'))\nos._exit(3)")
    with workspace() as space:
        worker = ProcessConnection(Launch(sys.executable, (), {"PYTHONPATH": str(tmp_path)}), 60, space)
        with pytest.raises(Exception, match=r"code 3 during start-up\.\nIts last words:\n  no device"):
            worker.receive(messages.Greet([], 1), "start-up", lambda: None, 0.1)
        worker.close()


def test_git_s_own_complaint_is_passed_on(world, monkeypatch):
    world.record(twin=False)
    git(world.folder, "init")
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(world.folder / "none"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    world.save(21)
    assert "dubious ownership" in world.gate(twin=False).unchecked[0]


@pytest.mark.parametrize(("family", "parent"), [("xunit2", "testsuite"), ("xunit1", "testsuite/testcase")])
def test_junit_properties_stand_where_the_schema_allows_them(project, family, parent):
    project.save(models.tiny())
    project.tests()
    project.gate("--junitxml=j.xml", "-o", f"junit_family={family}", "-p", "xdist.plugin", "-n1")
    root = ElementTree.parse(project.path / "j.xml").getroot()
    found = root.findall(f"{parent}/properties/property")
    assert found == root.findall(".//property") and "ortperf.model.p50_ms" in [item.get("name") for item in found]


def test_vram_that_the_driver_hides_is_unchecked_and_room_goes_by_the_files(gpus, world, monkeypatch):
    world.placement = {CUDA: 20}
    world.save(20)
    world.save(20, name="old.onnx")
    assert "does not list this process" in world.gate(against="old.onnx", providers="cuda").unchecked[0]
    assert world.gate(against="old.onnx", providers="cuda", memory=False).unchecked == []
    monkeypatch.setattr(vram, "free_bytes", lambda device: 1000)
    assert "of VRAM and 1000 B is free" in world.gate(against="old.onnx", providers="cuda").unchecked[0]


def test_the_two_sides_of_a_pair_share_no_tensorrt_engines(gpus, world):
    world.placement = {TENSORRT: 20}
    world.save(20)
    world.save(20, name="old.onnx")
    given = {"trt_engine_cache_enable": "True", "trt_engine_cache_path": "mine"}
    world.gate(against="old.onnx", providers=("trt", given))
    sides = {(worker.spec.path, worker.spec.engines) for worker in world.workers if worker.spec.engines}
    assert len(sides) == len({folder for _, folder in sides}) == 2 and world.workers[0].spec.engines == ""
    assert with_engines_in("own", [(TENSORRT, given), CUDA]) == [
        (TENSORRT, given | {"trt_engine_cache_path": "own"}),
        CUDA,
    ]
    assert with_engines_in("", given) == given


def test_a_captured_graph_is_refused_where_inputs_vary(world):
    world.save(2)
    error = world.gate(providers=("cuda", {"enable_cuda_graph": 1}), dims={"n": [1, 8]}).error
    assert "enable_cuda_graph replays the first call" in error


def test_a_fetched_runtime_looks_for_cuda_s_libraries_in_the_environment_too(monkeypatch, tmp_path):
    (tmp_path / "nvidia").mkdir()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    homes, own = [], runtime.ort.__file__
    monkeypatch.setattr(runtime.ort, "preload_dlls", lambda: homes.append(runtime.ort.__file__), raising=False)
    runtime.find_libraries([CUDA])
    assert homes == [str(tmp_path / "onnxruntime/__init__.py"), own]


def test_the_printed_command_is_quoted_for_its_shell():
    words = ["pytest", "--ortperf-update", "t.py::test_a[x y]"]
    assert Windows().command_line(words) == 'pytest --ortperf-update "t.py::test_a[x y]"'
    assert shlex.split(Portable().command_line(words)) == words


def test_without_pip_releases_are_listed_through_uv(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert pip_for("python3") == ["uv", "tool", "run", "--python", "python3", "pip"]


def test_macos_is_read_by_its_footprint():
    def proc_pid_rusage(pid, flavour, buffer):
        """The layout of rusage_info_v4: a UUID, then 64-bit fields."""
        fields = [0] * 35
        fields[7], fields[28] = 5 * GB, 6 * GB  # ri_phys_footprint and ri_lifetime_max_phys_footprint
        buffer.raw = struct.pack("16s35Q", b"", *fields)
        return 0 if pid == 1 else -1

    library = types.SimpleNamespace(proc_pid_rusage=proc_pid_rusage)
    assert read_footprint(library, 1) == (5 * GB, 6 * GB)
    assert read_footprint(library, 2) is None


@pytest.mark.skipif(sys.platform != "linux", reason="WSL is Linux")
def test_under_wsl_where_no_process_is_listed_vram_is_a_note(gpus, world, monkeypatch):
    monkeypatch.setattr("platform.release", lambda: "6.6.87.2-microsoft-standard-WSL2")
    world.placement = {CUDA: 20}
    world.save(20)
    world.save(20, name="old.onnx")
    result = world.gate(against="old.onnx", providers="cuda")
    assert result.unchecked == [] and "cannot be read for this device" in result.notes[0]
