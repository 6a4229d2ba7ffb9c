"""Watching the sessions that the user's code makes, in the worker or in one of its Python children."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from ..clocks import untimed
from ..messages import SessionUse
from ..options import keep_engines_in, set_options, with_engines_in
from ..scheduling import PoolWatch
from ..system import SYSTEM
from .capture import Capture, digest_if_it_may_vanish
from .journal import Journal
from .tree import OwnFiles

_ATTRIBUTES = """intra_op_num_threads inter_op_num_threads graph_optimization_level execution_mode execution_order
    enable_cpu_mem_arena enable_mem_pattern enable_mem_reuse use_deterministic_compute enable_profiling""".split()  # noqa: SIM905
RUN_METHODS = ("run", "run_with_iobinding", "run_with_ort_values", "run_async", "run_with_ortvaluevector")
_MOST_SHAPES = 64
_ON_THE_CPU = {"CPUExecutionProvider", "AzureExecutionProvider"}  # The second takes no ordinary node.
# Nobody can ask a child for its profile, so it ends that itself after this many runs.
_PROFILED_RUNS_IN_A_CHILD = 4


class Sessions:
    """`around("create" or "run")` is entered around that step, and so is the profiler, if there is one.

    Runs are entered only for a profile or a capture. `spec` has the fields of a SideSpec.
    """

    def __init__(
        self,
        spec: Any,
        tree: OwnFiles,
        journal: Journal,
        profiler: Any,
        around: Callable[[str], Any] = contextlib.nullcontext,
    ) -> None:
        self._spec = spec
        self._tree = tree
        self._journal = journal
        self._profiler = profiler
        self._around = around
        self._capture = Capture(spec.capture, journal) if spec.capture else None
        self._is_timing = bool(profiler or self._capture)
        self._uses: dict[tuple[str, str, int], SessionUse] = {}
        # The user's config entries, by their options. The runtime cannot list them.
        self._entries = weakref.WeakKeyDictionary[Any, dict[str, str]]()
        self._runs_by_model = Counter[str]()
        self._profiled: dict[str, Any] = {}  # the first session of each model
        self.runs = 0
        self.test = 0  # A session is noted again in each test that runs it.
        self.shapes: set[str] | None = None  # Those that models are fed are gathered here, if it is set.
        self.feeds: dict[str, dict[str, list[str]]] = {}  # of a profile's runs: shapes by model and input

    def watch(self, ort: Any) -> None:
        self._defaults = ort.SessionOptions()
        keep_engines_in(self._spec.engines)
        create = ort.InferenceSession.__init__
        self._add_entry = ort.SessionOptions.add_session_config_entry

        @functools.wraps(create)
        def created(session: Any, path_or_bytes: Any, sess_options: Any = None, *rest: Any, **keywords: Any) -> None:
            options = sess_options or ort.SessionOptions()
            if self._spec.threads is not None:
                options.intra_op_num_threads = self._spec.threads
            set_options(ort, options, self._spec.overrides)
            use = session._ortperf_use = self._use(path_or_bytes, options)
            self._adjust(session, use, options)
            rest = with_engines_in(self._spec.engines, rest)
            keywords = {key: with_engines_in(self._spec.engines, value) for key, value in keywords.items()}
            older_threads = SYSTEM.threads_of(os.getpid())
            with self._in_session("create", use):
                create(session, path_or_bytes, options, *rest, **keywords)
            session._ortperf_pool = PoolWatch(session, older_threads)
            if _ON_THE_CPU.issuperset(session.get_providers()):
                session._ortperf_pool.count_as_helpers()
            if self._profiler:  # The code may use these options again.
                options.enable_profiling = "enable_profiling" in use.settings
            use.settings["providers"] = " ".join(session.get_providers())
            self._note_session(session)

        def add_entry(options: Any, key: str, value: str) -> None:
            self._entries.setdefault(options, {})[key] = value
            self._add_entry(options, key, value)

        ort.InferenceSession.__init__ = created
        ort.SessionOptions.add_session_config_entry = add_entry
        for method in RUN_METHODS:
            if hasattr(ort.InferenceSession, method):
                setattr(ort.InferenceSession, method, self._watched(method, getattr(ort.InferenceSession, method)))

    def _watched(self, method: str, run: Any) -> Any:
        def watched(session: Any, *arguments: Any, **keywords: Any) -> Any:
            self.runs += 1
            use = getattr(session, "_ortperf_use", None)  # A plugin may have made it before we watched.
            if use is None:
                return run(session, *arguments, **keywords)
            if method == "run_async":
                session._ortperf_pool.count_as_workers()
            if session._ortperf_test != self.test:
                self._note_session(session)
            if self._is_timing or self.shapes is not None:
                feed = arguments[1] if len(arguments) > 1 else keywords.get("input_feed")
                self._note_feed(use, feed if isinstance(feed, dict) else {})
            if not self._is_timing:
                return run(session, *arguments, **keywords)
            with self._in_session("run", use):
                began = time.process_time_ns()
                returned = run(session, *arguments, **keywords)
                spent = time.process_time_ns() - began
            if self._capture or self._journal.in_a_child:
                self._note_run(use, spent)
            return returned

        return watched

    @contextlib.contextmanager
    def _in_session(self, step: str, use: SessionUse) -> Iterator[None]:
        with self._around(step), self._profiler.in_session(step, use) if self._profiler else contextlib.nullcontext():
            yield

    def _note_session(self, session: Any) -> None:
        session._ortperf_test = self.test
        use = session._ortperf_use
        settings = [f"{key}={value}" for key, value in use.settings.items()]
        self._journal.note("session", use.key, str(os.getpid()), use.model, use.digest, use.line, *settings)

    def _note_feed(self, use: SessionUse, feed: dict[str, Any]) -> None:
        if self._capture:
            self._capture.keep_feed(use, feed)
        for name, value in feed.items():
            shape = getattr(value, "shape", None)
            if not isinstance(shape, tuple):
                continue
            seen = self.feeds.setdefault(use.label, {}).setdefault(name, [])
            text = "x".join(map(str, shape))
            if self.shapes is not None and len(self.shapes) < _MOST_SHAPES:
                self.shapes.add(f"{use.label} {name} {text}")
            if text not in seen and len(seen) < _MOST_SHAPES:
                seen.append(text)

    def _note_run(self, use: SessionUse, cpu_ns: int) -> None:
        self._journal.note("ran", use.key, str(cpu_ns), f"{os.getpid()} {self.runs}")
        self._runs_by_model[use.label] += 1
        if self._journal.in_a_child and self._runs_by_model[use.label] == _PROFILED_RUNS_IN_A_CHILD:
            self._end_profile(use.label)

    def end_profiles(self, also_the_users: bool = False) -> None:
        """The runtime's profiler slows a model down. Where the user's code turned it on, that is part of its cost."""
        for label, session in list(self._profiled.items()):
            if also_the_users or "enable_profiling" not in session._ortperf_use.settings:
                self._end_profile(label)

    def _end_profile(self, label: str) -> None:
        """The runtime gives no trace for one that has ended already."""
        session = self._profiled.get(label)
        if session is not None and (trace := session.end_profiling()):
            self._journal.note("trace", session._ortperf_use.key, trace)

    def _use(self, source: Any, options: Any) -> SessionUse:
        line = self._calling_line()
        is_path = isinstance(source, (str, os.PathLike))
        model = os.path.abspath(source) if is_path else ""
        key = (model, line, len(source) if isinstance(source, bytes) else 0)
        if key not in self._uses:
            with untimed():
                digest = digest_if_it_may_vanish(model or source, self._spec)
                self._uses[key] = SessionUse(model, line, self._settings_of(options), digest)
                if self._capture and digest:
                    self._capture.keep_model(self._uses[key], model or source)
        return self._uses[key]

    def _settings_of(self, options: Any) -> dict[str, str]:
        settings = dict(self._entries.get(options, {}))
        for name in _ATTRIBUTES:
            value = getattr(options, name, None)
            if value != getattr(self._defaults, name, None):
                settings[name] = str(getattr(value, "name", value))
        return settings

    def _calling_line(self) -> str:
        """The project's innermost line, or else the one that calls the runtime."""
        caller = sys._getframe(3)
        frame: Any = caller
        while frame:
            if name := self._tree.name_of(frame.f_code.co_filename):
                return f"{name}:{frame.f_lineno}"
            frame = frame.f_back
        return f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"

    def _adjust(self, session: Any, use: SessionUse, options: Any) -> None:
        if options.optimized_model_filepath:
            self._journal.note("written", os.path.abspath(options.optimized_model_filepath))
        for key, value in self._spec.options.items():
            try:
                present = options.get_session_config_entry(key)
            except RuntimeError:
                present = None
            if present != value:  # The runtime warns of each that is set twice.
                self._add_entry(options, key, value)
        if self._spec.profile == "time":
            is_first = self._profiled.setdefault(use.label, session) is session
            options.enable_profiling = is_first or "enable_profiling" in use.settings
            options.profile_file_prefix = os.path.join(self._spec.scratch, f"trace-{os.getpid()}-{len(self._profiled)}")
            if self._journal.in_a_child:
                atexit.register(self._end_profile, use.label)
