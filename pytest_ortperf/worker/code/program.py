"""Calling a factory, and then what it returned."""

from __future__ import annotations

import atexit
import base64
import contextlib
import dataclasses
import gc
import importlib.util
import inspect
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from .. import messages as m
from ..clocks import Stopwatch
from ..processes import wait_for_children_to_idle
from .bytecode import cache_bytecode
from .files import Files
from .sessions import Sessions
from .tree import Tree
from .unfinished import finish, kind_of_unfinished

_MOST_SETTLING_SECONDS = 10


class CodeProgram:
    def __init__(self, spec: m.CodeSpec) -> None:
        self._spec = spec
        self._pid = os.getpid()
        self._creating, self._untimed = m.Taken(0, 0), m.Taken(0, 0)
        self._tree = Tree(spec)
        self._files = Files(spec, self._tree)
        self._sessions = Sessions(spec, self._tree, self._files, self._in_session)
        self._pause: Callable[[None], None] | None = None
        self._finished, self._early_runs = "", 0
        self._loop: Any = None
        self._shared = False
        self._profiler: Any = None

    def load(self, pause: Callable[[None], None]) -> m.Compiled:
        """Memory up to the first session counts as loading, and from there on as compiling."""
        if self._spec.profile:
            from .profiler import Profiler

            self._profiler = Profiler(self._spec, self._tree)
        self._pause, self._known = pause, set(sys.modules) - {"numpy"}
        self._tree.enter()
        self._sessions.watch()
        cache_bytecode(self._tree, self._spec.scratch, lambda: self._adding_to(self._untimed))
        sys.addaudithook(self._files.audit)
        gc.freeze()
        gc.enable()
        watch = Stopwatch()
        factory = self._factory()
        call = self._awaited(factory(*self._tree.moved(pickle.loads(base64.b64decode(self._spec.args)))))
        if not callable(call):
            raise TypeError(f"the factory must return the call to time, and it returned {type(call).__name__}")
        self._call: Any = call
        self._end_loading()
        return m.Compiled(
            m.Taken(**vars(self._creating)), None, None, _less(watch.read(), self._creating, self._untimed)
        )

    def first_run(self, feeds: Any) -> m.FirstRan:
        untimed, call = m.Taken(**vars(self._untimed)), self._call
        if self._profiler:
            self._profiler.end_startup()
            self._sessions.feeds.clear()
        watch = Stopwatch()
        returned = call()
        awaits, returned = inspect.isawaitable(returned), self._awaited(returned)
        self._finished = kind_of_unfinished(returned)
        if self._finished:
            finish(returned, self._awaited)
        taken = _less(watch.read(), _less(self._untimed, untimed))
        settling = Stopwatch()
        wait_for_children_to_idle(_MOST_SETTLING_SECONDS)
        taken.cpu_ms += settling.read().children_ms
        self._early_runs = self._sessions.runs
        if self._loop and (awaits or self._finished) and (self._spec.pace.callers or 1) > 1:
            self._share_loop()

        async def on_the_loop() -> Any:
            return await call()

        start = on_the_loop if awaits and self._shared else call
        plain = (lambda: self._awaited(start())) if awaits else call
        timed = (lambda: finish(plain(), self._awaited)) if self._finished else plain
        self.calls = [timed]
        return m.FirstRan(taken, {}, [])

    def output_shapes(self) -> dict[str, Any]:
        return {}

    def usage(self) -> m.Used:
        files = {name: vars(module).get("__file__") for name, module in [*sys.modules.items()] if _is_plain(module)}
        return m.Used(
            {name: file for name, file in files.items() if name not in self._known and isinstance(file, str)},
            [path for path in self._files.read if path not in self._files.written],
            list(self._files.written),
            list(self._files.models),
            [path for path in sys.path if isinstance(path, str)],
            list(self._sessions.uses.values()),
            idle_sessions=bool(self._sessions.uses) and self._sessions.runs == self._early_runs,
            finished=self._finished,
        )

    def profile_calls(self, calls: int) -> None:
        self._profiler.run(self.calls[0], calls)

    def breakdown(self) -> Any:
        costs = self._profiler.costs({name: one.end_profiling() for name, one in self._sessions.profiled.items()})
        costs.feeds = self._sessions.feeds
        return costs

    def leave(self) -> None:
        """Threads and children that would keep a script from ending are not waited for."""
        if processes := sys.modules.get("multiprocessing"):
            for child in processes.active_children():
                if not child.daemon:  # A pool ends its own, and would hang if they were gone.
                    child.terminate()
        atexit._run_exitfuncs()
        self._call = None
        self.calls = []
        for module in [*sys.modules.values()]:
            if _is_plain(module) and self._tree.name_of(str(vars(module).get("__file__"))):
                vars(module).clear()
        gc.collect()

    def complaint(self, error: BaseException) -> str:
        frames = [(self._tree.name_of(f.filename), f) for f in traceback.extract_tb(error.__traceback__)]
        places = [f"  {name}:{frame.lineno} in {frame.name}: {frame.line}" for name, frame in frames if name]
        return "\n".join([traceback.format_exception_only(type(error), error)[-1].strip()[:700], *places[-5:]])

    def _factory(self) -> Any:
        name, file = self._spec.module, self._tree.moved(self._spec.file)
        try:
            importable = importlib.util.find_spec(name)
        except ModuleNotFoundError:
            importable = None
        if importable and (name.partition(".")[0] in self._spec.homes or _same_file(importable.origin, file)):
            __import__(name)
        else:  # pytest's importlib mode, or one conftest.py of several
            spec: Any = importlib.util.spec_from_file_location(name, file)
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        found: Any = sys.modules[name]
        for part in self._spec.function.split("."):
            found = getattr(found, part)
        return found

    def _awaited(self, value: Any) -> Any:
        if not inspect.isawaitable(value):
            return value
        if self._loop is None:
            import asyncio

            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        return self._run_shared(value) if self._shared else self._loop.run_until_complete(value)

    def _share_loop(self) -> None:
        """Several callers share the one event loop that the factory ran on, as in a server."""
        self._shared = True
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def _run_shared(self, awaitable: Any) -> Any:
        import asyncio

        async def awaiting() -> Any:
            return await awaitable

        return asyncio.run_coroutine_threadsafe(awaiting(), self._loop).result()

    def _end_loading(self) -> None:
        is_main = os.getpid() == self._pid and threading.current_thread() is threading.main_thread()
        if self._pause and is_main:
            pause, self._pause = self._pause, None
            with self._adding_to(self._untimed):
                pause(None)

    @contextlib.contextmanager
    def _in_session(self, step: str, use: m.SessionUse) -> Iterator[None]:
        self._end_loading()
        with contextlib.ExitStack() as stack:
            if self._profiler:
                stack.enter_context(self._profiler.in_session(step, use))
            if step == "create" and not hasattr(self, "_call"):
                stack.enter_context(self._adding_to(self._creating))
            yield

    @contextlib.contextmanager
    def _adding_to(self, total: m.Taken) -> Iterator[None]:
        watch = Stopwatch()
        yield
        taken = watch.read()
        total.wall_ms, total.cpu_ms = total.wall_ms + taken.wall_ms, total.cpu_ms + taken.cpu_ms
        total.waited_ms += taken.waited_ms


def _less(whole: m.Taken, *parts: m.Taken) -> m.Taken:
    wall, cpu = sum(part.wall_ms for part in parts), sum(part.cpu_ms for part in parts)
    waited = sum(part.waited_ms for part in parts)
    return dataclasses.replace(
        whole,
        wall_ms=max(0, whole.wall_ms - wall),
        cpu_ms=max(0, whole.cpu_ms - cpu),
        waited_ms=max(0, whole.waited_ms - waited),
    )


def _is_plain(module: Any) -> bool:
    """A lazy module would import itself on being looked at."""
    return issubclass(type(module), type(sys)) and "Lazy" not in type(module).__name__


def _same_file(first: str | None, second: str) -> bool:
    return first is not None and os.path.realpath(first) == os.path.realpath(second)
