"""What a side's process watches and keeps, from one test to the next."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import json
import marshal
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from .. import messages as m
from ..clocks import UNTIMED, Stopwatch, untimed
from ..scheduling import watch_python_s_threads
from ..system import SYSTEM
from .bytecode import cache_bytecode, time_the_project_s_imports
from .event_loop import EventLoop
from .imports import ImportGraph, files_of_modules, is_plain
from .journal import Journal
from .profilers import profiler_for
from .sessions import Sessions
from .tree import OwnFiles, is_installed
from .usage import native_runtimes, usage_of
from .watch import FOLDER_VARIABLE, FileWatch, on_import

_NODE_SCRIPT = os.path.join(os.path.dirname(__file__), "node.cjs")
_OLDEST_GENERATION = 2


class SideProcess:
    def __init__(self, spec: m.SideSpec, imports: ImportGraph) -> None:
        self.spec = spec
        self.imports = imports
        self.tree = OwnFiles(spec.tree, spec.package_paths)
        self.loop = EventLoop()
        self.journal = Journal(spec.scratch, reader=os.getpid())
        self.profiler = profiler_for(spec.profile, self.tree, spec.scratch) if spec.profile else None
        self.around_sessions: Callable[[str], Any] = contextlib.nullcontext
        self.sessions = Sessions(spec, self.tree, self.journal, self.profiler, lambda step: self.around_sessions(step))
        # What importing numpy and the runtime has taken in this test. No figure of a run alone includes it.
        self.runtime = m.Taken(0, 0)
        self.runtime_mb = 0.0
        self.collection_mb = 0.0
        self._files = FileWatch(spec, self.journal, self.tree)
        self._own_runtimes = native_runtimes()
        self._saw_a_native_runtime = False
        self._collecting = contextlib.ExitStack()
        cache_bytecode(self.tree, spec.bytecode)
        time_the_project_s_imports(self.tree)
        sys.addaudithook(self._files.audit)
        on_import("numpy", self._import_the_runtime)
        on_import("onnxruntime", self._import_and_watch_the_runtime)
        self._watch_children()
        watch_python_s_threads()
        self._file = ""
        for name in ("collect", "get_objects", "get_referrers"):  # Our own `gc` is a copy, which keeps the usual ones.
            setattr(sys.modules["gc"], name, _thawing(getattr(gc, name)))

    def enter_a_file(self, file: str) -> None:
        """We collect garbage around every test. With torch imported that takes half a second, unless it is frozen."""
        if file != self._file:
            self._file = file
            gc.unfreeze()
            gc.collect()
            gc.freeze()

    def begin_a_test(self) -> None:
        self.runtime = m.Taken(0, 0)
        self.runtime_mb = self.collection_mb = 0
        self.sessions.test += 1
        self.journal.forget_sessions(but_of=SYSTEM.descendants_of(os.getpid()))
        self.imports.watch()
        if self._leave_full_collections_untimed not in gc.callbacks:
            gc.callbacks.append(self._leave_full_collections_untimed)

    def end_the_first_run(self) -> None:
        self.imports.pause()
        if self._leave_full_collections_untimed in gc.callbacks:
            gc.callbacks.remove(self._leave_full_collections_untimed)

    def end_a_test(self) -> None:
        self.around_sessions = contextlib.nullcontext  # It held the call, and so all that the test has made.

    def usage(self) -> m.Used:
        reached = self.imports.reached()
        elsewhere = {}
        for name, file in files_of_modules():
            top = name.partition(".")[0]
            if top not in reached or top in sys.stdlib_module_names or self.tree.name_of(file):
                continue
            if is_installed(file):
                self._files.note_installed(file)
            else:
                elsewhere[name] = file
        used = usage_of(self.journal.read())
        used.tree = self.spec.tree
        used.modules = elsewhere
        used.missed = sorted(reached - sys.modules.keys())
        used.runtime_mb = self.runtime_mb
        used.collection_mb = self.collection_mb
        used.has_a_native_runtime = self.look_for_a_native_runtime()
        return used

    def look_for_a_native_runtime(self) -> bool:
        self._saw_a_native_runtime = self._saw_a_native_runtime or bool(native_runtimes() - self._own_runtimes)
        return self._saw_a_native_runtime

    def describe_error(self, error: BaseException) -> str:
        lines = [traceback.format_exception_only(type(error), error)[-1].strip()[:700]]
        places = []
        for frame in traceback.extract_tb(error.__traceback__):
            if name := self.tree.name_of(frame.filename):
                places.append(f"  {name}:{frame.lineno} in {frame.name}: {frame.line}")
        return "\n".join(lines + places[-5:])

    def leave(self) -> None:
        """Clear up as a script does. Threads and children that would keep one from ending are not waited for."""
        if processes := sys.modules.get("multiprocessing"):
            for child in processes.active_children():
                if not child.daemon:  # A pool ends its own, and would hang if they were gone.
                    child.terminate()
        self.end_a_test()
        atexit._run_exitfuncs()
        for module in [*sys.modules.values()]:
            if is_plain(module) and self.tree.name_of(str(vars(module).get("__file__"))):
                vars(module).clear()
        gc.unfreeze()
        gc.collect()

    def _leave_full_collections_untimed(self, phase: str, info: dict[str, int]) -> None:
        """One takes tens of milliseconds, and the least change decides whether it falls into a step done once."""
        if info["generation"] == _OLDEST_GENERATION and phase == "start":
            self._collecting.enter_context(untimed())
        elif phase == "stop":
            self._collecting.close()

    def _import_the_runtime(self, module: Any, execute: Callable[[Any], None]) -> None:
        """The runtime imports numpy, whose share must not be added twice."""
        before = self.runtime
        mb_before = self.runtime_mb
        bytes_before = SYSTEM.own_memory()[0]
        watch = Stopwatch()
        execute(module)
        if not UNTIMED.is_entered:  # If a plugin imports it, no clock has counted that.
            taken = watch.read()
            self.runtime = m.Taken(before.wall_ms + taken.wall_ms, before.cpu_ms + taken.cpu_ms)
        self.runtime_mb = mb_before + (SYSTEM.own_memory()[0] - bytes_before) / 2**20

    def _import_and_watch_the_runtime(self, module: Any, execute: Callable[[Any], None]) -> None:
        self._import_the_runtime(module, execute)
        self._own_runtimes = self._own_runtimes | {path for path in native_runtimes() if b"/onnxruntime/capi/" in path}
        self.sessions.watch(module)

    def _watch_children(self) -> None:
        """Python reads the spec through a .pth file of the side's environment, and Node through NODE_OPTIONS."""
        spec = {name: value for name, value in vars(self.spec).items() if name != "invocation"}
        with open(os.path.join(self.spec.scratch, "spec"), "wb") as stream:
            marshal.dump(spec, stream)
        with open(os.path.join(self.spec.scratch, "spec.json"), "w", encoding="utf-8") as text:
            json.dump(spec, text)
        os.environ[FOLDER_VARIABLE] = self.spec.scratch
        required = f"--require {json.dumps(_NODE_SCRIPT, ensure_ascii=False)}"
        os.environ["NODE_OPTIONS"] = f"{os.environ.get('NODE_OPTIONS', '')} {required}".strip()


def _thawing(function: Callable[..., Any]) -> Callable[..., Any]:
    """Where the user's code asks the collector, that must find and cost what it does in a plain run."""

    @functools.wraps(function)
    def thawing(*arguments: Any, **keywords: Any) -> Any:
        gc.unfreeze()
        return function(*arguments, **keywords)

    return thawing
