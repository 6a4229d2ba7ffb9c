"""Calling a factory, and then what it returned."""

from __future__ import annotations

import base64
import contextlib
import gc
import importlib.util
import inspect
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from .. import messages as m
from ..clocks import FINE, Stopwatch, clock_for_code, cpu_clock_step_ns, schedules
from ..loop import spent_seconds
from ..paced import driver_for
from .sessions import Sessions
from .tree import Tree

_MOST_FILES = 20_000
_SHARE_THAT_COUNTS = 0.05  # of the CPU time, in other threads
_TICKS_WATCHED, _TICKS_BY_CHANCE = 20, 2.5  # of a coarse clock


class CodeProgram:
    def __init__(self, spec: m.CodeSpec) -> None:
        self._spec = spec
        self._clock, self._clock_name = clock_for_code()
        self._creating, self._untimed = m.Taken(0, 0), m.Taken(0, 0)
        self._tree = Tree(spec, lambda: self._adding_to(self._untimed))
        self._sessions = Sessions(spec, self._tree, self._in_session)
        self._pause: Callable[[None], None] | None = None
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._opaque = False
        self._cpu = [0.0, 0.0, 0.0]  # in calls so far: of the calling thread, of lasting threads, and of all
        self._loop: Any = None
        self._profiler: Any = None

    def load(self, pause: Callable[[None], None]) -> m.Compiled:
        """Memory up to the first session counts as loading, and from there on as compiling."""
        if self._spec.profile:
            from .profiler import Profiler

            self._profiler = Profiler(self._spec, self._tree, self._clock)
        self._pause, self._known = pause, set(sys.modules) - {"numpy"}
        self._tree.enter()
        self._sessions.watch()
        sys.addaudithook(self._audit)
        gc.freeze()
        gc.enable()
        watch = Stopwatch(self._clock)
        factory = self._factory()
        call = self._awaited(factory(*self._tree.moved(pickle.loads(base64.b64decode(self._spec.args)))))
        if not callable(call):
            raise TypeError(f"the factory must return the call to time, and it returned {type(call).__name__}")
        self._call = call
        self._end_loading()
        return m.Compiled(
            m.Taken(**vars(self._creating)), None, None, _less(watch.read(), self._creating, self._untimed)
        )

    def first_run(self, feeds: Any) -> m.FirstRan:
        untimed, call = m.Taken(**vars(self._untimed)), self._call
        watch = Stopwatch(self._clock)
        returned = call()
        if inspect.isgenerator(returned) or inspect.isasyncgen(returned):
            raise TypeError("the call returned a generator, which has done no work yet; consume it, as with list()")
        timed = (lambda: self._awaited(call())) if inspect.isawaitable(returned) else call
        self._awaited(returned)
        taken = _less(watch.read(), _less(self._untimed, untimed))
        if timed is not call and (self._spec.pace.callers or 1) > 1:
            timed = self._from_any_thread(call)
        self.driver = driver_for([timed], self._clock, self._spec.pace)
        return m.FirstRan(taken, {}, [])

    def warm_up(self, feeds: list[int]) -> bool:
        self._cpu = [total + more for total, more in zip(self._cpu, self._cpu_in_calls(0))]
        return False

    def _cpu_in_calls(self, seconds: float) -> list[float]:
        before, end = _cpu_seconds(), time.monotonic() + seconds
        self.driver.calls[0]()
        while time.monotonic() < end:
            self.driver.calls[0]()
        return [after - then for then, after in zip(before, _cpu_seconds())]

    def usage(self) -> m.Used:
        tick = 0 if FINE else cpu_clock_step_ns() / 1e9
        if tick or not self._cpu[2]:
            # Over one short call, a stray tick would pass for another thread's work.
            self._cpu = self._cpu_in_calls(_TICKS_WATCHED * tick)
        files = {name: vars(module).get("__file__") for name, module in [*sys.modules.items()] if _is_plain(module)}
        own, lasting, whole = self._cpu
        noticeable = max(whole * _SHARE_THAT_COUNTS, 5e-4, _TICKS_BY_CHANCE * tick)
        return m.Used(
            {name: file for name, file in files.items() if name not in self._known and isinstance(file, str)},
            sorted(self._read - self._written),
            list(self._sessions.uses.values()),
            self._clock_name,
            other_threads=whole - own > noticeable,
            passing_threads=whole - lasting > noticeable,
            opaque=self._opaque,
        )

    def profile_calls(self, calls: int) -> None:
        self._profiler.run(self.driver.calls[0], calls)

    def breakdown(self) -> Any:
        return self._profiler.costs({name: one.end_profiling() for name, one in self._sessions.profiled.items()})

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
            spec: Any = importlib.util.spec_from_file_location(name, file, loader=self._tree.loader(name, file))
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
        return self._loop.run_until_complete(value)

    def _from_any_thread(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """Several callers share the one event loop that the factory ran on, as in a server."""
        import asyncio

        async def awaiting() -> Any:
            return await call()

        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        return lambda: asyncio.run_coroutine_threadsafe(awaiting(), self._loop).result()

    def _end_loading(self) -> None:
        if self._pause and threading.current_thread() is threading.main_thread():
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
        watch = Stopwatch(self._clock)
        yield
        taken = watch.read()
        total.wall_ms, total.cpu_ms = total.wall_ms + taken.wall_ms, total.cpu_ms + taken.cpu_ms

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], (str, os.PathLike)):
            path = os.path.abspath(arguments[0])
            installed = "-packages" in path and "-info" not in path  # perhaps from the project
            matters = (
                installed or path.startswith((self._spec.tree, self._spec.root)) or path.endswith((".onnx", ".ort"))
            )
            if matters and not path.endswith(".pyc") and len(self._read) + len(self._written) < _MOST_FILES:
                (self._written if arguments[2] & (os.O_WRONLY | os.O_RDWR) else self._read).add(path)
        elif event == "os.fork":
            self._opaque = True
        elif event in ("subprocess.Popen", "os.system", "os.posix_spawn"):
            words = [word for part in arguments[:2] for word in (part if isinstance(part, (list, tuple)) else [part])]
            names = [name for word in words for name in str(word).split()]
            own = (os.path.isfile(name) and self._tree.name_of(os.path.abspath(name)) for name in names)
            self._opaque |= any("python" in os.path.basename(name) for name in names) or any(own)
        elif event == "import" and arguments[0].startswith("multiprocessing.popen_"):
            self._opaque = True


def _cpu_seconds() -> list[float]:
    own = time.thread_time()
    threads = schedules()
    threads.pop(str(threading.get_native_id()), None)
    return [own, own + sum(ran for ran, _ in threads.values()) / 1e9, spent_seconds()]


def _less(whole: m.Taken, *parts: m.Taken) -> m.Taken:
    wall, cpu = sum(part.wall_ms for part in parts), sum(part.cpu_ms for part in parts)
    return m.Taken(max(0, whole.wall_ms - wall), max(0, whole.cpu_ms - cpu))


def _is_plain(module: Any) -> bool:
    """A lazy module would import itself on being looked at."""
    return issubclass(type(module), type(sys)) and "Lazy" not in type(module).__name__


def _same_file(first: str | None, second: str) -> bool:
    return first is not None and os.path.realpath(first) == os.path.realpath(second)
