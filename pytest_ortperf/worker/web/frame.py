"""One worker in a page: a frame with an instance of the runtime, and so a heap, of its own."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .. import messages as m
from .tab import Tab
from .values import from_page, to_page

# This calls a function of page.mjs. Its argument and its answer travel as JSON text, which Playwright carries many
# times faster than a structure.
_CALL_IN_PAGE = """async ([script, name, argument]) => {
    const page = await import(script);
    return JSON.stringify((await page[name](JSON.parse(argument))) ?? null);
}"""
# The page has settled once this many steps in a row have neither set off compiling nor been faster.
_STEADY_STEPS = 3
_WINDOW_SECONDS = 0.06
_FASTER_RATIO = 0.97  # A step is faster if its time is under this share of the best before.
_MOST_SETTLING_SECONDS = 120


class FrameWorker:
    """Answers each request by the method of its name. Most of them call the function of that name in page.mjs."""

    def __init__(self, description: m.Frame, tab: Tab) -> None:
        self._description = description
        self._tab = tab
        self._file_server = tab.file_server
        self._frame = tab.new_frame()
        self._served_folder = f"frame{description.number}"
        self._file_numbers = itertools.count()
        self._has_threads = False

    def close(self) -> None:
        self._file_server.remove(self._served_folder)
        self._frame.frame_element().evaluate("(frame) => frame.remove()")

    def heap_peak(self) -> int:
        return int(self._call("heapPeak"))

    def greet(self, providers: list[str], threads: int, web_bundle: str) -> m.Hello:
        """Start the runtime, and wait until the browser has done with that."""
        runtime = Path(self._description.runtime)
        version = json.loads((runtime / "package.json").read_bytes())["version"]
        bundle = self._publish_runtime(runtime, web_bundle)
        started = self._call("greet", {"bundle": bundle, "providers": providers, "threads": threads})
        if threads and started["threads"] != threads:
            raise RuntimeError(f"this browser gives the runtime {started['threads']} thread, not {threads}")
        self._has_threads = started["threads"] != 1
        self._tab.wait_until_idle(time.monotonic() + _MOST_SETTLING_SECONDS)
        if self._description.runs_alone:
            self._tab.collect_garbage()
        return m.Hello(
            pid=self._tab.pid,
            package="onnxruntime-web",
            version=version,
            providers=started["offered"],
            installed=[],
            python=[],
            fine_clock=self._tab.has_cpu_clock,
            browser=self._tab.browser_name,
            device=started["adapter"],
            sees_children=False,
        )

    def hold(self, feeds: dict[int, m.Feed]) -> None:
        described = {}
        for number, feed in feeds.items():
            described[str(number)] = {name: to_page(name, value, self._publish) for name, value in feed.items()}
        self._call("hold", described)

    def load(self, spec: m.WebSpec) -> m.Taken:
        self._spec = spec
        for_the_page = {
            "url": self._publish(Path(spec.path)),
            "external": {location: self._publish(Path(path)) for location, path in spec.external.items()},
            "options": spec.options,
            "bound": spec.bound,
            "run": {"extra": spec.run_options},
            **vars(spec.recurrence),
        }
        taken, _ = self._timed_call("load", for_the_page)
        return taken

    def compile(self) -> m.Compiled:
        taken, _ = self._timed_call("compile")
        return m.Compiled(taken=taken, providers=None, nodes=None)

    def list_ports(self) -> Any:
        return self._call("signature")

    def first_run(self, feeds: dict[int, m.Feed]) -> m.FirstRan:
        self.hold(feeds)
        self._call("bind")
        taken, first = self._timed_call("first", {"withValues": False})
        outputs = first["outputs"]
        return m.FirstRan(
            # The page's own time leaves out the reading of the outputs, which the CPU time includes.
            taken=m.Taken(wall_ms=first["ms"], cpu_ms=min(first["ms"], taken.cpu_ms)),
            shapes={name: output["dims"] for name, output in outputs.items()},
            not_finite=[name for name, output in outputs.items() if not output["finite"]],
        )

    def outputs(self, feed: int) -> dict[str, Any]:
        assert not feed, "the page returns the outputs of its first feed only"
        outputs = self._call("first", {"withValues": True})["outputs"]
        return {name: from_page(output) for name, output in outputs.items()}

    def output_shapes(self) -> dict[str, Any]:
        outputs = self._call("first", {"withValues": False})["outputs"]
        return {name: output["dims"] for name, output in outputs.items()}

    def settle(self, feeds: list[int]) -> None:
        """Create the session and call it until the browser has stopped recompiling hot code in the background."""
        deadline = time.monotonic() + _MOST_SETTLING_SECONDS
        self._repeat_until_steady(self._time_a_new_session, deadline)
        self._repeat_until_steady(lambda: self._time_a_window_of_calls(feeds), deadline)

    def run(self, request: m.Run) -> m.Ran:
        """The page tells the wall time of each call. CPU time is known only for the whole run, and is shared out."""
        for_the_page = {**vars(request), "seconds": min(request.seconds, 1e9)}  # JSON has no infinity.
        whole_run, call_times = self._timed_call("run", for_the_page)
        wall_ms = np.array(call_times)
        batch_wall_ms = wall_ms.reshape(-1, request.batch).sum(axis=1)
        if self._has_threads:
            batch_cpu_ms = batch_wall_ms * whole_run.cpu_ms / max(batch_wall_ms.sum(), 1e-6)
        else:
            batch_cpu_ms = _without_preemption(batch_wall_ms, whole_run.cpu_ms)
        cpu_ms = float(batch_cpu_ms.sum())
        return m.Ran(
            taken=m.Taken(
                wall_ms=whole_run.wall_ms, cpu_ms=cpu_ms, calling_thread_ms=0 if self._has_threads else cpu_ms
            ),
            wall_ns=(wall_ms * 1e6).astype(np.int64),
            cpu_ns=(batch_cpu_ms * 1e6).astype(np.int64),
        )

    def recreate(self) -> None:
        self._call("recreate")

    def release_free_memory(self) -> None:
        self._tab.page.request_gc()
        self._tab.wait_until_idle(time.monotonic() + _MOST_SETTLING_SECONDS)

    def release(self) -> None:
        """Do nothing, since closing the frame releases the session."""

    def relax_allocator(self, spare_mb: float) -> None:
        """Do nothing, since the runtime's heap does not use glibc's allocator."""

    def end_profile(self) -> str:
        Path(self._spec.trace).write_text(self._call("endProfile"), encoding="utf-8")
        return self._spec.trace

    def _repeat_until_steady(self, timed_step: Callable[[], float], deadline: float) -> None:
        best = math.inf
        steady_steps = 0
        while steady_steps < _STEADY_STEPS and time.monotonic() < deadline:
            taken = timed_step()
            was_compiling = self._tab.wait_until_idle(deadline)
            if was_compiling or taken < best * _FASTER_RATIO:
                steady_steps = 0
            else:
                steady_steps += 1
            best = min(best, taken)

    def _time_a_new_session(self) -> float:
        taken, _ = self._timed_call("recreate")
        return taken.cpu_ms

    def _time_a_window_of_calls(self, feeds: list[int]) -> float:
        """Returns the least time of a pass over the feeds."""
        window = m.Run(feeds, calls=10**6, batch=len(feeds), seconds=_WINDOW_SECONDS)
        return float(self.run(window).wall_ns.reshape(-1, len(feeds)).sum(axis=1).min())

    def _publish_runtime(self, runtime: Path, bundle_name: str) -> str:
        """Serve the bundle beside the wasm files that it loads, and return its address.

        All frames get the same addresses for one runtime, by which the page knows what it has compiled already.
        """
        folder = f"runtime{abs(hash(runtime))}"
        for file in runtime.glob("dist/ort-wasm*"):
            self._file_server.add(f"{folder}/{file.name}", file)
        return self._file_server.add(f"{folder}/{bundle_name}", runtime / "dist" / bundle_name)

    def _publish(self, content: Path | bytes) -> str:
        """Serve it until this frame closes, and return its address."""
        return self._file_server.add(f"{self._served_folder}/{next(self._file_numbers)}", content)

    def _call(self, name: str, argument: Any = None) -> Any:
        return json.loads(self._frame.evaluate(_CALL_IN_PAGE, [self._tab.script, name, json.dumps(argument)]))

    def _timed_call(self, name: str, argument: Any = None) -> tuple[m.Taken, Any]:
        is_pinned = not (self._description.runs_alone or self._has_threads)
        began = time.perf_counter()
        cpu_ms_before = self._tab.cpu_ms(all_threads=self._has_threads)
        with self._tab.on_one_cpu() if is_pinned else contextlib.nullcontext():
            answer = self._call(name, argument)
        wall_ms = (time.perf_counter() - began) * 1e3
        cpu_ms = self._tab.cpu_ms(all_threads=self._has_threads) - cpu_ms_before
        return m.Taken(wall_ms=wall_ms, cpu_ms=cpu_ms), answer


def _without_preemption(wall_ms: Any, cpu_ms: float) -> Any:
    """Cap the batches' wall times so that they add up to the thread's CPU time.

    The time in which the thread did not run is thus taken off the longest batches, which are those that it fell into.
    """
    ordered = np.sort(wall_ms)
    # If the k shortest batches are left whole, the others share the rest equally. The right k gives the highest cap.
    sums_of_the_shorter = np.concatenate([[0], np.cumsum(ordered)[:-1]])
    counts_of_the_others = np.arange(len(wall_ms), 0, -1)
    caps = (cpu_ms - sums_of_the_shorter) / counts_of_the_others
    return np.minimum(wall_ms, caps.max())
