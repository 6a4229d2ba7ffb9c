"""A browser's page, and the process that runs it."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from ..family import Family
from ..system import SYSTEM
from .file_server import FileServer

_MARKER_BYTES = 2**26  # The page takes this much memory for a moment, so that its process can be told from the others.
_IDLE_SECONDS = 0.05  # Work that is shorter than this is not taken for compiling.
# After a garbage collection, memory is steady once this many readings in a row lie within this many bytes.
_STEADY_READINGS = 5
_STEADY_BYTES = 2**19
_MOST_SECONDS_TO_STEADY = 2
_ADD_FRAME = """(src) => new Promise((done) => {
    const frame = Object.assign(document.createElement("iframe"), {src, onload: () => done(frame)});
    document.body.append(frame);
})"""


class Tab:
    def __init__(self, browser: Any) -> None:
        self.browser_name = f"{browser.browser_type.name} {browser.version}"
        self.file_server = FileServer()
        self._address = self.file_server.add("page.html", b"<!doctype html><title>ortperf</title>")
        self.script = self.file_server.add("page.mjs", Path(__file__).with_name("page.mjs"))
        self.crashed = False
        self.page = browser.new_context().new_page()
        self.page.set_default_timeout(0)  # The parent process has its own timeout.
        self.page.on("crash", self._note_crash)
        self.page.on("console", _print_if_a_problem)
        self.page.goto(self._address)
        self.pid = self._find_own_process()
        self._family = Family.of(self.pid)
        self.has_cpu_clock = SYSTEM.sees_threads

    def new_frame(self) -> Any:
        return self.page.evaluate_handle(_ADD_FRAME, self._address).as_element().content_frame()

    def cpu_ms(self, all_threads: bool) -> float:
        """Read the page's CPU time from outside, since a page has no such clock. Without one, wall time stands in.

        Where one thread does the work only that is read, so that the browser's compiling does not count.
        """
        if not self.has_cpu_clock:
            return time.perf_counter() * 1e3
        if all_threads:
            return SYSTEM.cpu_ns_of(self.pid) / 1e6
        ran_ns, _ = SYSTEM.schedule_of(self.pid, self.pid)
        return ran_ns / 1e6

    @contextlib.contextmanager
    def on_one_cpu(self) -> Iterator[None]:
        """Keep the page's thread on the same CPU each time. Left alone it wakes on any, and cores differ in speed."""
        if not self.has_cpu_clock:
            yield
            return
        allowed = os.sched_getaffinity(0)
        self._family.allow_its_main_thread({sorted(allowed)[self.pid % len(allowed)]})
        try:
            yield
        finally:
            self._family.allow_its_main_thread(allowed)

    def wait_until_idle(self, deadline: float) -> bool:
        """Return True if the page's process was still at work, as it is while it compiles in the background."""
        began = time.monotonic()
        while time.monotonic() < deadline and self._is_working():
            time.sleep(0.005)
        waited = time.monotonic() - began
        if not self.has_cpu_clock:  # The last look alone has taken this long.
            waited -= _IDLE_SECONDS
        return waited > _IDLE_SECONDS

    def collect_garbage(self) -> None:
        """Free what earlier frames and the runtime's start have left, since it would blur the memory's zero."""
        self.page.request_gc()
        process = psutil.Process(self.pid)
        deadline = time.monotonic() + _MOST_SECONDS_TO_STEADY
        readings = [process.memory_info().rss]
        while time.monotonic() < deadline and not _are_steady(readings):
            time.sleep(0.04)
            readings.append(process.memory_info().rss)

    def _is_working(self) -> bool:
        cpu_seconds_before = self._process_cpu_seconds()
        if not self.has_cpu_clock:  # The states of its threads cannot be read here, so it is watched for a while.
            time.sleep(_IDLE_SECONDS)
        # On a busy machine a thread may have work and get no CPU, so its state says more than its time.
        if SYSTEM.running_threads(self.pid):
            return True
        return self._process_cpu_seconds() - cpu_seconds_before >= _IDLE_SECONDS / 2

    def _process_cpu_seconds(self) -> float:
        times = psutil.Process(self.pid).cpu_times()
        return float(times.user + times.system)

    def _note_crash(self, page: Any) -> None:
        self.crashed = True

    def _find_own_process(self) -> int:
        """A browser starts several renderers. The page's is the one that grows most when the page takes memory."""
        before = _memory_of_descendants()
        self.page.evaluate("(bytes) => { globalThis.marker = new Uint8Array(bytes).fill(1); }", _MARKER_BYTES)
        after = _memory_of_descendants()
        self.page.evaluate("() => { marker.buffer.transfer?.(0); delete globalThis.marker; }")
        growth = {pid: after[pid] - before.get(pid, after[pid]) for pid in after}
        return max(growth, key=lambda pid: growth[pid])


def _print_if_a_problem(message: Any) -> None:
    """The parent shows the end of this process's output when something fails."""
    if message.type in ("error", "warning"):
        print(message.text, flush=True)


def _are_steady(readings: list[int]) -> bool:
    latest = readings[-_STEADY_READINGS:]
    return len(latest) == _STEADY_READINGS and max(latest) - min(latest) <= _STEADY_BYTES


def _memory_of_descendants() -> dict[int, int]:
    resident = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            resident[process.pid] = process.memory_info().rss
    return resident
