"""Watching the sessions that the user's code makes. The runtime opens models from C++, unseen by audit hooks."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import onnxruntime as ort

from ..engines import keep_engines_in, with_engines_in
from ..messages import CodeSpec, SessionUse
from ..runtime import set_options
from .files import Files
from .tree import Tree

_ATTRIBUTES = """intra_op_num_threads inter_op_num_threads graph_optimization_level execution_mode execution_order
    enable_cpu_mem_arena enable_mem_pattern enable_mem_reuse use_deterministic_compute""".split()  # noqa: SIM905
_MOST_SHAPES = 64

Timer = Callable[[str, SessionUse], AbstractContextManager[None]]


class Sessions:
    """`timed("create" or "run", use)` is entered around that step. Runs are timed only for a profile."""

    def __init__(self, spec: CodeSpec, tree: Tree, files: Files, timed: Timer) -> None:
        self._spec, self._tree, self._files, self._timed = spec, tree, files, timed
        self.runs = 0
        self.uses: dict[tuple[str, str], SessionUse] = {}
        self.profiled: dict[str, Any] = {}  # the first session of each model
        self.feeds: dict[str, dict[str, list[str]]] = {}  # of a profile's runs: shapes by model and input
        self._entries: dict[int, tuple[Any, dict[str, str]]] = {}  # the options, and the user's config entries
        self._defaults = ort.SessionOptions()

    def watch(self) -> None:
        keep_engines_in(self._spec.engines)
        create, self._add_entry = ort.InferenceSession.__init__, ort.SessionOptions.add_session_config_entry

        @functools.wraps(create)
        def created(session: Any, path_or_bytes: Any, sess_options: Any = None, *rest: Any, **keywords: Any) -> None:
            options = sess_options or ort.SessionOptions()
            source = self._tree.moved(path_or_bytes)
            if self._spec.threads is not None:
                options.intra_op_num_threads = self._spec.threads
            set_options(options, self._spec.overrides)
            use = session._ortperf_use = self._use(source, options)
            self._adjust(session, use, options)
            rest = with_engines_in(self._spec.engines, rest)
            keywords = {key: with_engines_in(self._spec.engines, value) for key, value in keywords.items()}
            with self._timed("create", use):
                create(session, source, options, *rest, **keywords)
            use.settings["providers"] = " ".join(session.get_providers())

        def add_entry(options: Any, key: str, value: str) -> None:
            self._entries_of(options)[key] = value
            self._add_entry(options, key, value)

        ort.InferenceSession.__init__, ort.SessionOptions.add_session_config_entry = created, add_entry
        for method in ("run", "run_with_iobinding", "run_with_ort_values", "run_async", "run_with_ortvaluevector"):
            if run := getattr(ort.InferenceSession, method, None):
                setattr(ort.InferenceSession, method, self._watched(run))

    def _watched(self, run: Any) -> Any:
        def watched(session: Any, *arguments: Any, **keywords: Any) -> Any:
            self.runs += 1
            if not self._spec.profile:
                return run(session, *arguments, **keywords)
            feed = arguments[1] if len(arguments) > 1 else keywords.get("input_feed")
            self._note_shapes(label_of(session._ortperf_use), feed if isinstance(feed, dict) else {})
            with self._timed("run", session._ortperf_use):
                return run(session, *arguments, **keywords)

        return watched

    def _note_shapes(self, model: str, feed: dict[str, Any]) -> None:
        for name, value in feed.items():
            if isinstance(shape := getattr(value, "shape", None), tuple):
                seen = self.feeds.setdefault(model, {}).setdefault(name, [])
                if (text := "x".join(map(str, shape))) not in seen and len(seen) < _MOST_SHAPES:
                    seen.append(text)

    def _entries_of(self, options: Any) -> dict[str, str]:
        if id(options) not in self._entries and len(self._entries) > 64:  # made anew for each call
            del self._entries[next(iter(self._entries))]
        return self._entries.setdefault(id(options), (options, {}))[1]

    def _use(self, source: Any, options: Any) -> SessionUse:
        settings = dict(self._entries_of(options))
        for name in _ATTRIBUTES:
            if (value := getattr(options, name, None)) != getattr(self._defaults, name, None):
                settings[name] = str(getattr(value, "name", value))
        frame: Any = sys._getframe(2)
        line = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        while frame and not self._tree.name_of(frame.f_code.co_filename):
            frame = frame.f_back
        if frame:
            line = f"{self._tree.name_of(frame.f_code.co_filename)}:{frame.f_lineno}"
        model = os.path.abspath(source) if isinstance(source, (str, os.PathLike)) else ""
        return self.uses.setdefault((model, line), SessionUse(model, line, settings))

    def _adjust(self, session: Any, use: SessionUse, options: Any) -> None:
        if use.model:
            self._files.models[use.model] = None
        if options.optimized_model_filepath:
            options.optimized_model_filepath = self._tree.moved(options.optimized_model_filepath)
            self._files.will_write(os.path.abspath(options.optimized_model_filepath))
        for key, value in self._spec.options.items():
            try:
                present = options.get_session_config_entry(key)
            except RuntimeError:
                present = None
            if present != value:  # the runtime warns of each that is set twice
                self._add_entry(options, key, value)
        if self._spec.profile == "time":
            options.enable_profiling = self.profiled.setdefault(label_of(use), session) is session
            options.profile_file_prefix = os.path.join(self._spec.scratch, f"trace-{os.getpid()}-{len(self.profiled)}")


def label_of(use: SessionUse) -> str:
    return os.path.basename(use.model) or f"the model made in {use.line.rpartition(':')[0]}"
