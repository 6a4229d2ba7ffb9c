import ctypes
import sys
import types

import models
import pytest
from project import measure, verdicts

from pytest_ortperf.host import machine, vram
from pytest_ortperf.host.system import HOST, windows
from pytest_ortperf.host.system.portable import PortableHost
from pytest_ortperf.settings.setup import Setup

MB = 2**20


def test_a_spike_counts_in_its_own_phase_only(faulty_library, monkeypatch):
    monkeypatch.setenv("FAULT", "spike")
    result = measure(models.faulty(), options={"custom_op_libraries": faulty_library})
    assert result.ram_mb == result.memory["compile"].peak_mb > 195
    assert max(result.memory["compile"].kept_mb, result.memory["load"].peak_mb) < 60
    assert sys.platform != "linux" or result.memory["infer"].peak_mb < 60


@pytest.mark.parametrize("host", [HOST, PortableHost()])
def test_each_reader_sees_the_model_and_not_this_process(monkeypatch, host):
    monkeypatch.setattr(machine, "HOST", host)
    ballast = b"x" * (400 * MB)
    result = measure(models.hungry(64))
    assert 64 < result.ram_mb < 170 < len(ballast) / MB
    assert result.memory["compile"].peak_mb < 40
    assert [phase for _, _, phase in result.timeline][-1] == "infer"


@pytest.mark.parametrize(("fault", "step"), [("leak-run", "every call"), ("leak-session", "new session")])
def test_a_planted_leak_fails(faulty_library, monkeypatch, fault, step):
    monkeypatch.setenv("FAULT", fault)
    result = measure(models.faulty(), options={"custom_op_libraries": faulty_library}, max_leak_mb=5)
    assert verdicts(result) == {"max_leak_mb": "over-limit"}
    assert step in result.notes[0]


def test_an_arena_that_levels_off_is_no_leak():
    inputs = [{"x": [[[0.5] * 16] * length]} for length in (100, 400, 1200)]
    assert verdicts(measure(models.attention(), inputs=inputs, max_leak_mb=5, max_time=2)) == {"max_leak_mb": "pass"}


# No GPU is at hand in the tests, so from here on the drivers are fakes.


def fake_nvml(monkeypatch, *devices):
    def listed(device):
        return [types.SimpleNamespace(pid=pid, usedGpuMemory=used) for pid, used in device.items()]

    nvml = types.SimpleNamespace(
        NVMLError=KeyError, nvmlDeviceGetComputeRunningProcesses=listed, nvmlDeviceGetGraphicsRunningProcesses=listed
    )
    monkeypatch.setattr(vram, "_nvml", lambda: (nvml, devices))


def test_nvml_sums_devices_and_never_reports_zero(monkeypatch):
    fake_nvml(monkeypatch, {1: 100, 2: None, 3: 0}, {1: 50})
    assert [vram.read_nvml(pid) for pid in (1, 2, 3, 4)] == [(150, None), None, None, None]


def test_the_real_nvml_does_not_list_a_process_without_a_device():
    assert vram.read_nvml(1) is None


class FakePdh:
    def __init__(self):
        self.paths, self.closed = [], False

    def PdhOpenQueryW(self, source, data, query):
        return 0

    def PdhAddEnglishCounterW(self, query, path, data, counter):
        self.paths.append(path)
        counter.contents.value = len(self.paths)
        return 0

    def PdhCollectQueryData(self, query):
        return 0

    def PdhGetFormattedCounterArrayW(self, counter, form, size, count, buffer):
        size.contents.value, count.contents.value = 3 * ctypes.sizeof(windows.CounterItem), 3
        if buffer is None:
            return 0x800007D2 - 2**32  # as ctypes returns it: a signed int
        for item, status in zip((windows.CounterItem * 3).from_buffer(buffer), (0, 1, 0xC0000BBA)):
            item.formatted.status, item.formatted.value = status, 100 * counter.value
        return 0

    def PdhCloseQuery(self, query):
        self.closed = True


def test_pdh_sums_the_valid_adapters():
    pdh = FakePdh()
    assert windows.read_pdh(pdh, 42) == (200, 400)
    assert pdh.paths[0] == r"\GPU Process Memory(pid_42_*)\Dedicated Usage" and pdh.closed


def test_vram_is_judged_by_phase_or_fails_as_not_measured(monkeypatch):
    monkeypatch.setattr(Setup, "on_device", True)
    monkeypatch.setattr(HOST, "read_vram", lambda pid: None)
    unread = measure(models.tiny(), max_vram_mb=100)
    assert unread.vram_mb is None and "not measured" in unread.checks[0].message and unread.verdict == "error"

    readings = iter([None])
    monkeypatch.setattr(HOST, "read_vram", lambda pid: next(readings, vram.VramReading(300 * MB, 20 * MB)))
    result = measure(models.tiny(), max_vram_mb=100)
    assert (result.verdict, result.vram_mb, result.vram["infer"].shared_mb) == ("over-limit", 300, 20)
