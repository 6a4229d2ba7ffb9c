"""One worker in a page: a frame with an instance of the runtime, and so a heap, of its own."""

from __future__ import annotations

import itertools
import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from .. import messages as m
from .site import Site
from .tab import Tab
from .values import from_page, to_page

_CALL = """async ([script, name, given]) => {
    const page = await import(script);
    return JSON.stringify((await page[name](JSON.parse(given))) ?? null);
}"""
# The page has settled once this many windows of calls in a row neither set off compiling nor got faster by this.
_STEADY_WINDOWS = 3
_WINDOW_SECONDS = 0.06
_FASTER = 0.97
_MOST_SETTLING_SECONDS = 120


class FrameWorker:
    """A request is answered by the method of its name."""

    def __init__(self, frame: m.Frame, tab: Tab, site: Site, browser: str) -> None:
        self._given, self._tab, self._site, self._browser = frame, tab, site, browser
        self._frame = tab.new_frame()
        self._names = (f"frame{frame.number}/{count}" for count in itertools.count())
        self._threaded = False

    def close(self) -> None:
        self._site.remove(f"frame{self._given.number}")
        self._frame.frame_element().evaluate("(frame) => frame.remove()")

    def heap_peak(self) -> int:
        return int(self._call("heapPeak"))

    def greet(self, providers: list[str], threads: int, web_bundle: str) -> m.Hello:
        folder = Path(self._given.runtime)
        version = json.loads((folder / "package.json").read_bytes())["version"]
        home = f"runtime{abs(hash(folder))}"
        files = [*folder.glob("dist/ort-wasm*"), folder / "dist" / web_bundle]
        addresses = {file.name: self._site.add(f"{home}/{file.name}", file) for file in files}
        found = self._call("greet", {"bundle": addresses[web_bundle], "providers": providers, "threads": threads})
        if threads and found["threads"] != threads:
            raise RuntimeError(f"this browser gives the runtime {found['threads']} thread, not {threads}")
        self._threaded = found["threads"] != 1
        self._tab.wait_until_idle(time.monotonic() + _MOST_SETTLING_SECONDS)
        if self._given.runs_alone:
            self._tab.collect_garbage()
        where = self._tab.has_cpu_clock, self._browser, found["adapter"]
        return m.Hello(self._tab.pid, "onnxruntime-web", version, found["offered"], [], [], *where, sees_children=False)

    def hold(self, feeds: dict[int, m.Feed]) -> None:
        page = {str(at): {k: to_page(k, v, self._publish) for k, v in feed.items()} for at, feed in feeds.items()}
        self._call("hold", page)

    def load(self, spec: m.WebSpec) -> m.Taken:
        self._spec = spec
        external = {location: self._publish(Path(path)) for location, path in spec.external.items()}
        given = {"url": self._publish(Path(spec.path)), "external": external, "options": spec.options}
        return self._timed(
            "load", given | {"bound": spec.bound, "run": {"extra": spec.run_options}, **vars(spec.recurrence)}
        )[0]

    def compile(self) -> m.Compiled:
        return m.Compiled(self._timed("compile")[0], None, None)

    def signature(self) -> Any:
        return self._call("signature")

    def first_run(self, feeds: dict[int, m.Feed]) -> m.FirstRan:
        self.hold(feeds)
        self._call("bind")
        taken, first = self._timed("first", False)
        shapes = {name: output["dims"] for name, output in first["outputs"].items()}
        not_finite = [name for name, output in first["outputs"].items() if not output["finite"]]
        return m.FirstRan(m.Taken(first["ms"], min(first["ms"], taken.cpu_ms)), shapes, not_finite)

    def outputs(self, feed: int) -> dict[str, Any]:
        assert not feed, "the page returns the outputs of its first feed only"
        return {name: from_page(output) for name, output in self._call("first", True)["outputs"].items()}

    def output_shapes(self) -> dict[str, Any]:
        return {name: output["dims"] for name, output in self._call("first", False)["outputs"].items()}

    def settle(self, feeds: list[int]) -> None:
        """The engine recompiles code as it gets hot, in the background. Calls go on until that has stopped."""
        deadline = time.monotonic() + _MOST_SETTLING_SECONDS
        best = math.inf
        steady = 0
        while steady < _STEADY_WINDOWS and time.monotonic() < deadline:
            window = m.Run(feeds, calls=10**6, batch=len(feeds), seconds=_WINDOW_SECONDS)
            least = self.run(window).wall_ns.reshape(-1, len(feeds)).sum(axis=1).min()
            was_compiling = self._tab.wait_until_idle(deadline)
            steady = 0 if was_compiling or least < best * _FASTER else steady + 1
            best = min(best, least)

    def run(self, request: m.Run) -> m.Ran:
        given = {**vars(request), "seconds": min(request.seconds, 1e9)}  # JSON has no infinity.
        taken, ms = self._timed("run", given)
        wall = np.array(ms)
        batches = wall.reshape(-1, request.batch).sum(axis=1)
        if self._threaded:
            own = batches * taken.cpu_ms / max(batches.sum(), 1e-6)
        else:
            own = _without_preemption(batches, taken.cpu_ms)
        spent = m.Taken(taken.wall_ms, float(own.sum()), calling_thread_ms=0 if self._threaded else float(own.sum()))
        return m.Ran(spent, (wall * 1e6).astype(np.int64), (own * 1e6).astype(np.int64))

    def recreate(self) -> None:
        self._call("recreate")

    def release_free_memory(self) -> None:
        self._tab.page.request_gc()

    def release(self) -> None:
        """Closing the frame does that."""

    def relax_allocator(self) -> None:
        """The runtime's heap is its own."""

    def end_profile(self) -> str:
        Path(self._spec.trace).write_text(self._call("endProfile"), encoding="utf-8")
        return self._spec.trace

    def _publish(self, content: Path | bytes) -> str:
        return self._site.add(next(self._names), content)

    def _call(self, name: str, given: Any = None) -> Any:
        # As text, which Playwright carries many times faster than a structure.
        return json.loads(self._frame.evaluate(_CALL, [self._tab.script, name, json.dumps(given)]))

    def _timed(self, name: str, given: Any = None) -> tuple[m.Taken, Any]:
        wall, cpu = time.perf_counter(), self._tab.cpu_ms(self._threaded)
        answer = self._call(name, given)
        return m.Taken((time.perf_counter() - wall) * 1e3, self._tab.cpu_ms(self._threaded) - cpu), answer


def _without_preemption(wall: Any, cpu_ms: float) -> Any:
    """The batches' times, with what the thread did not spend on a CPU taken off the longest ones."""
    ordered = np.sort(wall)
    caps = (cpu_ms - np.concatenate([[0], np.cumsum(ordered)[:-1]])) / np.arange(len(wall), 0, -1)
    return np.minimum(wall, caps.max())
