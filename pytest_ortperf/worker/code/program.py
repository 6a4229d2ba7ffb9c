"""Running a user's code up to its call, and then making that call. A subclass knows how to reach the call."""

from __future__ import annotations

import atexit
import contextlib
import gc
import inspect
import json
import marshal
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from .. import messages as m
from ..clocks import Stopwatch, untimed
from ..processes import wait_for_children_to_idle
from .answers import plain
from .bytecode import cache_bytecode, leave_compiling_untimed
from .event_loop import EventLoop
from .journal import Journal
from .pickling import moved
from .sessions import Sessions
from .tree import Tree
from .unfinished import finish, kind_of_unfinished
from .usage import files_of_modules, is_plain, native_runtimes, usage_of
from .watch import FOLDER_VARIABLE, FileWatch

_MOST_SETTLING_SECONDS = 10
_NODE_SCRIPT = os.path.join(os.path.dirname(__file__), "node.cjs")


class CodeProgram:
    def __init__(self, spec: m.CodeSpec) -> None:
        self._spec = spec
        self._pid = os.getpid()
        self._folder = tempfile.mkdtemp(dir=spec.scratch)
        self._tree = Tree(spec.tree, spec.homes)
        self._journal = Journal(self._folder, reader=self._pid)
        self._sessions = Sessions(spec, self._tree, self._journal, self._folder, self._in_session)
        self._loop = EventLoop()
        self._call: Any = None
        self._pause: Callable[[None], None] | None = None
        self._profiler: Any = None
        self._creating = m.Taken(0, 0)  # sessions, during start-up
        self._unfinished = ""  # what the call returns with its work still to do
        self._runs_before_timing = 0
        self._saw_a_native_runtime = False

    def load(self, pause: Callable[[None], None]) -> m.Compiled | None:
        """Memory up to the first session counts as loading, and from there on as compiling."""
        if self._spec.profile:
            from .profiler import profiler_for

            self._profiler = profiler_for(self._spec.profile, self._tree, self._folder)
        self._pause = pause
        self._preloaded = set(sys.modules) - {"numpy"}
        self._own_runtimes = native_runtimes()
        sys.path[:0] = map(self._moved, self._spec.paths)
        folder = self._moved(self._spec.folder)
        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)
        self._watch_this_process()
        self._watch_children()
        gc.freeze()
        gc.enable()
        self._startup = Stopwatch()
        return self._reach_the_call()

    def first_run(self, feeds: Any) -> m.FirstRan:
        if not self._profiler:
            return self._first_run()
        self._sessions.feeds.clear()
        with self._profiler.starting_up():
            return self._first_run()

    def _first_run(self) -> m.FirstRan:
        watch = Stopwatch()
        returned = self._call()
        is_async = inspect.isawaitable(returned)
        returned = self._loop.wait_for(returned)
        self._unfinished = kind_of_unfinished(returned)
        if self._unfinished:
            finish(returned, self._loop.wait_for)
        taken = watch.read()

        settling = Stopwatch()
        wait_for_children_to_idle(_MOST_SETTLING_SECONDS)
        taken.cpu_ms += settling.read().children_ms
        self._runs_before_timing = self._sessions.runs
        if (is_async or self._unfinished) and (self._spec.pace.callers or 1) > 1:
            self._loop.share()
        self._answer = self._loop.blocking(self._call) if is_async else self._call
        self.calls = [self._call_and_finish if self._unfinished else self._answer]
        return m.FirstRan(taken, {}, [])

    def output_shapes(self) -> dict[str, Any]:
        return {}

    def outputs(self, feed: int) -> dict[str, Any]:
        returned = self._answer()
        answer = plain(returned)
        if self._unfinished:
            finish(returned, self._loop.wait_for)
        return {} if answer is None else {"answer": answer}

    def usage(self) -> m.Used:
        used = usage_of(self._journal.read())
        used.modules = {name: file for name, file in files_of_modules().items() if name not in self._preloaded}
        used.finished = self._unfinished
        used.has_a_native_runtime = self._look_for_a_native_runtime()
        all_are_own = bool(used.sessions) and not any(use.in_a_child for use in used.sessions)
        used.idle_sessions = all_are_own and self._sessions.runs == self._runs_before_timing
        return used

    def profile_calls(self, calls: int) -> None:
        self._sessions.end_profiles()
        self._profiler.run(self.calls[0], calls)

    def breakdown(self) -> Any:
        costs = self._profiler.costs()
        self._sessions.end_profiles(also_the_users=True)
        costs.feeds |= self._sessions.feeds
        return costs

    def leave(self) -> None:
        """Threads and children that would keep a script from ending are not waited for."""
        if processes := sys.modules.get("multiprocessing"):
            for child in processes.active_children():
                if not child.daemon:  # A pool ends its own, and would hang if they were gone.
                    child.terminate()
        atexit._run_exitfuncs()
        self._call = self._answer = None
        self.calls = []
        for module in [*sys.modules.values()]:
            if is_plain(module) and self._tree.name_of(str(vars(module).get("__file__"))):
                vars(module).clear()
        gc.collect()

    def complaint(self, error: BaseException) -> str:
        lines = [traceback.format_exception_only(type(error), error)[-1].strip()[:700]]
        places = []
        for frame in traceback.extract_tb(error.__traceback__):
            if name := self._tree.name_of(frame.filename):
                places.append(f"  {name}:{frame.lineno} in {frame.name}: {frame.line}")
        return "\n".join(lines + places[-5:])

    def _reach_the_call(self) -> m.Compiled | None:
        raise NotImplementedError

    def _moved(self, path: str) -> str:
        return moved(path, self._spec.root, self._spec.tree)

    def _ready(self, call: Callable[[], Any]) -> m.Compiled:
        """Start-up is over."""
        self._call = call
        self._end_loading()
        if self._profiler:
            self._profiler.pause()
        whole = self._startup.read()
        rest = replace(
            whole,
            wall_ms=max(0, whole.wall_ms - self._creating.wall_ms),
            cpu_ms=max(0, whole.cpu_ms - self._creating.cpu_ms),
            waited_ms=max(0, whole.waited_ms - self._creating.waited_ms),
        )
        return m.Compiled(replace(self._creating), providers=None, nodes=None, load=rest)

    def _call_and_finish(self) -> None:
        finish(self._answer(), self._loop.wait_for)

    def _look_for_a_native_runtime(self) -> bool:
        self._saw_a_native_runtime = self._saw_a_native_runtime or bool(native_runtimes() - self._own_runtimes)
        return self._saw_a_native_runtime

    def _watch_this_process(self) -> None:
        self._sessions.watch()
        cache_bytecode(self._tree, self._spec.bytecode)
        leave_compiling_untimed()
        sys.addaudithook(FileWatch(self._spec, self._journal).audit)

    def _watch_children(self) -> None:
        """Python reads the spec through a .pth file of the side's environment, and Node through NODE_OPTIONS."""
        spec = {name: value for name, value in vars(self._spec).items() if name not in ("target", "pace")}
        with open(os.path.join(self._folder, "spec"), "wb") as stream:
            marshal.dump(spec, stream)
        with open(os.path.join(self._folder, "spec.json"), "w", encoding="utf-8") as text:
            json.dump(spec, text)
        os.environ[FOLDER_VARIABLE] = self._folder
        required = f"--require {json.dumps(_NODE_SCRIPT, ensure_ascii=False)}"
        os.environ["NODE_OPTIONS"] = f"{os.environ.get('NODE_OPTIONS', '')} {required}".strip()

    def _end_loading(self) -> None:
        is_main = os.getpid() == self._pid and threading.current_thread() is threading.main_thread()
        if self._pause and is_main:
            pause = self._pause
            self._pause = None
            with untimed():
                pause(None)

    @contextlib.contextmanager
    def _in_session(self, step: str, use: m.SessionUse) -> Iterator[None]:
        self._end_loading()
        with contextlib.ExitStack() as stack:
            if self._profiler:
                stack.enter_context(self._profiler.in_session(step, use))
            if step == "create" and self._call is None:
                stack.callback(self._count_as_creating, Stopwatch())
            yield

    def _count_as_creating(self, watch: Stopwatch) -> None:
        taken = watch.read()
        self._creating.wall_ms += taken.wall_ms
        self._creating.cpu_ms += taken.cpu_ms
        self._creating.waited_ms += taken.waited_ms
