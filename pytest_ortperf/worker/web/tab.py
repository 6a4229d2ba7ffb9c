"""A browser's page, and the process that runs it."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from pathlib import Path
from typing import Any

import psutil

from .. import processes
from .site import Site

_MARKER_BYTES = 2**26
_MOST_SETTLING = 2  # seconds
_IDLE_SECONDS = 0.05


class Tab:
    def __init__(self, browser: Any, site: Site) -> None:
        self._address = site.add("page.html", b"<!doctype html><title>ortperf</title>")
        self.script = site.add("page.mjs", Path(__file__).with_name("page.mjs"))
        self.crashed = False
        self.page = browser.new_context().new_page()
        self.page.set_default_timeout(0)  # the parent keeps the time
        self.page.on("crash", lambda _: setattr(self, "crashed", True))
        self.page.on("console", lambda said: said.type in ("error", "warning") and print(said.text, flush=True))
        self.page.goto(self._address)
        self.pid = self._own_process()
        self.has_cpu_clock = sys.platform == "linux" and os.path.exists(f"/proc/{self.pid}/schedstat")

    def new_frame(self) -> Any:
        script = """(src) => new Promise((done) => {
            const frame = Object.assign(document.createElement("iframe"), {src, onload: () => done(frame)});
            document.body.append(frame);
        })"""
        return self.page.evaluate_handle(script, self._address).as_element().content_frame()

    def cpu_ms(self, all_threads: bool) -> float:
        """A page has no CPU clock of its own. Of one thread, so that the engine's compiling does not count."""
        if not self.has_cpu_clock:
            return time.perf_counter() * 1e3
        if all_threads:
            return time.clock_gettime(~self.pid << 3 | 2) * 1e3  # as clock_getcpuclockid gives it
        return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[0]) / 1e6

    def wait_until_idle(self, deadline: float) -> bool:
        """True if the page's process was still at work, as when it compiles in the background."""
        process = psutil.Process(self.pid)
        began = time.monotonic()
        while time.monotonic() < deadline:
            cpu_seconds = sum(process.cpu_times()[:2])
            if not self.has_cpu_clock:
                time.sleep(_IDLE_SECONDS)
            # On a busy machine a thread may have work and get no CPU, so its state says more than its time.
            has_work = any(processes.cpu_if_runnable(thread) is not None for thread in processes.threads_of(self.pid))
            if not has_work and sum(process.cpu_times()[:2]) - cpu_seconds < _IDLE_SECONDS / 2:
                break
            time.sleep(0.005)
        return time.monotonic() - began > _IDLE_SECONDS * (1 if self.has_cpu_clock else 2)

    def collect_garbage(self) -> None:
        """What earlier frames and the runtime's start have left would blur the memory's zero."""
        self.page.request_gc()
        process, end = psutil.Process(self.pid), time.monotonic() + _MOST_SETTLING
        readings = [process.memory_info().rss]
        while time.monotonic() < end and (len(readings) < 5 or max(readings[-5:]) - min(readings[-5:]) > 2**19):
            time.sleep(0.04)
            readings.append(process.memory_info().rss)

    def _own_process(self) -> int:
        """A browser starts several renderers. The page's is the one that grows when the page takes memory."""
        before = _resident()
        self.page.evaluate("(bytes) => { globalThis.marker = new Uint8Array(bytes).fill(1); }", _MARKER_BYTES)
        after = _resident()
        self.page.evaluate("() => { marker.buffer.transfer?.(0); delete globalThis.marker; }")
        return max(after, key=lambda pid: after[pid] - before.get(pid, after[pid]))


def _resident() -> dict[int, int]:
    found = {}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found[process.pid] = process.memory_info().rss
    return found
